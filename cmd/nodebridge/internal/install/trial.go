package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// trialGate is a readiness gate that nobody opens. The trial pod has CoreDNS's labels, so that
// the same network policies apply, and this keeps it out of the DNS Service.
const trialGate = "nodebridge/trial-is-over"

// try runs the new image and Corefile in one pod that gets no queries, so that most mistakes cost the cluster nothing.
func (s *session) try(ctx context.Context, p *plan) (err error) {
	if usesHostPorts(&p.dns.Deployment.Spec.Template.Spec) {
		s.out.printf("Skipping the trial pod, which would take CoreDNS's ports on its node.")
		return nil
	}
	s.out.printf("Trying the image and the Corefile in a pod that gets no queries.")
	if err := s.removeTrial(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.removeTrial(context.WithoutCancel(ctx))) }()

	config := &corev1.ConfigMap{ObjectMeta: ourMeta(trialName)}
	if p.config != nil {
		config.Data, config.BinaryData = p.config.Data, p.config.BinaryData
	}
	if _, err := s.client.CoreV1().ConfigMaps(s.namespace).Create(ctx, withKey(config, corefileKey, p.after), metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("create ConfigMap %s: %w", trialName, err)
	}
	pods := s.client.CoreV1().Pods(s.namespace)
	pod, err := pods.Create(ctx, trialPod(p, s.timeout), metav1.CreateOptions{})
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) { // a quota, or a policy against bare pods
		s.out.printf("  skipped: %v", err)
		return nil
	} else if err != nil {
		return fmt.Errorf("create pod %s: %w", trialName, err)
	}

	err = s.await(ctx, func(ctx context.Context) (string, error) {
		got, err := pods.Get(ctx, trialName, metav1.GetOptions{})
		if err != nil {
			return "", err
		}
		pod = got
		if err := s.podFailure(ctx, pod, p.dns.Container); err != nil {
			return "", err
		}
		if pod.Status.Phase == corev1.PodFailed {
			return "", failure{fmt.Errorf("pod %s failed: %s", pod.Name, cmp.Or(pod.Status.Message, pod.Status.Reason))}
		}
		if unschedulable(pod) != "" || hasCondition(pod, corev1.ContainersReady) {
			return "", nil
		}
		return "waiting for pod " + trialName + " to be ready", nil
	})
	switch {
	case err != nil && pod.Status.Phase == corev1.PodRunning:
		return fmt.Errorf("%w%s", err, s.lastLog(ctx, pod, p.dns.Container))
	case err != nil:
		return err
	case unschedulable(pod) != "":
		s.out.printf("  skipped, as no node takes it: %s", unschedulable(pod))
		return nil
	}
	return s.checkUpstreams(ctx, p, []corev1.Pod{*pod}, false)
}

func trialPod(p *plan, timeout time.Duration) *corev1.Pod {
	t := p.want.template(p.dns)
	pod := &corev1.Pod{ObjectMeta: ourMeta(trialName), Spec: t.Spec}
	maps.Copy(pod.Labels, t.Labels)
	pod.Annotations = t.Annotations

	spec := &pod.Spec
	spec.ReadinessGates = append(spec.ReadinessGates, corev1.PodReadinessGate{ConditionType: trialGate})
	spec.RestartPolicy = corev1.RestartPolicyNever
	spec.TerminationGracePeriodSeconds = new(int64(1))
	spec.ActiveDeadlineSeconds = new(int64((timeout + time.Minute).Seconds())) // it stops even if we are killed
	if spec.PriorityClassName != "" {
		// It must evict nobody, and a pod may not override its class's policy on that.
		spec.PriorityClassName, spec.Priority, spec.PreemptionPolicy = "", nil, nil
	}
	spec.TopologySpreadConstraints = nil
	if spec.Affinity != nil {
		spec.Affinity.PodAntiAffinity = nil
	}
	if probe := p.dns.ContainerIn(spec).ReadinessProbe; probe != nil {
		probe.InitialDelaySeconds, probe.PeriodSeconds = 0, 1
	}

	volume := p.dns.VolumeIn(spec)
	if volume.ConfigMap != nil {
		volume.ConfigMap.Name = trialName
		return pod
	}
	for _, source := range volume.Projected.Sources {
		if source.ConfigMap != nil && source.ConfigMap.Name == configName {
			source.ConfigMap.Name = trialName
		}
	}
	return pod
}

// removeTrial does not wait for the kubelet, as the pod holds nothing that a second one needs.
func (s *session) removeTrial(ctx context.Context) error {
	err := s.client.CoreV1().Pods(s.namespace).Delete(ctx, trialName, *metav1.NewDeleteOptions(0))
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete pod %s: %w", trialName, err)
	}
	return deleteIfThere(ctx, s.client.CoreV1().ConfigMaps(s.namespace), "ConfigMap", trialName)
}
