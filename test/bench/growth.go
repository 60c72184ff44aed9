//go:build linux

package main

import (
	"fmt"
	"time"

	"example.com/nodebridge/test/controlplane"
	"example.com/nodebridge/test/harness"
	"example.com/nodebridge/test/scenario"
)

// growth checks that memory and time grow no faster than the objects.
func (b *bench) growth() {
	cp, resolvConf := b.cluster(size{nodes: small.nodes}), b.site()
	type point struct{ objects, mib, cpu float64 }
	start := func(objects int, resource string) (*server, point) {
		s := b.coreDNS(serverCore, harness.Ours, kubeadm(cp, nodebridge(resolvConf)))
		check(s.Await(b.ctx, 5*time.Minute, func() bool {
			return s.coreDNS.Metric("coredns_nodebridge_index_objects", resource) >= float64(objects)
		}))
		return s, point{float64(objects), s.peakMiB(), s.cpu().Seconds()}
	}
	series := func(what, resource string, sizes []int, add func(from, to int), l func(n int) *load) {
		var points []point
		for i, n := range sizes {
			add(append([]int{0}, sizes...)[i], n)
			s, p := start(n, resource)
			next := l(n)
			next.name, next.server, next.from = fmt.Sprintf("%d %s", n, what), s, nodeIP
			points = append(points, p)
			time.Sleep(settle)
			b.measure(3, next)
			fmt.Printf("- %s: %.0f MiB and %.2f s of CPU to start\n", next.name, p.mib, p.cpu)
			s.Kill()
		}
		few, many := points[0], points[1]
		b.target(many.mib/few.mib <= many.objects/few.objects && many.cpu/few.cpu <= many.objects/few.objects,
			"%.0f times the %s take %.1f times the memory and %.1f times the CPU to start", many.objects/few.objects, what, many.mib/few.mib, many.cpu/few.cpu)
	}

	series("namespaces that clash", "services", []int{500, 5000}, func(from, to int) {
		b.store(cp, from, to, func(i int) controlplane.Object { return namespace(fmt.Sprint("clash-", i)) })
		b.store(cp, from, to, func(i int) controlplane.Object { return scenario.Service(fmt.Sprint("clash-", i), "redis", "None") })
	}, func(int) *load { return &load{queries: b.file("redis A\n"), rcode: "NXDOMAIN"} })

	series("members", "pods", []int{15_000, 150_000}, func(from, to int) {
		b.store(cp, from, to, func(i int) controlplane.Object { return member(i) })
	}, func(n int) *load {
		return &load{rcode: noError, queries: b.queries(n, func(i int) string {
			pod := member(i)
			return pod.Name + "." + pod.Namespace
		})}
	})
}
