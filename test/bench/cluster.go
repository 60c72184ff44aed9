//go:build linux

package main

import (
	"fmt"
	"log"
	"net/netip"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"example.com/nodebridge/test/controlplane"
	"example.com/nodebridge/test/scenario"
)

const (
	nodeIP = "192.168.0.1"
	podIP  = "10.128.0.50"

	servicesPerNamespace = 20
	endpointsPerService  = 15
	membersPerSet        = 4
)

type size struct{ nodes, services, members int }

var (
	small   = size{nodes: 100, services: 1000, members: 2000}
	half    = size{nodes: 2500, services: 5000, members: 10000}
	largest = size{nodes: 5000, services: 10000, members: 20000}
)

// nth gives the address n places after base.
func nth(base string, n int) string {
	ip := netip.MustParseAddr(base).As4()
	n += int(ip[1])<<16 | int(ip[2])<<8 | int(ip[3])
	return netip.AddrFrom4([4]byte{ip[0], byte(n >> 16), byte(n >> 8), byte(n)}).String()
}

func namespaceOf(service int) string { return fmt.Sprint("team-", service/servicesPerNamespace) }
func serviceName(i int) string       { return fmt.Sprint("service-", i) }
func fullName(i int) string          { return serviceName(i) + "." + namespaceOf(i) + ".svc.cluster.local" }

func namespace(name string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

// node is about 6 KiB on the wire, most of it the list of images, as a real one is.
func node(i int) *corev1.Node {
	n := scenario.Node(fmt.Sprint("node-", i), nth(nodeIP, i), nth("10.128.0.0", i*256)+"/24")
	for image := range 40 {
		name := fmt.Sprint("registry.example/team/image-", image)
		n.Status.Images = append(n.Status.Images, corev1.ContainerImage{Names: []string{name + ":v1.2.3", name + "@sha256:" + strings.Repeat("a", 64)}})
	}
	return n
}

// member has the labels and the bulk of a pod from a Helm chart.
func member(i int) *corev1.Pod {
	set := fmt.Sprint("set-", i/membersPerSet)
	pod := scenario.Member(namespaceOf(i/membersPerSet%small.services), set, i%membersPerSet, set, nth("10.200.0.1", i))
	pod.Spec.NodeName, pod.Status.HostIP = fmt.Sprint("node-", i%small.nodes), nth(nodeIP, i%small.nodes)
	for _, label := range []string{"app.kubernetes.io/name", "app.kubernetes.io/instance", "helm.sh/chart", "controller-revision-hash"} {
		pod.Labels[label] = set + "-6d4b75cb6d"
	}
	for env := range 20 {
		pod.Spec.Containers[0].Env = append(pod.Spec.Containers[0].Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", env), Value: strings.Repeat("v", 60)})
	}
	return pod
}

func (b *bench) store(cp *controlplane.ControlPlane, from, to int, object func(int) controlplane.Object) {
	var batch []controlplane.Object
	for i := from; i < to; i++ {
		if batch = append(batch, object(i)); len(batch) == 1000 || i == to-1 {
			check(cp.Store(b.ctx, batch...))
			batch = nil
		}
	}
}

func (b *bench) cluster(s size) *controlplane.ControlPlane {
	log.Printf("filling a cluster: %+v", s)
	cp := get(controlplane.Start(b.ctx))
	b.later(cp.Stop)
	b.store(cp, 0, max(s.services, small.services)/servicesPerNamespace, func(i int) controlplane.Object { return namespace(namespaceOf(i * servicesPerNamespace)) })
	b.store(cp, 0, s.nodes, func(i int) controlplane.Object { return node(i) })
	b.store(cp, 0, s.members, func(i int) controlplane.Object { return member(i) })
	b.store(cp, 0, s.services, func(i int) controlplane.Object {
		var pods []*corev1.Pod
		for j := range endpointsPerService {
			pod := scenario.Member(namespaceOf(i), serviceName(i), j, "", nth("10.210.0.1", i*endpointsPerService+j))
			pod.Name = fmt.Sprintf("%s-6d4b75cb6d-%05d", serviceName(i), j)
			pods = append(pods, pod)
		}
		return scenario.Endpoints(scenario.Service(namespaceOf(i), serviceName(i), ""), pods)
	})
	// Services go through the API server, which allocates their addresses.
	const writers = 8
	var wg sync.WaitGroup
	for w := range writers {
		wg.Go(func() {
			for i := w; i < s.services; i += writers {
				service := scenario.Service(namespaceOf(i), serviceName(i), nth("10.96.1.0", i))
				get(cp.Client.CoreV1().Services(service.Namespace).Create(b.ctx, service, metav1.CreateOptions{}))
			}
		})
	}
	wg.Wait()
	return cp
}
