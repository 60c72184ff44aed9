//go:build linux

package main

import (
	"fmt"
	"log"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"example.com/nodebridge/test/controlplane"
	"example.com/nodebridge/test/harness"
	"example.com/nodebridge/test/scenario"
)

// settle lets the API server and the collectors get over a start.
const settle = 20 * time.Second

// large measures at Kubernetes' largest supported size.
func (b *bench) large() {
	big, little, resolvConf := b.cluster(largest), b.cluster(small), b.site()
	short, full := b.queries(largest.services, serviceName), b.queries(largest.services, fullName)

	loads := []*load{
		{name: "nodebridge: short name, 10,000 Services", server: b.coreDNS(serverCore, harness.Ours, kubeadm(big, nodebridge(resolvConf))), from: nodeIP, queries: short, rcode: noError},
		{name: "nodebridge: short name, 1,000 Services", server: b.coreDNS(serverCore, harness.Ours, kubeadm(little, nodebridge(resolvConf))), from: nodeIP, queries: b.queries(small.services, serviceName), rcode: noError},
		{name: "stock: full name, 10,000 Services", server: b.coreDNS(serverCore, harness.Stock, kubeadm(big, forward(resolvConf, ""))), from: podIP, queries: full, rcode: noError},
	}
	loads = append(loads, &load{name: "nodebridge: a pod's full name, 10,000 Services", server: b.coreDNS(serverCore, harness.Ours, kubeadm(big, nodebridge(resolvConf))), from: podIP, queries: full, rcode: noError})
	time.Sleep(settle)
	b.measure(15, loads[:2]...) // they differ by little, so it takes more rounds
	b.measure(5, loads[2:]...)
	b.target(ratio(loads[0], loads[1]) >= 0.9, "The rate with 10,000 Services against 1,000: %.2f (must: 0.9)", ratio(loads[0], loads[1]))
	b.target(ratio(loads[3], loads[2]) >= 1, "A pod's cluster name against stock, with 10,000 Services: %.2f (must: 1.0)", ratio(loads[3], loads[2]))
	for _, l := range loads {
		l.server.Kill()
	}
	little.Stop()

	b.memory(big, resolvConf, short, full)
	b.freshness(big, b.coreDNS(anyCore, harness.Ours, kubeadm(big, nodebridge(resolvConf))))
}

// kubeadmLimit is the memory limit of kubeadm's CoreDNS pods, in MiB.
const kubeadmLimit = 170

func (b *bench) memory(cp *controlplane.ControlPlane, resolvConf, short, full string) {
	corefile := kubeadm(cp, nodebridge(resolvConf))
	stock, ours := b.coreDNS(anyCore, harness.Stock, kubeadm(cp, forward(resolvConf, ""))), b.coreDNS(anyCore, harness.Ours, corefile)
	bridged := []*server{ours}
	if wrapper, err := b.limited(kubeadmLimit); err != nil {
		fmt.Println("- Not measured under a memory limit:", err)
	} else {
		bridged = append(bridged, b.coreDNS(wrapper, harness.Ours, corefile))
	}
	all := append([]*server{stock}, bridged...)
	fmt.Printf("\n| Peak memory | stock | nodebridge | nodebridge, limited to %d MiB |\n|---|--:|--:|--:|\n", kubeadmLimit)
	row := func(name string) {
		fmt.Print("| ", name, " |")
		for _, s := range all {
			fmt.Printf(" %.0f MiB |", s.peakMiB())
		}
		fmt.Println()
	}
	row("after the start")
	time.Sleep(settle)
	var rates []float64
	for _, s := range all {
		names := short
		if s == stock {
			names = full
		}
		before := s.cpu()
		answers, _ := b.dnsperf(&load{name: "memory", server: s, from: nodeIP, queries: names, rcode: noError}, "-l", "5")
		rates = append(rates, answers/(s.cpu()-before).Seconds())
		b.dnsperf(&load{name: "memory", server: s, from: podIP, queries: full, rcode: noError}, "-l", "5")
	}
	row("and load")

	// An API server that restarts has no history, so every watch must list again.
	cp.KillAPI()
	headless := scenario.Service("team-0", "relisted", "None")
	pod := scenario.Member("team-0", "relisted", 0, "relisted", "10.199.0.1")
	check(cp.Store(b.ctx, headless, pod, scenario.Endpoints(headless, []*corev1.Pod{pod}), scenario.Node("relisted", "192.169.0.1")))
	check(cp.StartAPI(b.ctx))
	killed := false
	for _, s := range all {
		err := s.Await(b.ctx, 5*time.Minute, func() bool {
			return s.client(podIP).Ask("relisted.team-0.svc.cluster.local") == "10.199.0.1" && (s == stock || s.client("192.169.0.1").Ask("relisted-0") == "10.199.0.1")
		})
		if killed = err != nil && s.Exited() && s != stock && s != ours; !killed {
			check(err)
		}
	}
	time.Sleep(3 * time.Second)
	row("and a relist")
	fmt.Println()
	b.target(ours.peakMiB() <= 1.2*stock.peakMiB(), "Peak memory against stock: %.2f (must: 1.2)", ours.peakMiB()/stock.peakMiB())
	if len(bridged) > 1 {
		fmt.Printf("- Under the limit: killed %t, and %.2f times its rate with no limit\n", killed || bridged[1].Exited(), rates[2]/rates[1])
	}
	for _, s := range all {
		s.Kill()
	}
}

// freshness times a member's change of address, from the moment that the write is sent.
func (b *bench) freshness(cp *controlplane.ControlPlane, ours *server) {
	const perSecond, changes = 200, 4000
	log.Print("changing members")
	var mu sync.Mutex
	var written, answered []float64
	var wg sync.WaitGroup
	tick := time.NewTicker(time.Second / perSecond)
	defer tick.Stop()
	for i := range changes {
		<-tick.C
		wg.Go(func() {
			pod, ip, start := member(i), nth("10.220.0.1", i), time.Now()
			patch := fmt.Appendf(nil, `{"status":{"podIP":%q,"podIPs":[{"ip":%[1]q}]}}`, ip)
			get(cp.Client.CoreV1().Pods(pod.Namespace).Patch(b.ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status"))
			write := time.Since(start)
			for ours.client(nodeIP).Ask(pod.Name+"."+pod.Namespace) != ip && time.Since(start) < 10*time.Second {
				time.Sleep(500 * time.Microsecond)
			}
			total := time.Since(start)
			mu.Lock()
			defer mu.Unlock()
			written, answered = append(written, 1000*write.Seconds()), append(answered, 1000*total.Seconds())
		})
	}
	wg.Wait()
	var since []float64
	for i := range answered {
		since = append(since, answered[i]-written[i])
	}
	fmt.Println("\n| At 200 changes a second | Median | p99 |\n|---|--:|--:|")
	for i, name := range []string{"the write alone", "from sending the write to the new answer", "from the write's reply to the new answer"} {
		times := [][]float64{written, answered, since}[i]
		fmt.Printf("| %s | %.1f ms | %.1f ms |\n", name, median(times), percentile(times, 0.99))
	}
	fmt.Println()
	b.target(percentile(since, 0.99) <= 50, "From an API write to the new answer, p99: %.1f ms (must: 50 ms)", percentile(since, 0.99))
}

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
