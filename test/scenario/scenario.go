// Package scenario loads the situations that nodebridge exists for into a bare control plane,
// and plays the controllers and kubelets that it lacks.
package scenario

import (
	"context"
	_ "embed"
	"fmt"
	"maps"
	"net/netip"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"
)

//go:embed scenario.yaml
var manifest []byte

var create = metav1.CreateOptions{}

// Load creates two Nodes and the scenario's objects. Node N has the address 192.168.77.1N and the
// pods 10.244.N.0/24. Members go to node2 and node1 in turn, and get addresses from .10 up.
func Load(ctx context.Context, client kubernetes.Interface) error {
	for n := 1; n <= 2; n++ {
		if _, err := client.CoreV1().Nodes().Create(ctx, Node(fmt.Sprint("node", n), fmt.Sprint("192.168.77.1", n), fmt.Sprintf("10.244.%d.0/24", n)), create); err != nil {
			return err
		}
	}
	var list corev1.List
	if err := yaml.Unmarshal(manifest, &list); err != nil {
		return err
	}
	l := loader{client: client}
	for _, item := range list.Items {
		object, err := runtime.Decode(scheme.Codecs.UniversalDeserializer(), item.Raw)
		if err == nil {
			err = l.add(ctx, object)
		}
		if err != nil {
			return err
		}
	}
	for _, s := range l.services {
		if _, err := client.DiscoveryV1().EndpointSlices(s.Namespace).Create(ctx, Endpoints(s, l.pods), create); err != nil {
			return err
		}
	}
	return nil
}

type loader struct {
	client   kubernetes.Interface
	services []*corev1.Service
	pods     []*corev1.Pod
	volume   string // the last PersistentVolume, for the next claim
}

func (l *loader) add(ctx context.Context, object runtime.Object) (err error) {
	core := l.client.CoreV1()
	switch o := object.(type) {
	case *corev1.Namespace:
		_, err = core.Namespaces().Create(ctx, o, create)
	case *corev1.Service:
		o, err = core.Services(o.Namespace).Create(ctx, o, create)
		l.services = append(l.services, o)
	case *corev1.PersistentVolume:
		l.volume = o.Name
		_, err = core.PersistentVolumes().Create(ctx, o, create)
	case *corev1.Pod:
		_, err = core.Pods(o.Namespace).Create(ctx, o, create)
	case *appsv1.StatefulSet:
		if o, err = l.client.AppsV1().StatefulSets(o.Namespace).Create(ctx, o, create); err != nil {
			return err
		}
		for i := 0; i < int(*o.Spec.Replicas) && err == nil; i++ {
			err = l.addMember(ctx, o, i)
		}
	default:
		err = fmt.Errorf("the scenario has an unknown kind: %T", object)
	}
	return err
}

func (l *loader) addMember(ctx context.Context, set *appsv1.StatefulSet, ordinal int) error {
	node := 2 - ordinal%2
	pod := Member(set.Namespace, set.Name, ordinal, set.Spec.ServiceName, fmt.Sprintf("10.244.%d.%d", node, 10+len(l.pods)))
	maps.Copy(pod.Labels, set.Spec.Template.Labels)
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("StatefulSet"))}
	pod.Spec.NodeName, pod.Status.HostIP = fmt.Sprint("node", node), fmt.Sprint("192.168.77.1", node)
	if set.Spec.Template.Spec.Containers[0].ReadinessProbe != nil { // the scenario's only probe always fails
		pod.Status.Conditions[0].Status = corev1.ConditionFalse
	}
	for _, claim := range set.Spec.VolumeClaimTemplates {
		source := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name + "-" + pod.Name}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim.Name, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: source}})
		claim.Name, claim.Spec.VolumeName = source.ClaimName, l.volume
		if _, err := l.client.CoreV1().PersistentVolumeClaims(set.Namespace).Create(ctx, &claim, create); err != nil {
			return err
		}
	}
	l.pods = append(l.pods, pod)
	return Run(ctx, l.client, pod)
}

// Node makes a Ready Node.
func Node(name, address string, podCIDRs ...string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}},
		Spec:       corev1.NodeSpec{PodCIDRs: podCIDRs},
		Status: corev1.NodeStatus{
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

// Service makes a Service with one port, which selects the members of the StatefulSet of its name.
func Service(namespace, name, clusterIP string) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: namespace},
		Spec:       corev1.ServiceSpec{ClusterIP: clusterIP, Selector: map[string]string{"app": name}, Ports: []corev1.ServicePort{{Name: "http", Port: 80}}},
	}
}

// Member makes a Ready pod as the StatefulSet controller would.
func Member(namespace, set string, ordinal int, subdomain string, ips ...string) *corev1.Pod {
	name := fmt.Sprintf("%s-%d", set, ordinal)
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: namespace,
			Labels: map[string]string{"app": set, appsv1.StatefulSetPodNameLabel: name, appsv1.PodIndexLabel: strconv.Itoa(ordinal)}},
		Spec:   corev1.PodSpec{Hostname: name, Subdomain: subdomain, Containers: []corev1.Container{{Name: "main", Image: "lab.test/busybox:1"}}},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}
	for _, ip := range ips {
		pod.Status.PodIPs = append(pod.Status.PodIPs, corev1.PodIP{IP: ip})
		pod.Status.PodIP = ips[0]
	}
	return pod
}

// Run creates a pod, and sets its status as a kubelet would.
func Run(ctx context.Context, client kubernetes.Interface, pod *corev1.Pod) error {
	pods := client.CoreV1().Pods(pod.Namespace)
	created, err := pods.Create(ctx, pod, create)
	if err != nil {
		return err
	}
	pod.Status.QOSClass = created.Status.QOSClass
	created.Status = pod.Status
	_, err = pods.UpdateStatus(ctx, created, metav1.UpdateOptions{})
	return err
}

// Endpoints makes the IPv4 EndpointSlice that the controller would for a Service.
func Endpoints(s *corev1.Service, pods []*corev1.Pod) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: s.Name, Namespace: s.Namespace, Labels: map[string]string{discoveryv1.LabelServiceName: s.Name}},
		AddressType: discoveryv1.AddressTypeIPv4,
	}
	maps.Copy(slice.Labels, s.Labels)
	for _, port := range s.Spec.Ports {
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &port.Name, Port: &port.Port})
	}
	for _, pod := range pods {
		ip, _ := netip.ParseAddr(pod.Status.PodIP)
		if pod.Namespace != s.Namespace || !ip.Is4() || len(s.Spec.Selector) == 0 || !labels.SelectorFromSet(s.Spec.Selector).Matches(labels.Set(pod.Labels)) {
			continue
		}
		endpoint := discoveryv1.Endpoint{
			Addresses:  []string{pod.Status.PodIP},
			Conditions: discoveryv1.EndpointConditions{Ready: new(pod.Status.Conditions[0].Status == corev1.ConditionTrue)},
			TargetRef:  &corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name},
		}
		if pod.Spec.Subdomain == s.Name {
			endpoint.Hostname = &pod.Name
		}
		slice.Endpoints = append(slice.Endpoints, endpoint)
	}
	return slice
}
