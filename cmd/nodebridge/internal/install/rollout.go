package install

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/util/retry"

	"example.com/nodebridge/cmd/nodebridge/internal/cluster"
)

// patch changes the Deployment in one step, and only the fields that edit changes.
func (s *session) patch(ctx context.Context, edit func(dns *cluster.CoreDNS, d *appsv1.Deployment) error) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		dns, err := s.find(ctx)
		if err != nil {
			return err
		}
		old, d := dns.Deployment.DeepCopy(), dns.Deployment.DeepCopy()
		if err := edit(dns, d); err != nil || equality.Semantic.DeepEqual(old, d) {
			return err
		}
		old.ResourceVersion = "" // so that the patch names the version that it was made from
		from, err := json.Marshal(old)
		if err != nil {
			return err
		}
		to, err := json.Marshal(d)
		if err != nil {
			return err
		}
		patch, err := strategicpatch.CreateTwoWayMergePatch(from, to, d)
		if err == nil {
			_, err = s.client.AppsV1().Deployments(s.namespace).Patch(ctx, d.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
		}
		if err != nil {
			return fmt.Errorf("patch %s: %w", dns, err)
		}
		return nil
	})
}

// switchTo sets the image and the ConfigMap together: neither works with the other's predecessor.
func (s *session) switchTo(ctx context.Context, state podState) error {
	return s.patch(ctx, func(dns *cluster.CoreDNS, d *appsv1.Deployment) error {
		if equality.Semantic.DeepEqual(stateOf(dns), state) {
			return nil
		}
		d.Spec.Template = *state.template(dns)
		if !wouldStopAll(d) || !canSurge(&d.Spec.Template.Spec) {
			return nil
		}
		s.record.Strategy = d.Spec.Strategy.DeepCopy()
		d.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxUnavailable: new(intstr.FromInt32(0)), MaxSurge: new(intstr.FromInt32(1))}
		return s.saveRecord(ctx)
	})
}

// restoreStrategy undoes what switchTo did to the strategy. The caller saves or deletes the record.
func (s *session) restoreStrategy(ctx context.Context) error {
	if s.record.Strategy == nil {
		return nil
	}
	err := s.patch(ctx, func(_ *cluster.CoreDNS, d *appsv1.Deployment) error {
		d.Spec.Strategy = *s.record.Strategy
		return nil
	})
	if err == nil {
		s.record.Strategy = nil
	}
	return err
}

// wouldStopAll reports whether a rolling update may stop the last old pod before a new one is ready, as k3s's does.
func wouldStopAll(d *appsv1.Deployment) bool {
	update := d.Spec.Strategy.RollingUpdate
	if update == nil {
		return false
	}
	n, err := intstr.GetScaledValueFromIntOrPercent(update.MaxUnavailable, int(*d.Spec.Replicas), false)
	return err == nil && n >= int(*d.Spec.Replicas)
}

// canSurge reports whether a new pod is sure to fit beside an old one.
func canSurge(spec *corev1.PodSpec) bool {
	a := spec.Affinity
	return !usesHostPorts(spec) && (a == nil || a.PodAntiAffinity == nil || len(a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution) == 0)
}

func usesHostPorts(spec *corev1.PodSpec) bool {
	return spec.HostNetwork || slices.ContainsFunc(spec.Containers, func(c corev1.Container) bool {
		return slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.HostPort != 0 })
	})
}

// awaitRollout returns the Deployment's pods once all are in this state and ready, and the old ones are gone.
func (s *session) awaitRollout(ctx context.Context, state podState) (current []corev1.Pod, err error) {
	err = s.await(ctx, func(ctx context.Context) (string, error) {
		dns, err := s.find(ctx)
		if err != nil {
			return "", err
		}
		if !equality.Semantic.DeepEqual(stateOf(dns), state) {
			return "", failure{fmt.Errorf("something else changed the image or the Corefile's volume of %s meanwhile; if a controller owns it, see docs/gitops.md", dns)}
		}
		d := dns.Deployment
		var old int
		if current, old, err = s.podsOf(ctx, dns, state); err != nil {
			return "", err
		}
		status := fmt.Sprintf("%d of %d pods ready", countReady(current), *d.Spec.Replicas)
		for i := range current {
			if err := s.podFailure(ctx, &current[i], dns.Container); err != nil {
				return "", err
			}
			if why := unschedulable(&current[i]); why != "" {
				return status + "; no node takes the next: " + why, nil
			}
		}
		for _, c := range d.Status.Conditions {
			if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue {
				return status + "; " + c.Message, nil
			}
		}
		if old > 0 {
			return fmt.Sprintf("%s, %d old to stop", status, old), nil
		}
		if n := *d.Spec.Replicas; d.Status.ObservedGeneration < d.Generation || d.Status.UpdatedReplicas < n || d.Status.Replicas > n || d.Status.AvailableReplicas < n {
			return status, nil
		}
		return "", nil
	})
	return current, err
}

// podsOf returns the Deployment's pods that are in this state, and counts the others that may still answer.
func (s *session) podsOf(ctx context.Context, dns *cluster.CoreDNS, state podState) (current []corev1.Pod, old int, err error) {
	list, err := s.client.CoreV1().Pods(s.namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(dns.Deployment.Spec.Selector)})
	if err != nil {
		return nil, 0, err
	}
	// Admission may rewrite a pod's image, so pods are told apart by their ReplicaSet's template.
	sets, err := s.client.AppsV1().ReplicaSets(s.namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(dns.Deployment.Spec.Selector)})
	if err != nil {
		return nil, 0, err
	}
	for _, pod := range list.Items {
		at := slices.IndexFunc(sets.Items, func(set appsv1.ReplicaSet) bool {
			return metav1.IsControlledBy(&pod, &set) && metav1.IsControlledBy(&set, dns.Deployment)
		})
		switch {
		case at < 0, pod.Status.Phase == corev1.PodFailed, pod.Status.Phase == corev1.PodSucceeded:
		case pod.DeletionTimestamp != nil && pod.DeletionTimestamp.Time.Before(time.Now()): // its node is gone
		case pod.DeletionTimestamp == nil && state.describes(&sets.Items[at].Spec.Template):
			current = append(current, pod)
		default:
			old++
		}
	}
	return current, old, nil
}

func (p podState) describes(t *corev1.PodTemplateSpec) bool {
	return t.Annotations[revisionAnnotation] == p.Revision &&
		slices.ContainsFunc(t.Spec.Containers, func(c corev1.Container) bool { return c.Image == p.Image })
}

func countReady(pods []corev1.Pod) (n int) {
	for i := range pods {
		if hasCondition(&pods[i], corev1.PodReady) {
			n++
		}
	}
	return n
}

// failure is an error that waiting will not mend.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// await polls until check has nothing left to wait for, and shows each new status.
// Errors other than failures may pass, as when the API server restarts.
func (s *session) await(ctx context.Context, check func(context.Context) (waitingFor string, err error)) error {
	deadline := time.Now().Add(s.timeout)
	for last := ""; ; {
		status, err := check(ctx)
		if _, failed := errors.AsType[failure](err); failed || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		} else if err != nil {
			status = err.Error()
		} else if status == "" {
			return nil
		}
		if status != last {
			s.out.printf("  %s", status)
			last = status
		}
		if time.Now().After(deadline) {
			return failure{fmt.Errorf("gave up after %v (see --timeout): %s", s.timeout, status)}
		}
		select {
		case <-ctx.Done():
		case <-time.After(s.poll):
		}
	}
}
