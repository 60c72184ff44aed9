//go:build linux

package main

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"example.com/nodebridge/test/controlplane"
	"example.com/nodebridge/test/harness"
	"example.com/nodebridge/test/scenario"
)

// kubeadmLimit is the memory limit of kubeadm's CoreDNS pods, in MiB.
const kubeadmLimit = 170

// sizing finds how large a cluster fits kubeadm's limit.
func (b *bench) sizing() {
	resolvConf := b.site()
	for _, s := range []size{small, half} {
		cp := b.cluster(s)
		b.memory(cp, s, resolvConf, kubeadmLimit)
		cp.Stop()
	}
}

// contender is a server whose memory is measured.
type contender struct {
	*server
	name           string
	limited, stock bool
	start, load    float64 // peaks so far, in MiB
	rate           float64 // answers for each second of CPU
}

// memory takes stock and our server through a start, load and a relist, and gives their peaks. One
// more of ours runs under each of the limits.
func (b *bench) memory(cp *controlplane.ControlPlane, s size, resolvConf string, limits ...int) (ours, stock float64) {
	corefile := kubeadm(cp, nodebridge(resolvConf))
	all := []*contender{
		{name: "stock", stock: true, server: b.coreDNS(anyCore, harness.Stock, kubeadm(cp, forward(resolvConf, "")))},
		{name: "nodebridge", server: b.coreDNS(anyCore, harness.Ours, corefile)},
	}
	for _, limit := range limits {
		if wrapper, err := b.limited(limit); err != nil {
			fmt.Println("- Not measured under a memory limit:", err)
		} else {
			all = append(all, &contender{name: fmt.Sprintf("nodebridge, limited to %d MiB", limit), limited: true, server: b.coreDNS(wrapper, harness.Ours, corefile)})
		}
	}
	for _, c := range all {
		c.start = c.peakMiB()
	}

	time.Sleep(settle)
	short, full := b.queries(s.services, serviceName), b.queries(s.services, fullName)
	for _, c := range all {
		names := short
		if c.stock {
			names = full
		}
		before := c.cpu()
		answers, _ := b.dnsperf(&load{name: c.name, server: c.server, from: nodeIP, queries: names, rcode: noError}, "-l", "5")
		c.rate = answers / (c.cpu() - before).Seconds()
		b.dnsperf(&load{name: c.name, server: c.server, from: podIP, queries: full, rcode: noError}, "-l", "5")
		c.load = c.peakMiB()
	}

	b.relist(cp, all)
	fmt.Printf("\n| Peak memory, %d Services | Start | And load | And a relist | Answers per CPU second |\n|---|--:|--:|--:|--:|\n", s.services)
	for _, c := range all {
		peak := fmt.Sprintf("%.0f MiB", c.peakMiB())
		if c.Exited() {
			peak = "killed"
		}
		fmt.Printf("| %s | %.0f MiB | %.0f MiB | %s | %.0f |\n", c.name, c.start, c.load, peak, c.rate)
		c.Kill()
	}
	fmt.Println()
	return all[1].peakMiB(), all[0].peakMiB()
}

// relist restarts the API server, which then has no history, so that every watch must list again.
func (b *bench) relist(cp *controlplane.ControlPlane, all []*contender) {
	const newNode, newPod = "192.169.0.1", "10.199.0.1"
	cp.KillAPI()
	headless := scenario.Service("team-0", "relisted", "None")
	pod := scenario.Member("team-0", "relisted", 0, "relisted", newPod)
	check(cp.Store(b.ctx, headless, pod, scenario.Endpoints(headless, []*corev1.Pod{pod}), scenario.Node("relisted", newNode)))
	check(cp.StartAPI(b.ctx))
	for _, c := range all {
		err := c.Await(b.ctx, 5*time.Minute, func() bool {
			return c.client(podIP).Ask("relisted.team-0.svc.cluster.local") == newPod && (c.stock || c.client(newNode).Ask("relisted-0") == newPod)
		})
		if killed := c.limited && c.Exited(); !killed {
			check(err)
		}
	}
	time.Sleep(3 * time.Second)
}
