package explain

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"example.com/nodebridge/cmd/nodebridge/internal/terminal"
	"example.com/nodebridge/plugin/nodebridge/names"
)

func (q *inquiry) service(ctx context.Context, record *names.Service) error {
	s, err := q.client.CoreV1().Services(record.Namespace).Get(ctx, record.Name, get)
	if err != nil {
		return err
	}
	q.Object = &Object{"Service", s.Namespace, s.Name}
	if s.Spec.Type == corev1.ServiceTypeExternalName {
		q.Nodes = Verdict{Resolves: true, Detail: "an alias of " + s.Spec.ExternalName}
	} else if q.Nodes, err = q.serviceAddresses(ctx, s, record.Addrs); err != nil {
		return err
	}
	if q.name.Port != "" && !slices.ContainsFunc(s.Spec.Ports, func(p corev1.ServicePort) bool { return srvPrefix(p) == q.name.Port }) {
		q.Nodes = Verdict{Detail: nxdomain + "the Service has no such port"}
		q.problem("no-port", "no port of the Service has that name and protocol", "use the name of one of its ports, as in _http._tcp."+q.name.Short)
	}
	if q.Pods = q.Nodes; q.Pods.Resolves && q.name.Bare() {
		q.Pods.Detail = fmt.Sprintf("the same in namespace %s; elsewhere use %s.%[1]s", s.Namespace, s.Name)
	}
	return nil
}

func srvPrefix(p corev1.ServicePort) string {
	return strings.ToLower("_" + p.Name + "._" + string(p.Protocol) + ".")
}

func (q *inquiry) serviceAddresses(ctx context.Context, s *corev1.Service, clusterIPs []netip.Addr) (Verdict, error) {
	ready, err := q.endpoints(ctx, s.Namespace, s.Name, "")
	switch {
	case err != nil:
		return Verdict{}, err
	case len(ready) == 0:
		if err := q.whyNoEndpoints(ctx, s); err != nil {
			return Verdict{}, err
		}
		if len(clusterIPs) == 0 || q.config.Kubernetes.IgnoreEmpty {
			return Verdict{Detail: nxdomain + "the Service has no ready endpoint"}, nil
		}
	case len(clusterIPs) == 0:
		return resolves(ready), nil
	}
	return resolves(clusterIPs), nil
}

func resolves(addrs []netip.Addr) Verdict {
	return Verdict{Resolves: true, Addresses: addrs, Detail: terminal.List(addrs)}
}

// endpoints gives what the kubernetes plugin has for a Service: its ready endpoints, or those with one host name.
func (q *inquiry) endpoints(ctx context.Context, namespace, service, host string) (ready []netip.Addr, err error) {
	all, err := q.client.DiscoveryV1().EndpointSlices(namespace).List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName})
	if err != nil {
		return nil, err
	}
	dashed := strings.NewReplacer(".", "-", ":", "-")
	for _, slice := range all.Items {
		if slice.Labels[discoveryv1.LabelServiceName] != service || !q.config.Kubernetes.Filter.Shows(&slice) {
			continue
		}
		for _, e := range slice.Endpoints {
			for _, text := range e.Addresses {
				addr, err := netip.ParseAddr(text)
				if err == nil && ptr.Deref(e.Conditions.Ready, true) && (host == "" || host == ptr.Deref(e.Hostname, dashed.Replace(text))) {
					ready = append(ready, addr)
				}
			}
		}
	}
	slices.SortFunc(ready, netip.Addr.Compare)
	return slices.Compact(ready), nil
}

func (q *inquiry) whyNoEndpoints(ctx context.Context, s *corev1.Service) error {
	if len(s.Spec.Selector) == 0 {
		q.problem("no-endpoints", fmt.Sprintf("Service %s has no selector, and no ready endpoint", s.Name), "give it a selector, or an EndpointSlice")
		return nil
	}
	selector := labels.FormatLabels(s.Spec.Selector)
	pods, err := q.client.CoreV1().Pods(s.Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return err
	}
	var waiting []string
	for _, pod := range pods.Items {
		if !isReady(&pod) {
			waiting = append(waiting, pod.Name)
		}
	}
	switch {
	case len(pods.Items) == 0:
		q.problem("selector-matches-nothing", fmt.Sprintf("the selector %s of Service %s matches no pod", selector, s.Name),
			fmt.Sprintf("compare it with `kubectl -n %s get pods --show-labels`", s.Namespace))
	case len(waiting) == len(pods.Items):
		q.problem("not-ready", fmt.Sprintf("no pod of Service %s is Ready: %s", s.Name, terminal.List(waiting)),
			fmt.Sprintf("see `kubectl -n %s describe pod %s`; if they wait for each other, set publishNotReadyAddresses on the Service", s.Namespace, waiting[0]))
	default:
		q.problem("no-endpoints", fmt.Sprintf("Service %s has Ready pods, but no ready endpoint", s.Name), "check its targetPort, and that kube-controller-manager runs")
	}
	return nil
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
