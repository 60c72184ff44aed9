//go:build linux

package main

import (
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync"
	"time"

	"example.com/nodebridge/test/harness"
)

const noError = "NOERROR"

// rate compares answers per CPU second, at 1,000 Services.
func (b *bench) rate() {
	cp, resolvConf := b.cluster(small), b.site()
	ours := b.coreDNS(serverCore, harness.Ours, kubeadm(cp, nodebridge(resolvConf)))
	stock := b.coreDNS(serverCore, harness.Stock, kubeadm(cp, forward(resolvConf, "")))
	inOrder := b.coreDNS(serverCore, harness.Stock, kubeadm(cp, forward(resolvConf, sequential)))
	var data strings.Builder
	for i := range small.services {
		fmt.Fprintf(&data, "local-data: \"%s. A %s\"\n", fullName(i), nth("10.96.1.0", i))
	}
	unbound := b.unbound(serverCore, netip.MustParseAddrPort("10.53.0.2:53"), data.String())

	outside := func(i int) string { return fmt.Sprintf("host-%d.example.com", i) }
	short, full := b.queries(small.services, serviceName), b.queries(small.services, fullName)
	cached, uncached := b.queries(1000, outside), b.queries(500_000, func(i int) string { return "u" + outside(i) })
	var loads []*load
	add := func(name string, s *server, from, queries string) *load {
		loads = append(loads, &load{name: name, server: s, from: from, queries: queries, rcode: noError})
		return loads[len(loads)-1]
	}
	node := add("nodebridge: a node's short name", ours, nodeIP, short)
	podFull, stockFull := add("nodebridge: a pod's full name", ours, podIP, full), add("stock: full name", stock, podIP, full)
	local := add("Unbound: full name, local data", unbound, podIP, full)
	podCached, stockCached := add("nodebridge: outside name, cached", ours, podIP, cached), add("stock: outside name, cached", stock, podIP, cached)
	podForward, stockForward := add("nodebridge: forwarded", ours, podIP, uncached), add("stock: forwarded", stock, podIP, uncached)
	inOrderForward := add("stock: forwarded, sequential", inOrder, podIP, uncached)
	b.measure(7, loads...)

	atLeast := func(must float64, what string, ours, peer *load) {
		b.target(ratio(ours, peer) >= must, "%s: %.2f times the rate, %.2f times the p99 (must: %.1f times the rate)", what, ratio(ours, peer), ours.p99/peer.p99, must)
	}
	atLeast(2.5, "A node's short name against stock's full name", node, stockFull)
	atLeast(1, "A pod's cluster name against stock", podFull, stockFull)
	atLeast(1, "A pod's cached outside name against stock", podCached, stockCached)
	atLeast(1, "A pod's forwarded name against stock", podForward, stockForward)
	atLeast(1, "A pod's forwarded name against sequential forward", podForward, inOrderForward)
	fmt.Printf("- A node's short name against Unbound: %.2f times the rate\n", ratio(node, local))
	check(os.WriteFile(harness.Path("bin/rates.svg"), chart(loads), 0o644))
}

// chart draws the rates as bars.
func chart(loads []*load) []byte {
	const left, width, row = 250, 400, 26
	top := 0.0
	for _, l := range loads {
		top = max(top, median(l.rates))
	}
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="730" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="%d" y="22" font-weight="bold">Answers for each second of server CPU</text>
`, 44+row*len(loads), left)
	for i, l := range loads {
		colour, y, bar := "#999", 36+row*i, width*median(l.rates)/top
		if strings.HasPrefix(l.name, "nodebridge") {
			colour = "#1f6feb"
		}
		svg = fmt.Appendf(svg, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.0f" height="18" fill="%s"/><text x="%.0f" y="%[2]d">%.0[9]f</text>`+"\n",
			left-8, y+14, l.name, left, y, bar, colour, left+bar+6, median(l.rates))
	}
	return append(svg, "</svg>\n"...)
}

// failover measures the waits when the first of two upstreams goes silent, and its return.
func (b *bench) failover() {
	healthy := harness.Answers("192.0.2.1", "example.com")
	first, second := b.resolver("10.53.0.11:53", healthy), b.resolver("10.53.0.12:53", harness.Answers("192.0.2.2", "example.com"))
	sources := fmt.Sprint(first.Addr, " ", second.Addr)
	plain := func(forwarding string) string {
		return ".:{port} {\nready {ready}\nprometheus {metrics}\ncache 30\nloop\n" + forwarding + "\n}\n"
	}
	servers := []*server{b.coreDNS(anyCore, harness.Ours, plain(nodebridge(sources))), b.coreDNS(anyCore, harness.Stock, plain(forward(sources, sequential)))}

	var mu sync.Mutex
	var worst, back [2]time.Duration
	var slow, failed [2]int
	const outages, step = 3, 10 * time.Millisecond
	asked := 0
	phase := func(behaviour harness.Behaviour, length time.Duration, recovering bool) {
		first.Set(behaviour)
		var wg sync.WaitGroup
		for began := time.Now(); time.Since(began) < length; time.Sleep(step) {
			asked++
			name := fmt.Sprintf("n%d.example.com", asked)
			for i, s := range servers {
				wg.Go(func() {
					start := time.Now()
					got := s.client(podIP).Ask(name)
					took := time.Since(start)
					mu.Lock()
					defer mu.Unlock()
					if worst[i] = max(worst[i], took); took > 10*step {
						slow[i]++
					}
					if !strings.HasPrefix(got, "192.0.2.") {
						failed[i]++
					} else if recovering && got == "192.0.2.2" {
						back[i] = max(back[i], start.Sub(began))
					}
				})
			}
		}
		wg.Wait()
	}
	for range outages {
		phase(harness.Silent, 8*time.Second, false)
		phase(healthy, 6*time.Second, true)
	}
	fmt.Printf("\n| Over %d outages, %d queries | Worst wait | Waits over 100 ms | Failed | Back in use after |\n|---|--:|--:|--:|--:|\n", outages, asked)
	for i, name := range []string{"nodebridge", "stock, sequential"} {
		fmt.Printf("| %s | %d ms | %d | %d | %.1f s |\n", name, worst[i].Milliseconds(), slow[i], failed[i], back[i].Seconds())
	}
	fmt.Println()
	b.target(5*worst[0] <= worst[1] && failed[0] == 0, "The worst wait against stock's: %.3f (must: 0.2)", float64(worst[0])/float64(worst[1]))
	b.target(worst[0] <= 300*time.Millisecond && back[0] <= 5*time.Second, "Left within 300 ms, and back within 5 s")
}

func (b *bench) resolver(addr string, behaviour harness.Behaviour) *harness.Resolver {
	r := &harness.Resolver{Addr: netip.MustParseAddrPort(addr)}
	r.Set(behaviour)
	check(r.Listen())
	b.later(r.Close)
	return r
}
