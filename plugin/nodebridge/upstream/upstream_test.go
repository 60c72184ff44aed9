package upstream

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestHealth(t *testing.T) {
	for name, test := range map[string]struct {
		events  []event
		want    State
		changes int
	}{
		"replies change nothing":                   {[]event{replied, probePassed, notEchoed}, Healthy, 0},
		"silence is told once":                     {[]event{unreachable, unreachable}, Silent, 1},
		"any reply ends silence":                   {[]event{unreachable, replied}, Healthy, 2},
		"a failed probe ends silence":              {[]event{unreachable, probeFailed}, Failing, 2},
		"only a probe ends failing":                {[]event{probeFailed, replied, notEchoed}, Failing, 1},
		"a probe ends failing":                     {[]event{probeFailed, probePassed}, Healthy, 2},
		"a loop's own replies prove nothing":       {[]event{echoed, replied, probePassed, unreachable, notEchoed}, Looping, 1},
		"a loop for every other query stays":       {[]event{echoed, notEchoed, echoed, notEchoed}, Looping, 1},
		"two clear probes end a loop":              {[]event{echoed, notEchoed, notEchoed}, Healthy, 2},
		"a second loop needs two clear probes too": {[]event{echoed, notEchoed, notEchoed, echoed, notEchoed}, Looping, 3},
	} {
		var h health
		changes := 0
		for i, e := range test.events {
			if h.observe(e, "reason", time.Unix(int64(i), 0)) {
				changes++
			}
		}
		if h.state != test.want || changes != test.changes {
			t.Errorf("%s: got %s after %d changes, want %s after %d", name, h.state, changes, test.want, test.changes)
		}
	}
}

func TestPatienceFollowsTheRoundTrip(t *testing.T) {
	var h health
	for _, step := range [][2]int{{200, 440}, {1, 42}, {300, 42}, {300, 42}, {300, 640}, {5, 50}} {
		if h.measure(time.Duration(step[0]) * time.Millisecond); h.patience().Milliseconds() != int64(step[1]) {
			t.Errorf("after a trip of %d ms: got %v, want %d ms", step[0], h.patience(), step[1])
		}
	}
	now := time.Unix(100, 0)
	h.observe(replied, "", now)
	if h.quiet(now.Add(49*time.Millisecond)) || !h.quiet(now.Add(50*time.Millisecond)) {
		t.Error("a server is quiet from its patience on, and not before")
	}
}

func TestParseSource(t *testing.T) {
	for text, want := range map[string]string{
		"10.0.0.1": "10.0.0.1:53", "dns://10.0.0.1:54": "10.0.0.1:54", "::ffff:10.0.0.1": "10.0.0.1:53", "fd00::1": "[fd00::1]:53", "[fd00::1]": "[fd00::1]:53",
		"[fd00::1]:54": "[fd00::1]:54", "fe80::1%eth0": "[fe80::1%eth0]:53", "tls://10.0.0.1": "tls://10.0.0.1:853", "tls://10.0.0.1%a.example": "tls://10.0.0.1%a.example:853",
		"tls://10.0.0.1%a.example:54": "tls://10.0.0.1%a.example:54", "tls://[fd00::1%a.example]:54": "tls://[fd00::1%a.example]:54",
		"tls://fd00::1%a.example": "tls://[fd00::1%a.example]:853", "tls://fd00::1%a.example:54": "tls://[fd00::1%a.example]:54",
		"/no/such/file": "/no/such/file", "resolv.conf": "resolv.conf",
		"10.0.0.300": "", "dns.example": "", "10.0.0.0/8": "", "10.0.0.1:0": "", "10.0.0.1:99999": "", "0.0.0.0": "", "224.0.0.1": "", "https://10.0.0.1": "", "tls://a.example": "", "": "",
	} {
		source, err := ParseSource(text)
		if (err != nil) != (want == "") || err == nil && source.String() != want {
			t.Errorf("%q: got %v, %v; want %q", text, source, err, want)
		}
	}
}

func TestOnlyEqualQueriesShareAnExchange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		option := func(o dns.EDNS0) func(*dns.Msg) {
			return func(m *dns.Msg) { m.IsEdns0().Option = []dns.EDNS0{o} }
		}
		subnet := func(last byte) func(*dns.Msg) {
			return option(&dns.EDNS0_SUBNET{Code: dns.EDNS0SUBNET, Family: 1, SourceNetmask: 32, Address: net.IP{10, 0, 0, last}})
		}
		equal := []func(*dns.Msg){func(*dns.Msg) {}, func(m *dns.Msg) { m.Question[0].Name = "A.Example." }, option(&dns.EDNS0_COOKIE{Cookie: "00"})}
		others := []func(*dns.Msg){subnet(1), subnet(2), func(m *dns.Msg) { m.CheckingDisabled = true }, func(m *dns.Msg) { m.IsEdns0().SetDo() },
			func(m *dns.Msg) { m.Question[0].Qtype = dns.TypeAAAA }, func(m *dns.Msg) { m.SetTsig("key.", dns.HmacSHA256, 300, 0) }}

		var fs flights
		var wg sync.WaitGroup
		exchanges, replies := make(chan bool, 100), make(chan *dns.Msg, 100)
		for _, change := range append(equal, others...) {
			r := new(dns.Msg).SetQuestion("a.example.", dns.TypeA).SetEdns0(1232, false)
			change(r)
			wg.Go(func() {
				reply, _ := fs.share(t.Context(), r, &query{question: r.Question[0]}, func(context.Context, *query) (Reply, error) {
					exchanges <- true
					time.Sleep(time.Second)
					return Reply{Msg: new(dns.Msg)}, nil
				})
				replies <- reply.Msg
			})
		}
		wg.Wait()
		close(replies)
		distinct := map[*dns.Msg]bool{}
		for reply := range replies {
			distinct[reply] = true
		}
		if len(exchanges) != 1+len(others) || len(distinct) != len(equal)+len(others) || len(fs.active) > 0 {
			t.Errorf("got %d exchanges and %d messages, with %d flights left", len(exchanges), len(distinct), len(fs.active))
		}
	})
}

type quiet struct{}

func (quiet) Infof(string, ...any)    {}
func (quiet) Warningf(string, ...any) {}

// awkward is a server that sends junk before each reply, and does what the name's first label says.
func awkward(w dns.ResponseWriter, r *dns.Msg) {
	reply := new(dns.Msg).SetReply(r)
	forged, stray := reply.Copy().SetRcode(r, dns.RcodeNameError), reply.Copy().SetRcode(r, dns.RcodeNameError)
	forged.Id++
	stray.Question[0].Name = "other."
	_, _ = w.Write([]byte{1})
	_ = w.WriteMsg(forged)
	_ = w.WriteMsg(stray)
	switch label, _, _ := strings.Cut(r.Question[0].Name, "."); label {
	case "huge":
		for range 300 {
			reply.Answer = append(reply.Answer, &dns.A{Hdr: dns.RR_Header{Name: "huge.", Rrtype: dns.TypeA}, A: net.IP{10, 0, 0, 1}})
		}
	case "terse":
		reply.Rcode, reply.Question = dns.RcodeRefused, nil
	}
	_ = w.WriteMsg(reply)
}

func TestAnAwkwardServer(t *testing.T) {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	start(t, &dns.Server{PacketConn: conn, Handler: dns.HandlerFunc(awkward)})
	f := Start(Options{Upstreams: []Source{{Endpoint: Endpoint{Addr: netip.MustParseAddrPort(conn.LocalAddr().String())}}}, Log: quiet{}})

	ask := func(name string, stream bool, rcode int, truncated bool) {
		r := new(dns.Msg).SetQuestion(name, dns.TypeA)
		reply, err := f.Exchange(t.Context(), r, stream)
		if m := reply.Msg; err != nil || m.Id != r.Id || m.Question[0] != r.Question[0] || m.Rcode != rcode || m.Truncated != truncated {
			t.Errorf("%s: got %v, %v", name, m, err)
		}
	}
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			ask("plain.", false, dns.RcodeSuccess, false)
			ask("plain.", true, dns.RcodeSuccess, false) // it has no TCP
			ask("huge.", false, dns.RcodeSuccess, true)
			ask("terse.", false, dns.RcodeRefused, false)
		})
	}
	wg.Wait()
	f.Stop()
	ask("after-stop.", false, dns.RcodeSuccess, false)
}
