package node

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"example.com/nodebridge/cmd/nodebridge/internal/node/check"
	"example.com/nodebridge/cmd/nodebridge/internal/node/host"
)

// The machine here uses NetworkManager, as that is the one whose site server may be on loopback.
const siteConf = "search example.test\nnameserver 127.0.0.1\n"

var settings = host.Settings{ClusterDNS: netip.MustParseAddr("127.0.0.2"), Zone: "cluster.local", Suffix: "nodebridge.cluster.local"}

// noResolved keeps the tests away from this machine's links.
type noResolved struct{ host.Resolved }

func (noResolved) HasLink() bool { return false }
func (noResolved) Detach() error { return nil }

// machine is a host under a temporary root, with a cluster DNS on loopback.
type machine struct {
	*host.Host
	port uint16
	// caller is the cluster's node= answer, or empty for stock CoreDNS.
	caller atomic.Value
}

func newMachine(t *testing.T) *machine {
	m := &machine{Host: &host.Host{Root: host.Root(t.TempDir()), Resolved: noResolved{}, Name: func() string { return "node1" }, OwnAddrs: func() []netip.Addr { return nil }}}
	m.write(t, "/etc/resolv.conf", siteConf)
	m.write(t, "/run/NetworkManager/dnsmasq.pid", "1\n")
	m.caller.Store("true")
	// The site's server takes the port first, so that no stranger gets the relay's probes.
	site, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	m.port = uint16(site.LocalAddr().(*net.UDPAddr).Port)
	address := netip.AddrPortFrom(settings.ClusterDNS, m.port).String()
	for _, server := range []*dns.Server{{PacketConn: site}, {Net: "udp", Addr: address}, {Net: "tcp", Addr: address}} {
		started := make(chan error, 2)
		server.Handler, server.NotifyStartedFunc = m, func() { started <- nil }
		serve := server.ListenAndServe
		if server.PacketConn != nil {
			serve = server.ActivateAndServe
		}
		go func() { started <- serve() }()
		if err := <-started; err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = server.Shutdown() })
	}
	return m
}

func (m *machine) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	q, reply := query.Question[0], new(dns.Msg).SetReply(query)
	header := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET}
	switch node := m.caller.Load().(string); {
	case strings.HasPrefix(q.Name, "_caller.") && node != "":
		reply.Answer = []dns.RR{&dns.TXT{Hdr: header, Txt: []string{"address=10.244.1.1", "node=" + node, "reason=a\x1b[2Jb"}}}
	case strings.HasPrefix(q.Name, "kubernetes.") && q.Qtype == dns.TypeA:
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: net.IPv4(10, 96, 0, 1)}}
	default:
		reply.Rcode = dns.RcodeNameError
	}
	_ = w.WriteMsg(reply)
}

func (m *machine) write(t *testing.T, name, text string) {
	t.Helper()
	name = m.Root.Join(name)
	_ = os.MkdirAll(filepath.Dir(name), 0o755)
	if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

func (m *machine) conf() string {
	text, _ := m.Root.Read("/etc/resolv.conf")
	return text
}

func (m *machine) await(t *testing.T, what string, ok func(conf string) bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !ok(m.conf()); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up on %s; the file is:\n%s", what, m.conf())
		}
	}
}

func isWired(conf string) bool { return strings.Contains(conf, "\nnameserver 127.0.0.153\n") }

// startAgent returns once the host is wired. Calling stop gives the agent's error.
func (m *machine) startAgent(t *testing.T) (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	own := *m.Host
	a, done := &agent{host: &own, settings: settings, port: m.port, log: log.New(io.Discard, "", 0)}, make(chan error)
	go func() { done <- a.run(ctx, ""); close(done) }()
	stop = func() error { cancel(); return <-done }
	t.Cleanup(func() { _ = stop() })
	m.await(t, "the agent", func(string) bool { return a.ready.Load() })
	return stop
}

func TestAgentKeepsTheHostWiredWhileItRuns(t *testing.T) {
	m := newMachine(t)
	stop := m.startAgent(t)
	if got, err := readStatus(m.Root); err != nil || got.Settings != settings || !isWired(m.conf()) {
		t.Errorf("the status is %+v, %v, and the file:\n%s", got, err, m.conf())
	}
	const lease = "# from DHCP\nsearch lan\nnameserver 127.0.0.1\n"
	m.write(t, "/etc/resolv.conf", lease)
	m.await(t, "new wiring", isWired)

	m.write(t, "/etc/resolv.conf", m.conf()+"options rotate\n")
	m.await(t, "unwiring a host that has become unsafe", func(conf string) bool { return conf == lease+"options rotate\n" })
	m.write(t, "/etc/resolv.conf", lease)
	m.await(t, "new wiring", isWired)

	if err := stop(); err != nil || m.conf() != lease {
		t.Errorf("got %v, and the file:\n%s", err, m.conf())
	}
}

func TestAgentMakesWayForStockCoreDNS(t *testing.T) {
	m := newMachine(t)
	stop := m.startAgent(t)
	m.caller.Store("")
	m.await(t, "unwiring", func(conf string) bool { return conf == siteConf })
	_ = stop()

	a := &agent{host: m.Host, settings: settings, port: m.port, log: log.New(io.Discard, "", 0)}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	if err := a.run(ctx, ""); !strings.Contains(fmt.Sprint(err), "not running nodebridge") || m.conf() != siteConf {
		t.Errorf("got %v, and the file:\n%s", err, m.conf())
	}
}

func TestDryRunsAndUndo(t *testing.T) {
	m := newMachine(t)
	var out strings.Builder
	if err := setup(t.Context(), &out, m.Host, settings, true); err != nil || m.conf() != siteConf {
		t.Fatalf("got %v, and the file:\n%s", err, m.conf())
	}
	const left = "# nodebridge v1 added: nameserver 127.0.0.153\nnameserver 127.0.0.153\n" + siteConf
	m.write(t, "/etc/resolv.conf", left)
	for _, step := range []struct {
		dryRun bool
		want   string
	}{{true, left}, {false, siteConf}, {false, siteConf}} {
		if err := undo(t.Context(), &out, m.Host, step.dryRun); err != nil || m.conf() != step.want {
			t.Fatalf("got %v, and the file:\n%s", err, m.conf())
		}
	}
	for _, want := range []string{"Found dnsmasq run by NetworkManager", "+ search example.test nodebridge.cluster.local\n", "- nameserver 127.0.0.153\n", "Unwired", "nothing to undo"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("want %q in:\n%s", want, &out)
		}
	}
}

func TestCheck(t *testing.T) {
	for name, c := range map[string]struct {
		unwired                                bool
		caller, nsswitch, resolves, zone, want string
		names                                  []string
	}{
		"all is well":   {caller: "true", resolves: "10.96.0.1"},
		"wired by hand": {caller: "true", resolves: "10.96.0.1", unwired: true},
		"stock":         {unwired: true, want: "not running nodebridge"},
		"no node":       {caller: "false", want: `not seen as a node: its queries come from 10.244.1.1 (a\027[2Jb)`},
		"unwired":       {caller: "true", unwired: true, want: "the resolver is not wired"},
		"mDNS":          {caller: "true", nsswitch: "hosts: files mdns4_minimal [NOTFOUND=return] dns\n", want: "mDNS swallows"},
		"no dns module": {caller: "true", nsswitch: "hosts: files\n", want: "must reach dns"},
		"shadowed":      {caller: "true", resolves: "192.0.2.7", want: "but the cluster says 10.96.0.1"},
		"no such name":  {caller: "true", resolves: "10.96.0.1", names: []string{"redis"}, want: "nodebridge explain redis"},
		"outside name":  {caller: "true", resolves: "10.96.0.1", names: []string{"www.example.test"}},
		"stale name":    {caller: "true", resolves: "10.96.0.1", names: []string{"www.default.svc"}, want: "no address for www.default.svc"},
		"another zone":  {caller: "true", resolves: "10.96.0.1", zone: "k8s.example", want: "see that --zone and --suffix are right"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			m.caller.Store(c.caller)
			m.write(t, "/etc/nsswitch.conf", c.nsswitch)
			if !c.unwired {
				m.startAgent(t)
			}
			var out strings.Builder
			checker := check.Checker{Host: m.Host, Settings: settings, Port: m.port, Out: &out, Lookup: func(_ context.Context, name string) ([]netip.Addr, error) {
				if c.resolves == "" || name == "redis" {
					return nil, os.ErrNotExist
				}
				return []netip.Addr{netip.MustParseAddr(c.resolves)}, nil
			}}
			if c.zone != "" {
				checker.Settings.Zone, checker.Settings.Suffix = c.zone, "nodebridge."+c.zone
			}
			if ok := checker.Run(t.Context(), c.names); ok != (c.want == "") || !strings.Contains(out.String(), c.want) || strings.Contains(out.String(), "fix: ") == ok {
				t.Errorf("got %v, want %q in:\n%s", ok, c.want, &out)
			}
		})
	}
}
