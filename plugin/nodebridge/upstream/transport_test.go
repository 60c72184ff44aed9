package upstream

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/miekg/dns"
)

// start runs a server until the test ends.
func start(t *testing.T, server *dns.Server) {
	started := make(chan struct{})
	server.NotifyStartedFunc = func() { close(started) }
	go func() { _ = server.ActivateAndServe() }()
	<-started
	t.Cleanup(func() { _ = server.Shutdown() })
}

func TestWhatOneExchangeLeavesOnAConnectionHarmsNoOther(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ended := make(chan struct{})
	start(t, &dns.Server{Listener: listener, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, r *dns.Msg) {
		for range 3 {
			_ = w.WriteMsg(new(dns.Msg).SetReply(r))
		}
		if qtype := r.Question[0].Qtype; qtype == dns.TypeAXFR || qtype == dns.TypeIXFR {
			<-ended // a large zone keeps its connection busy
		}
	})})
	defer close(ended)
	transport := newTransport(Endpoint{Addr: netip.MustParseAddrPort(listener.Addr().String())})
	defer transport.close()

	for _, qtype := range []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeAXFR, dns.TypeA, dns.TypeIXFR, dns.TypeTXT} {
		q := newProbe("example.com.", qtype)
		q.stream = true
		if reply, err := transport.exchange(t.Context(), q, time.Now().Add(attemptTimeout)); err != nil || reply.Question[0] != q.question {
			t.Errorf("%s: got %v, %v", dns.TypeToString[qtype], reply, err)
		}
	}
}
