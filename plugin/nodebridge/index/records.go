package index

import (
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"example.com/nodebridge/plugin/nodebridge/names"
)

// Filter is what the kubernetes plugin shows. The zero Filter shows everything.
type Filter struct {
	Namespaces      []string // sorted
	Labels          labels.Selector
	NamespaceLabels labels.Selector
}

func (f Filter) String() string { return fmt.Sprint(f.Namespaces, f.Labels, ";", f.NamespaceLabels) }

// Shows reports whether a Service or pod passes Namespaces and Labels.
//
// It runs here and not in the API server, which would report a pod that stops matching as deleted:
// a deleted member keeps its place in a clash, and a hidden one must not.
func (f Filter) Shows(object metav1.Object) bool {
	_, listed := slices.BinarySearch(f.Namespaces, object.GetNamespace())
	return (listed || len(f.Namespaces) == 0) && (f.Labels == nil || f.Labels.Matches(labels.Set(object.GetLabels())))
}

type member struct {
	names.Member
	uid types.UID
}

func newService(s *corev1.Service) *names.Service {
	record := &names.Service{Name: s.Name, Namespace: names.Intern(s.Namespace)}
	if s.Spec.Type != corev1.ServiceTypeExternalName { // its selector is ignored
		record.Selector = names.NewLabels(s.Spec.Selector)
		record.Addrs = parseAddrs(s.Spec.ClusterIPs, s.Spec.ClusterIP, func(ip string) string { return ip })
	}
	return record
}

// IsMember reports whether a StatefulSet made this pod. A copy under another name has the label too.
func IsMember(pod *corev1.Pod) bool { return pod.Labels[names.PodNameLabel] == pod.Name }

func newMember(pod *corev1.Pod) *member {
	record := &member{uid: pod.UID, Member: names.Member{
		Name:      pod.Name,
		Namespace: names.Intern(pod.Namespace),
		Subdomain: names.Intern(pod.Spec.Subdomain),
		Node:      names.Intern(pod.Spec.NodeName),
		Labels:    names.NewLabels(pod.Labels),
		HostAddrs: parseAddrs(pod.Status.HostIPs, pod.Status.HostIP, func(ip corev1.HostIP) string { return ip.IP }),
	}}
	// A finished pod keeps its address in the API, while the CNI gives it to another.
	if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
		record.Addrs = parseAddrs(pod.Status.PodIPs, pod.Status.PodIP, func(ip corev1.PodIP) string { return ip.IP })
	}
	return record
}

// parseAddrs reads a dual-stack list, or else the single field that came before it.
func parseAddrs[T any](list []T, single string, text func(T) string) (addrs []netip.Addr) {
	add := func(s string) {
		if addr, err := netip.ParseAddr(s); err == nil {
			addrs = append(addrs, addr.Unmap())
		}
	}
	for _, item := range list {
		add(text(item))
	}
	if len(list) == 0 {
		add(single)
	}
	return addrs
}

// isClusterDNS reports whether pods and nodes reach cluster DNS through this Service.
func isClusterDNS(s *corev1.Service) bool {
	return s.Namespace == metav1.NamespaceSystem &&
		(s.Name == "kube-dns" || s.Labels["k8s-app"] == "kube-dns" || s.Labels["k8s-app"] == "coredns")
}

// isAPIServer reports whether this is the Service that every cluster has, and keeps.
func isAPIServer(s *corev1.Service) bool {
	return s.Namespace == metav1.NamespaceDefault && s.Name == "kubernetes"
}
