//go:build linux

package main

import (
	"fmt"
	"log"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"example.com/nodebridge/test/controlplane"
	"example.com/nodebridge/test/harness"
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

	ours, stock := b.memory(big, largest, resolvConf, kubeadmLimit, 2*kubeadmLimit)
	b.target(ours <= 1.2*stock, "Peak memory against stock: %.2f (must: 1.2)", ours/stock)
	b.freshness(big, b.coreDNS(anyCore, harness.Ours, kubeadm(big, nodebridge(resolvConf))))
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
