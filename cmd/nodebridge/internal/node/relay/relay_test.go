package relay

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const suffix = "nodebridge.cluster.local."

// sockets takes one loopback port for both UDP and TCP.
func sockets(t *testing.T) (*net.UDPConn, net.Listener, netip.AddrPort) {
	t.Helper()
	for range 20 {
		packets, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			t.Fatal(err)
		}
		if streams, err := net.Listen("tcp", packets.LocalAddr().String()); err == nil {
			return packets, streams, netip.MustParseAddrPort(streams.Addr().String())
		}
		packets.Close()
	}
	t.Fatal("found no free port")
	return nil, nil, netip.AddrPort{}
}

// peer answers with TXT records that say who it is and what it was asked.
type peer struct {
	addr          netip.AddrPort
	silent, stock atomic.Bool
	drop          atomic.Int32 // how many queries to lose, probes apart
}

func newPeer(t *testing.T, who string) *peer {
	packets, streams, addr := sockets(t)
	p := &peer{addr: addr}
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		name, reply, records := query.Question[0].Name, new(dns.Msg).SetReply(query), 1
		switch label, _, _ := strings.Cut(name, "."); {
		case p.silent.Load(), label != "_caller" && p.drop.Add(-1) >= 0:
			return
		case p.stock.Load():
			reply.Rcode, records = dns.RcodeNameError, 0
		case label == "slow":
			time.Sleep(time.Second)
		case label == "large":
			records = 40
		}
		for range records {
			reply.Answer = append(reply.Answer, &dns.TXT{Hdr: dns.RR_Header{Name: name, Rrtype: dns.TypeTXT, Class: dns.ClassINET}, Txt: []string{who + " " + name}})
		}
		if w.LocalAddr().Network() == "udp" {
			reply.Truncate(dns.MinMsgSize)
		}
		_ = w.WriteMsg(reply)
	})
	for _, server := range []*dns.Server{{PacketConn: packets}, {Listener: streams}} {
		started := make(chan struct{})
		server.Handler, server.NotifyStartedFunc = handler, func() { close(started) }
		go func() { _ = server.ActivateAndServe() }()
		<-started
		t.Cleanup(func() { _ = server.Shutdown() })
	}
	return p
}

type rig struct {
	*Relay
	clusterDNS, siteDNS *peer
	addr                netip.AddrPort
}

func newRig(t *testing.T) rig {
	r := rig{clusterDNS: newPeer(t, "cluster"), siteDNS: newPeer(t, "site")}
	r.Relay = Start(Options{ClusterDNS: r.clusterDNS.addr, Zone: "cluster.local", Suffix: suffix, Log: log.New(io.Discard, "", 0)})
	t.Cleanup(r.Stop)
	r.SetSite([]netip.AddrPort{r.siteDNS.addr})
	packets, streams, addr := sockets(t)
	if err := r.Listen(addr); err == nil || !strings.Contains(err.Error(), "ss -lnup") {
		t.Errorf("on a port in use: got %v", err)
	}
	packets.Close()
	streams.Close()
	if err := r.Listen(addr); err != nil {
		t.Fatal(err)
	}
	r.addr = addr
	eventually(t, func() bool { return r.ask(t, "udp", "a."+suffix) != "NXDOMAIN" })
	return r
}

// ask sums a reply up. It gives up before a resolver's timeout, so a reply proves that nobody waited that out.
func (r rig) ask(t *testing.T, network, name string) string {
	t.Helper()
	reply, _, err := (&dns.Client{Net: network, Timeout: 4 * time.Second}).Exchange(new(dns.Msg).SetQuestion(name, dns.TypeTXT), r.addr.String())
	switch {
	case err != nil:
		t.Fatalf("%s: %v", name, err)
	case reply.Question[0].Name != name || len(reply.Answer) > 0 && reply.Answer[0].Header().Name != name:
		t.Fatalf("%s: the reply is for another name:\n%v", name, reply)
	case reply.Truncated:
		return "truncated"
	case len(reply.Answer) == 1:
		return reply.Answer[0].(*dns.TXT).Txt[0]
	case len(reply.Answer) > 1:
		return fmt.Sprint(len(reply.Answer), " records")
	}
	return dns.RcodeToString[reply.Rcode]
}

func (r rig) want(t *testing.T, network string, replies map[string]string) {
	t.Helper()
	for name, want := range replies {
		if got := r.ask(t, network, name); got != want {
			t.Errorf("%s over %s: got %q, want %q", name, network, got, want)
		}
	}
}

func eventually(t *testing.T, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !ok(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting")
		}
	}
}

func TestRouting(t *testing.T) {
	r := newRig(t)
	for network, large := range map[string]string{"udp": "truncated", "tcp": "40 records"} {
		r.want(t, network, map[string]string{
			"redis." + suffix:                  "cluster redis." + suffix,
			"a.b.svc.Cluster.LOCAL.":           "cluster a.b.svc.Cluster.LOCAL.",
			"Redis.team-a.SVC.":                "cluster Redis.team-a.SVC." + suffix,
			strings.Repeat("a.", 124) + "svc.": "NXDOMAIN",
			"www.example.test.":                "site www.example.test.",
			"mycluster.local.":                 "site mycluster.local.",
			"svc.example.test.":                "site svc.example.test.",
			"redis.":                           "site redis.",
			"large." + suffix:                  large,
			"large.example.test.":              large,
		})
	}
	r.SetSite(nil)
	r.want(t, "udp", map[string]string{"www.example.test.": "REFUSED"})
}

func TestASilentClusterHoldsNobodyUp(t *testing.T) {
	r := newRig(t)
	r.clusterDNS.silent.Store(true)
	r.want(t, "udp", map[string]string{
		"www.example.test." + suffix: "NXDOMAIN",
		"a.b.svc.cluster.local.":     "SERVFAIL",
		"www.example.test.":          "site www.example.test.",
	})
	r.clusterDNS.silent.Store(false)
	eventually(t, func() bool { return r.ask(t, "udp", "a."+suffix) == "cluster a."+suffix })
}

func TestASlowOrLossyClusterIsWaitedFor(t *testing.T) {
	r := newRig(t)
	r.want(t, "udp", map[string]string{"slow." + suffix: "cluster slow." + suffix})
	r.clusterDNS.drop.Store(2)
	r.want(t, "udp", map[string]string{"a." + suffix: "cluster a." + suffix})
}

func TestStockCoreDNSIsNoticed(t *testing.T) {
	r := newRig(t)
	if r.Foreign() {
		t.Error("nodebridge was taken for another server")
	}
	r.clusterDNS.stock.Store(true)
	eventually(t, r.Foreign)
}

func TestAFloodOnOnePathSparesTheOther(t *testing.T) {
	r := newRig(t)
	for range maxInFlight {
		r.clusterSlots <- struct{}{}
	}
	r.want(t, "udp", map[string]string{"a." + suffix: "REFUSED", "www.example.test.": "site www.example.test."})
}

func TestAHeaderWithNoQuestion(t *testing.T) {
	conn, err := dns.Dial("udp", newRig(t).addr.String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(4 * time.Second))
	_, _ = conn.Write([]byte{0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0})
	if reply, err := conn.ReadMsg(); err != nil || reply.Rcode != dns.RcodeFormatError {
		t.Errorf("got %v, %v", reply, err)
	}
}
