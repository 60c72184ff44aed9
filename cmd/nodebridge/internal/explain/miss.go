package explain

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"example.com/nodebridge/plugin/nodebridge/index"
	"example.com/nodebridge/plugin/nodebridge/names"
)

// miss looks for what the user may have meant.
func (q *inquiry) miss(ctx context.Context) error {
	if l := q.labels; q.name.Full() && len(l) == 4 && l[3] == "svc" { // an endpoint's name is the kubernetes plugin's
		if addrs, err := q.endpoints(ctx, l[2], l[1], l[0]); err != nil || len(addrs) > 0 {
			q.Nodes, q.Pods = resolves(addrs), resolves(addrs)
			return err
		}
	}
	switch {
	case q.name.Full() && q.name.LastLabel() != "svc":
		q.Nodes.Detail = "left to the kubernetes plugin: it is not under svc." + strings.TrimSuffix(q.name.Zone, ".")
		q.Pods.Detail = q.Nodes.Detail
	case !q.name.Full() && !q.name.Reserved():
		q.outside = true
		q.Nodes.Detail, q.Pods.Detail = "left to the upstreams: it names no Service or StatefulSet pod", "left to the upstreams"
	}

	if hidden, err := q.isHidden(ctx); err != nil || hidden {
		return err
	}
	var namesakes []string
	q.index.Read(func(t *names.Table) { namesakes = q.config.Namesakes(t, &q.name) })
	pods, err := q.client.CoreV1().Pods("").List(ctx, named(q.labels[0]))
	if err != nil {
		return err
	}
	if pod := q.meantMember(pods.Items); pod != nil {
		q.Object = &Object{"Pod", pod.Namespace, pod.Name}
		return q.checkServiceName(ctx, pod, q.labels[1])
	}
	switch {
	case len(namesakes) > 0:
		q.problem("elsewhere", q.labels[0]+" exists, but in another namespace or under another form", "use "+strings.Join(namesakes, " or "))
	case len(pods.Items) > 0 && !index.IsMember(&pods.Items[0]):
		q.problem("not-a-member", fmt.Sprintf("pod %s/%s is not a StatefulSet's, so it has no stable name", pods.Items[0].Namespace, q.labels[0]), "put a Service in front of it")
	default:
		return q.missingMember(ctx)
	}
	return nil
}

// named is safe because Explain has checked the name.
func named(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: "metadata.name=" + name}
}

// isHidden reports whether the name would mean something but for the Corefile's filters.
func (q *inquiry) isHidden(ctx context.Context) (bool, error) {
	all, option := q.index, "nodebridge's `namespaces`"
	rules := q.config.Rules
	rules.Namespaces = nil
	var m names.Meaning
	all.Read(func(t *names.Table) { m = rules.Resolve(t, &q.name) })
	if f := q.config.Kubernetes.Filter; m.Outcome == names.Miss && (f.Namespaces != nil || f.Labels != nil || f.NamespaceLabels != nil) {
		all, option = index.New(q.client.CoreV1(), index.Filter{}), "the kubernetes plugin's `namespaces`, `labels` or `namespace_labels`"
		if err := all.Load(ctx); err != nil {
			return false, err
		}
		all.Read(func(t *names.Table) { m = rules.Resolve(t, &q.name) })
	} else if m.Outcome != names.Miss {
		q.Pods.Detail = "as with stock CoreDNS"
	}
	if m.Outcome != names.Miss {
		q.problem("hidden", fmt.Sprintf("%s exists, but %s leaves it out", m.Reading, option), "change that option in the Corefile")
	}
	return m.Outcome != names.Miss, nil
}

// meantMember gives the member whose name and namespace the user got right, but not its Service.
func (q *inquiry) meantMember(pods []corev1.Pod) *corev1.Pod {
	labels := slices.Clone(q.labels)
	if q.name.LastLabel() == "svc" {
		labels = labels[:len(labels)-1]
	}
	pods = slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool {
		return !index.IsMember(&pod) || len(labels) == 3 && labels[2] != pod.Namespace
	})
	if len(pods) != 1 || len(labels) < 2 || len(labels) > 3 || labels[1] == pods[0].Namespace || labels[1] == pods[0].Spec.Subdomain {
		return nil
	}
	return &pods[0]
}

// missingMember looks for a StatefulSet that the name belongs to.
func (q *inquiry) missingMember(ctx context.Context) error {
	label := q.labels[0]
	for _, name := range slices.Compact([]string{label, strings.TrimSuffix(strings.TrimRight(label, "0123456789"), "-")}) {
		sets, err := q.client.AppsV1().StatefulSets("").List(ctx, named(name))
		if err != nil {
			return err
		}
		if len(sets.Items) == 0 {
			continue
		}
		set := sets.Items[0]
		if name == label {
			q.problem("statefulset", fmt.Sprintf("%s/%s is a StatefulSet, and only its pods have names", set.Namespace, name), fmt.Sprintf("use %s-0, or give it a Service", name))
		} else {
			q.problem("no-pod", fmt.Sprintf("StatefulSet %s/%s has no pod %s; its replicas are %d", set.Namespace, name, label, *set.Spec.Replicas),
				fmt.Sprintf("see `kubectl -n %s describe statefulset %s`", set.Namespace, name))
		}
		return nil
	}
	q.problem("unknown", "no Service, pod or StatefulSet is called "+label, "if you meant a cluster name, check its spelling against `kubectl get services,statefulsets -A`")
	return nil
}
