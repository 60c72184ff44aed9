//go:build linux

package main

import (
	"fmt"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"example.com/nodebridge/test/harness"
	"example.com/nodebridge/test/scenario"
)

// soak runs for 20 minutes under load, while names come and go, the Corefile reloads, and an upstream fails.
func (b *bench) soak() {
	const minutes, churnPerSecond = 20, 10
	healthy := harness.Answers("192.0.2.1", "example.com")
	cp, first := b.cluster(small), b.resolver("10.53.0.11:53", healthy)
	corefile := kubeadm(cp, nodebridge(first.Addr.String()+" "+b.site()))
	ours := b.coreDNS(anyCore, harness.Ours, corefile)
	mixed := &load{name: "soak", server: ours, from: nodeIP, rcode: noError, queries: b.queries(100_000, func(i int) string {
		return []string{serviceName(i / 4 % small.services), fullName(i / 4 % small.services), member(i / 4 % small.members).Name, fmt.Sprintf("n%d.example.com", i)}[i%4]
	})}

	var heap, resident, goroutines []float64
	total := 0.0
	fmt.Println("\n| Minute | Heap goal | Resident | Goroutines |\n|--:|--:|--:|--:|")
	for minute := range minutes {
		first.Set([]harness.Behaviour{healthy, harness.Silent}[minute%2])
		var wg sync.WaitGroup
		wg.Go(func() {
			answers, _ := b.dnsperf(mixed, "-l", "60", "-Q", "2000")
			total += answers
		})
		tick := time.NewTicker(time.Second / churnPerSecond)
		for i := range 58 * churnPerSecond {
			<-tick.C
			name, now := fmt.Sprintf("churn-%d-%d", minute, i), metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}
			check(scenario.Run(b.ctx, cp.Client, scenario.Member("team-0", name, 0, name, nth("10.230.0.1", i))))
			get(cp.Client.CoreV1().Services("team-0").Create(b.ctx, scenario.Service("team-0", name, ""), metav1.CreateOptions{}))
			check(cp.Client.CoreV1().Services("team-0").Delete(b.ctx, name, now))
			check(cp.Client.CoreV1().Pods("team-0").Delete(b.ctx, name+"-0", now))
		}
		tick.Stop()
		wg.Wait()
		heap = append(heap, ours.coreDNS.Metric("go_memstats_next_gc_bytes")/(1<<20))
		resident, goroutines = append(resident, float64(ours.status("RssAnon"))/1024), append(goroutines, ours.coreDNS.Metric("go_goroutines"))
		fmt.Printf("| %d | %.0f MiB | %.0f MiB | %.0f |\n", minute+1, heap[minute], resident[minute], goroutines[minute])
		if !get(ours.coreDNS.Reload(b.ctx, corefile)) {
			panic("a reload failed:\n" + ours.Log())
		}
	}
	fmt.Printf("\n- %.0f answers, none wrong or lost\n", total)
	// The places held for deleted members fill up during the first five minutes.
	for i, name := range []string{"The heap", "Resident memory", "Goroutines"} {
		values := [][]float64{heap, resident, goroutines}[i]
		growth := median(values[minutes-5:]) / median(values[5:10])
		b.target(growth <= 1.1, "%s in the last five minutes against minutes 6 to 10: %.2f (must: 1.1)", name, growth)
	}
}
