package explain

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"example.com/nodebridge/cmd/nodebridge/internal/terminal"
)

// place says where a member runs, and where its volumes let it. A user who may read names but not
// volumes still gets the rest.
func (q *inquiry) place(ctx context.Context, pod *corev1.Pod) error {
	q.Placement = &Placement{Node: pod.Spec.NodeName, Detail: "leave it free to run on any node"}
	err := q.tie(ctx, pod)
	if apierrors.IsForbidden(err) {
		q.Placement.Detail = "not checked: " + err.Error()
		return nil
	}
	return err
}

func (q *inquiry) tie(ctx context.Context, pod *corev1.Pod) error {
	volumes, err := q.volumes(ctx, pod)
	volumes = slices.DeleteFunc(volumes, func(v *corev1.PersistentVolume) bool {
		return v.Spec.NodeAffinity == nil || v.Spec.NodeAffinity.Required == nil
	})
	if err != nil || len(volumes) == 0 {
		return err
	}
	all, err := q.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return err
	}
	nodes, ties := slices.Clone(all.Items), []string{}
	for _, v := range volumes {
		selector, err := nodeaffinity.NewNodeSelector(v.Spec.NodeAffinity.Required)
		if err != nil {
			return fmt.Errorf("the node affinity of PersistentVolume %s: %w", v.Name, err)
		}
		misses := func(n corev1.Node) bool { return !selector.Match(&n) }
		// A local volume is a tie even in a cluster of one node.
		if v.Spec.Local != nil || v.Spec.HostPath != nil || slices.ContainsFunc(all.Items, misses) || len(all.Items) == 0 {
			nodes, ties = slices.DeleteFunc(nodes, misses), append(ties, v.Name)
		}
	}
	if len(ties) == 0 {
		q.Placement.Detail = "have a node affinity that every present Node meets"
		return nil
	}

	p := q.Placement
	for _, n := range nodes {
		p.Candidates = append(p.Candidates, n.Name)
	}
	p.Tied, p.Detail = true, fmt.Sprintf("tie it to %s (%s)", terminal.List(p.Candidates), terminal.List(ties))
	stuck := fmt.Sprintf("pod %s is %s: its volume %s ", pod.Name, pod.Status.Phase, terminal.List(ties))
	switch {
	case len(nodes) == 0:
		p.Detail = fmt.Sprintf("tie it to %s, which no Node meets (%s)", affinities(volumes), terminal.List(ties))
		q.problem("node-gone", stuck+"is on a node that is gone",
			"bring that node back under the same labels; or, giving up the data, delete the pod's claim and then the pod")
	case pod.Spec.NodeName != "":
	case !slices.ContainsFunc(nodes, func(n corev1.Node) bool { return !n.Spec.Unschedulable }):
		q.problem("node-cordoned", stuck+"ties it to "+terminal.List(p.Candidates)+", which is cordoned", "kubectl uncordon "+nodes[0].Name)
	case !slices.ContainsFunc(nodes, isNodeReady):
		q.problem("node-not-ready", stuck+"ties it to "+terminal.List(p.Candidates)+", which is not Ready", "see `kubectl describe node "+nodes[0].Name+"`")
	}
	return nil
}

func isNodeReady(n corev1.Node) bool {
	return slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func affinities(volumes []*corev1.PersistentVolume) string {
	var terms []string
	for _, v := range volumes {
		for _, term := range v.Spec.NodeAffinity.Required.NodeSelectorTerms {
			for _, e := range slices.Concat(term.MatchExpressions, term.MatchFields) {
				terms = append(terms, fmt.Sprintf("%s %s %v", e.Key, e.Operator, e.Values))
			}
		}
	}
	return terminal.List(terms)
}

// volumes gives the PersistentVolumes that the pod's claims are bound to.
func (q *inquiry) volumes(ctx context.Context, pod *corev1.Pod) (volumes []*corev1.PersistentVolume, err error) {
	for _, v := range pod.Spec.Volumes {
		var name string
		switch {
		case v.HostPath != nil:
			q.notef("volume %s is a hostPath: it does not tie the pod, and its data stays behind if the pod moves", v.Name)
			continue
		case v.PersistentVolumeClaim != nil:
			name = v.PersistentVolumeClaim.ClaimName
		case v.Ephemeral != nil:
			name = pod.Name + "-" + v.Name
		default:
			continue
		}
		var volume *corev1.PersistentVolume
		claim, err := q.client.CoreV1().PersistentVolumeClaims(pod.Namespace).Get(ctx, name, get)
		if err == nil && claim.Spec.VolumeName != "" {
			volume, err = q.client.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, get)
		}
		switch {
		case apierrors.IsNotFound(err) || err == nil && volume == nil:
			q.Placement.Detail = "not known until claim " + name + " is bound"
			q.problem("claim-unbound", "claim "+name+" is not bound to a volume", fmt.Sprintf("see `kubectl -n %s describe pvc %s`", pod.Namespace, name))
		case err != nil:
			return nil, err
		default:
			if volume.Spec.HostPath != nil && volume.Spec.NodeAffinity == nil {
				q.notef("PersistentVolume %s is a hostPath with no node affinity, so its data stays behind if the pod moves", volume.Name)
			}
			volumes = append(volumes, volume)
		}
	}
	return volumes, nil
}
