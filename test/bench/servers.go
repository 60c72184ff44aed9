//go:build linux

package main

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"example.com/nodebridge/test/controlplane"
	"example.com/nodebridge/test/harness"
	"example.com/nodebridge/test/proc"
)

var (
	serverCore = []string{"taskset", "-c", "0"}
	clientCore = []string{"taskset", "-c", "1"}
	anyCore    []string
)

// kubeadm gives kubeadm's Corefile, with forwarding for its `forward` block.
func kubeadm(cp *controlplane.ControlPlane, forwarding string) string {
	return `.:{port} {
    errors
    health {health} {
       lameduck 5s
    }
    ready {ready}
    kubernetes cluster.local in-addr.arpa ip6.arpa {
       pods insecure
       fallthrough in-addr.arpa ip6.arpa
       ttl 30
       kubeconfig ` + cp.Kubeconfig(controlplane.Nodebridge) + `
    }
    prometheus {metrics}
    ` + forwarding + `
    cache 30 {
       disable success cluster.local
       disable denial cluster.local
    }
    loop
    reload
    loadbalance
}
`
}

func forward(sources, options string) string {
	return "forward . " + sources + " {\nmax_concurrent 1000\n" + options + "\n}"
}

func nodebridge(sources string) string { return "nodebridge {\nupstream " + sources + "\n}" }

const sequential = "policy sequential\nfailover SERVFAIL REFUSED"

// server is a process under measurement.
type server struct {
	*proc.Process
	coreDNS *harness.CoreDNS // nil for Unbound
	addr    netip.AddrPort
	peak    atomic.Int64 // of anonymous memory, in KiB
}

func (b *bench) coreDNS(core []string, program, corefile string) *server {
	c := harness.NewCoreDNS(b.dir)
	check(c.Start(b.ctx, corefile, append(slices.Clone(core), program)...))
	s := b.watch(c.Process, c.Addr)
	s.coreDNS = c
	check(c.Await(b.ctx, 5*time.Minute, func() bool {
		time.Sleep(time.Second) // each scrape costs the server CPU, which would count as part of its start
		return c.Ready() && c.Metric("coredns_nodebridge_index_synced") != 0
	}))
	return s
}

func (b *bench) unbound(core []string, addr netip.AddrPort, data string) *server {
	config := b.file(fmt.Sprintf(`server:
interface: %s@%d
access-control: 0.0.0.0/0 allow
username: ""
chroot: ""
pidfile: ""
use-syslog: no
module-config: "iterator"
local-zone: "." static
local-data: ". 3600 NS root.invalid."
local-data: ". 3600 SOA root.invalid. root.invalid. 1 1 1 1 3600"
%s`, addr.Addr(), addr.Port(), data))
	p := get(proc.Start(core[0], append(slices.Clone(core[1:]), "unbound", "-d", "-c", config)...))
	s := b.watch(p, addr)
	check(p.Await(b.ctx, time.Minute, func() bool { return strings.Contains(p.Log(), "start of service") }))
	return s
}

// site starts the site's resolver, and gives a resolv.conf with a search domain, as most nodes have.
func (b *bench) site() string {
	b.unbound(clientCore, netip.MustParseAddrPort("10.53.0.1:53"), "local-zone: \"example.com.\" redirect\nlocal-data: \"example.com. 300 A 192.0.2.80\"\n")
	return b.file("search site.example\nnameserver 10.53.0.1\n")
}

func (b *bench) file(text string) string {
	f := get(os.CreateTemp(b.dir, "file-"))
	get(f.WriteString(text))
	check(f.Close())
	return f.Name()
}

func (b *bench) watch(p *proc.Process, addr netip.AddrPort) *server {
	b.later(p.Kill)
	s := &server{Process: p, addr: addr}
	go func() {
		for ; !p.Exited(); time.Sleep(50 * time.Millisecond) {
			// The kernel's high-water mark misses no peak. It includes mapped files, so this errs upwards if those are evicted.
			s.peak.Store(max(s.peak.Load(), s.status("VmHWM")-s.status("RssFile"), s.status("RssAnon")))
		}
	}()
	return s
}

// status gives a figure of /proc/PID/status, or 0 once the process has ended.
func (s *server) status(name string) (kib int64) {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.Pid()))
	_, rest, _ := strings.Cut(string(data), name+":")
	_, _ = fmt.Sscan(rest, &kib)
	return kib
}

func (s *server) peakMiB() float64 {
	time.Sleep(100 * time.Millisecond) // for one more sample
	return float64(s.peak.Load()) / 1024
}

// cpu gives the time that all of the process's threads have run.
func (s *server) cpu() (total time.Duration) {
	for _, path := range get(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", s.Pid()))) {
		if data, err := os.ReadFile(path); err == nil {
			total += time.Duration(get(strconv.ParseInt(strings.Fields(string(data))[0], 10, 64)))
		}
	}
	return total
}

func (s *server) client(from string) harness.Client {
	return harness.Client{From: from, Server: s.addr}
}
