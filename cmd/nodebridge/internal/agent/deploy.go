package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"
)

// callTimeout bounds one step's calls to the API server.
const callTimeout = 30 * time.Second

// Rights lists what Deploy, Remove and Installed need.
func Rights(namespace string) []authorizationv1.ResourceAttributes {
	rights := []authorizationv1.ResourceAttributes{
		{Verb: "list", Resource: "nodes"},
		{Verb: "list", Resource: "pods", Namespace: namespace},
		{Verb: "delete", Resource: "pods", Namespace: namespace},
	}
	for _, verb := range []string{"get", "create", "update", "delete"} {
		rights = append(rights, authorizationv1.ResourceAttributes{Verb: verb, Group: "apps", Resource: "daemonsets", Namespace: namespace})
	}
	return rights
}

// Installed reports whether the agent's DaemonSet exists.
func Installed(ctx context.Context, client kubernetes.Interface, namespace string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := client.AppsV1().DaemonSets(namespace).Get(ctx, Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

// Deploy creates or updates the agent, and waits until every Ready node is wired.
// On failure the DaemonSet stays: a node whose agent fails is left as it was.
func Deploy(ctx context.Context, client kubernetes.Interface, o Options, progress func(string)) error {
	if !o.ClusterDNS.IsValid() {
		return errors.New("the node agent needs the address of the cluster DNS Service")
	}
	want := DaemonSet(o)
	err := update(ctx, client, o.Namespace, func(ds *appsv1.DaemonSet) {
		// Where the agent runs and what it may use are the operator's to tune.
		have, spec := &ds.Spec.Template.Spec, &want.Spec.Template.Spec
		spec.NodeSelector, spec.Affinity, spec.Tolerations = have.NodeSelector, have.Affinity, have.Tolerations
		spec.Containers[0].Resources = have.Containers[0].Resources
		ds.Spec.Template.Spec, ds.Spec.UpdateStrategy = *spec, want.Spec.UpdateStrategy
	})
	if apierrors.IsNotFound(err) {
		err = create(ctx, client, want)
	}
	if err != nil {
		return fmt.Errorf("write DaemonSet %s/%s: %w", o.Namespace, Name, err)
	}
	if err := replaceFailed(ctx, client, o.Namespace); err != nil {
		return fmt.Errorf("restart the agents that have failed: %w", err)
	}
	if err := await(ctx, client, o.Namespace, wiring, progress); err != nil {
		return fmt.Errorf("%w\nMend that and run the command again, or leave a node out with `kubectl label node NAME %s=off`", err, optOutLabel)
	}
	return nil
}

// Remove unwires the nodes, and then deletes the agent. An agent unwires its node when it stops, but
// one that was killed has not, so every node runs `node undo` and its exit status is the proof.
func Remove(ctx context.Context, client kubernetes.Interface, namespace string, progress func(string)) error {
	err := update(ctx, client, namespace, turnToUndo)
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("update DaemonSet %s/%s: %w", namespace, Name, err)
	}
	if err := await(ctx, client, namespace, unwiring, progress); err != nil {
		return fmt.Errorf("%w\nRun `nodebridge node undo` on those nodes, then `kubectl -n %s delete daemonset %s`, then this command again", err, namespace, Name)
	}
	return remove(ctx, client, namespace)
}

// replaceFailed spares a node that has been mended the kubelet's back-off, and us its stale verdict.
func replaceFailed(ctx context.Context, client kubernetes.Interface, namespace string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	pods, _, err := podsByNode(ctx, client, namespace)
	for _, pod := range pods {
		if judgeWiring(pod).outcome != failed {
			continue
		}
		if err := client.CoreV1().Pods(namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return err
}

func create(ctx context.Context, client kubernetes.Interface, ds *appsv1.DaemonSet) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := client.AppsV1().DaemonSets(ds.Namespace).Create(ctx, ds, metav1.CreateOptions{})
	return err
}

func update(ctx context.Context, client kubernetes.Interface, namespace string, edit func(*appsv1.DaemonSet)) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	sets := client.AppsV1().DaemonSets(namespace)
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		ds, err := sets.Get(ctx, Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		edit(ds)
		_, err = sets.Update(ctx, ds, metav1.UpdateOptions{})
		return err
	})
}

// remove deletes the DaemonSet, and gives its pods time to go, so that a new agent does not meet them.
func remove(ctx context.Context, client kubernetes.Interface, namespace string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := client.AppsV1().DaemonSets(namespace).Delete(ctx, Name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete DaemonSet %s/%s: %w", namespace, Name, err)
	}
	// The nodes are unwired whether or not this wait ends well.
	_ = wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		pods, _, err := podsByNode(ctx, client, namespace)
		return err == nil && len(pods) == 0, nil
	})
	return nil
}
