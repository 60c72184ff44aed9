package integration

import (
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"
	"k8s.io/client-go/util/cert"

	"example.com/nodebridge/test/harness"
	"example.com/nodebridge/test/scenario"
)

const (
	firstIP    = "192.0.2.1"
	secondIP   = "192.0.2.2"
	fallbackIP = "192.0.2.3"
)

func knows(address string) harness.Behaviour { return harness.Answers(address, "example.com") }

var names atomic.Uint64

// fresh gives a name that no cache has.
func fresh() string { return fmt.Sprintf("n%d.example.com", names.Add(1)) }

func (c client) expectFresh(t testing.TB, count int, want string) {
	t.Helper()
	for range count {
		c.expect(t, answers{fresh(): want})
	}
}

func (c client) awaitFresh(t testing.TB, want string) {
	t.Helper()
	eventually(t, "a fresh name", want, func() string { return c.Ask(fresh()) })
}

func (s *server) awaitState(t testing.TB, r *harness.Resolver, state string) {
	t.Helper()
	s.awaitMetric(t, 1, "upstream_state", `to="`+r.Addr.String()+`"`, `state="`+state+`"`)
}

func expectUnasked(t testing.TB, r *harness.Resolver) {
	t.Helper()
	if seen := r.Seen("example.com."); len(seen) > 0 {
		t.Errorf("%d names reached %s, the first being %s", len(seen), r.Addr, seen[0].Query.Question[0].Name)
	}
}

func TestSkippedEntries(t *testing.T) {
	t.Parallel()
	shared.service(t, scenario.Service("kube-system", "kube-dns", "10.96.0.10"))
	good := resolver(t, knows(firstIP))
	skipped := map[string]string{
		"127.0.0.53": "loopback", "::1": "loopback", "::ffff:127.0.1.1": "loopback", "127.11": "loopback", "0.0.0.0": "unspecified", "::": "unspecified",
		"224.0.0.251": "multicast", "fe80::1%eth0": "link-local", "10.0.0.300": "malformed", "dns.example": "malformed",
		harness.PodIPv6: "one of our own", "10.96.0.10": "the cluster DNS Service",
	}
	text, reasons := "\ufeff# made by hand\r\n", []string{}
	for address, reason := range skipped {
		text, reasons = text+"nameserver "+address+"\r\n", append(reasons, reason)
	}
	dir := t.TempDir()
	fifo := filepath.Join(dir, "fifo")
	must(t, syscall.Mkfifo(fifo, 0o600))
	sources := []string{writeFile(t, text+"\t nameserver\t"+good.Addr.Addr().String()+" # ours\r\n"), "127.0.0.1:{port}", good.Addr.String(),
		writeFile(t, ""), filepath.Join(dir, "missing"), fifo, writeFile(t, strings.Repeat("#", 70_000)), writeFile(t, strings.Repeat("nameserver ::1\n", 20))}
	reasons = append(reasons, "", "our own listener", "listed before", "no nameserver line", "no such file", "not a regular file", "larger than 64 KiB")

	s := serve(t, corefile{cluster: shared, nodebridge: "upstream " + strings.Join(sources, " "), kubernetes: "namespaces default"})
	s.pod.expectFresh(t, 3, firstIP)
	s.node.TCP = true
	records := s.node.reply(t, "_upstreams"+suffix+" TXT").Answer
	if len(records) != len(reasons)+17 {
		t.Fatalf("got %d records: %v", len(records), records)
	}
	report := fmt.Sprint(records)
	for _, reason := range append(reasons, "past the limit of 16") {
		contains(t, "_upstreams", report, reason)
		contains(t, "the log", s.Log(), reason)
	}
	if used := strings.Count(report, "state=healthy"); used != 1 || strings.Count(report, "state=skipped") != len(records)-1 {
		t.Errorf("want just one entry in use: %s", report)
	}
	time.Sleep(2500 * time.Millisecond) // the files are read again twice
	if lines := strings.Count(s.Log(), "forwarding: "); lines != 1 {
		t.Errorf("the decision was logged %d times", lines)
	}
}

func TestAFileThatChanges(t *testing.T) {
	t.Parallel()
	first, second := resolver(t, knows(firstIP)), resolver(t, knows(secondIP))
	path := filepath.Join(t.TempDir(), "resolv.conf")
	write := func(address any) { must(t, os.WriteFile(path, fmt.Appendln(nil, "nameserver", address), 0o600)) }
	s := serve(t, corefile{cluster: shared, nodebridge: "upstream " + path})
	expectStranded := func() {
		t.Helper()
		s.pod.awaitFresh(t, "SERVFAIL")
		for _, c := range []client{s.pod, s.pod, s.node} { // again, as cache would strip the error
			reply := c.reply(t, "www.example.com")
			contains(t, "the reply", harness.Summary(reply)+" "+harness.ExtendedError(reply), "SERVFAIL", "no usable upstream")
		}
		s.node.expect(t, answers{"glusterfs-server": "10.96.1.1", "redis.team-a" + svc: "10.96.2.1"})
	}
	expectStranded()
	write(first.Addr.Addr())
	s.pod.awaitFresh(t, firstIP)
	write(second.Addr.Addr())
	s.pod.awaitFresh(t, secondIP)
	s.awaitMetric(t, -1, "upstream_state", first.Addr.String())
	write("127.0.0.53")
	expectStranded()
	contains(t, "the log", s.Log(), "no usable upstream", "an upstream is usable again")
}

func wrongQuestion(query *dns.Msg, tcp bool) *dns.Msg {
	query.Question[0].Name = "other.example.com."
	return knows("192.0.2.66")(query, tcp)
}

func TestAnUpstreamThatBreaks(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct {
		behaviour harness.Behaviour
		state     string
	}{
		"silent":         {harness.Silent, "silent"},
		"closed":         {nil, "silent"},
		"SERVFAIL":       {harness.Fails(dns.RcodeServerFailure), "failing"},
		"REFUSED":        {harness.Fails(dns.RcodeRefused), "failing"},
		"wrong question": {wrongQuestion, "silent"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			first, second, fallback := resolver(t, knows(firstIP)), resolver(t, knows(secondIP)), resolver(t, knows(fallbackIP))
			s := serve(t, corefile{nodebridge: fmt.Sprintf("fallback %s; upstream %s %s", fallback.Addr, first.Addr, second.Addr)})
			breaks := func(r *harness.Resolver) {
				if fault.behaviour == nil {
					r.Close()
				} else {
					r.Set(fault.behaviour)
				}
			}
			s.pod.expectFresh(t, 5, firstIP)
			s.pod.expect(t, answers{"nosuch.example.org": "NXDOMAIN"})
			if len(second.Seen("example.org.")) > 0 {
				t.Error("NXDOMAIN was not final")
			}

			breaks(first)
			s.pod.expectFresh(t, 5, secondIP)
			s.awaitState(t, first, fault.state)
			if name := fresh(); s.pod.Ask(name) != secondIP || fault.state == "silent" && len(first.Seen(name+".")) > 0 {
				t.Error("a later query did not skip the silent upstream")
			}
			expectUnasked(t, fallback)
			s.awaitMetric(t, 0, "fallback_in_use")

			breaks(second)
			s.node.TCP = true
			s.node.expectFresh(t, 2, fallbackIP)
			s.pod.expectFresh(t, 5, fallbackIP)
			s.awaitMetric(t, 1, "fallback_in_use")

			if first.Set(knows(firstIP)); fault.behaviour == nil {
				must(t, first.Listen())
			}
			s.awaitState(t, first, "healthy")
			s.pod.expectFresh(t, 5, firstIP)
			for _, state := range []string{fault.state, "healthy"} {
				if lines := strings.Count(s.Log(), fmt.Sprintf("upstream %s is %s: ", first.Addr, state)); lines != 1 {
					t.Errorf("the change to %s was logged %d times", state, lines)
				}
			}
			if s.Metric("coredns_nodebridge_failovers_total") < 1 || s.Metric("coredns_nodebridge_upstream_duration_seconds_count") < 20 {
				t.Errorf("the metrics missed it: %q", s.Metrics())
			}
		})
	}
}

func TestALiveUpstreamKeepsItsNames(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T, b harness.Behaviour, more ...*harness.Resolver) (*server, *harness.Resolver) {
		t.Parallel()
		private, fallback := resolver(t, b), resolver(t, knows(fallbackIP))
		options := []string{fmt.Sprintf("fallback %s; upstream %s", fallback.Addr, private.Addr)}
		for _, r := range more {
			options = append(options, r.Addr.String())
		}
		s := serve(t, corefile{nodebridge: strings.Join(options, " ")})
		t.Cleanup(func() {
			expectUnasked(t, fallback)
			if log := s.Log(); strings.Contains(log, "is silent") || strings.Contains(log, "is failing") {
				t.Error("a live upstream was marked down")
			}
		})
		return s, private
	}
	broken := knows(firstIP).Except("broken.example.com", harness.Fails(dns.RcodeServerFailure))

	t.Run("one broken domain", func(t *testing.T) {
		s, _ := start(t, broken)
		for i := range 20 {
			s.pod.expect(t, answers{fmt.Sprint(i, ".broken.example.com"): "SERVFAIL", fresh(): firstIP})
		}
	})
	t.Run("one broken domain, and a second upstream", func(t *testing.T) {
		s, _ := start(t, broken, resolver(t, knows(secondIP)))
		s.pod.expect(t, answers{"www.broken.example.com": secondIP, fresh(): firstIP})
	})
	t.Run("slow over one name", func(t *testing.T) {
		s, private := start(t, knows(firstIP).Except("slow.example.com", knows(firstIP).After(time.Second)).Except("never.example.com", harness.Silent),
			resolver(t, knows(secondIP)))
		s.pod.expect(t, answers{"slow.example.com": firstIP, "never.example.com": secondIP})
		for _, name := range []string{"slow.example.com.", "never.example.com."} {
			if sent := len(private.Seen(name)); sent != 2 {
				t.Errorf("%s was sent %d times, want twice", name, sent)
			}
		}
	})
	t.Run("silent over one name, with only a fallback left", func(t *testing.T) {
		s, _ := start(t, knows(firstIP).Except("never.example.com", harness.Silent))
		s.pod.expect(t, answers{"never.example.com": "SERVFAIL"})
	})
	t.Run("far away", func(t *testing.T) {
		s, _ := start(t, knows(firstIP).After(250*time.Millisecond))
		s.pod.expectFresh(t, 5, firstIP)
	})
	t.Run("loses one packet in ten", func(t *testing.T) {
		var mu sync.Mutex
		random := rand.New(rand.NewPCG(3, 3))
		s, _ := start(t, func(query *dns.Msg, tcp bool) *dns.Msg {
			mu.Lock()
			defer mu.Unlock()
			if random.IntN(10) == 0 {
				return nil
			}
			return knows(firstIP)(query, tcp)
		})
		s.pod.expectFresh(t, 150, firstIP)
	})
}

func TestWhenAllAreSilentAllAreTried(t *testing.T) {
	t.Parallel()
	first, second := resolver(t, harness.Silent), resolver(t, harness.Silent)
	ignoresProbes := resolver(t, harness.Behaviour(harness.Silent).Except("example.com", knows(fallbackIP)))
	s := serve(t, corefile{nodebridge: fmt.Sprintf("upstream %s %s; fallback %s", first.Addr, second.Addr, ignoresProbes.Addr)})
	s.awaitMetric(t, 0, "upstreams_usable")
	s.pod.expectFresh(t, 1, fallbackIP)
	if len(first.Seen("example.com.")) == 0 || len(second.Seen("example.com.")) == 0 {
		t.Error("a silent upstream was not tried")
	}
}

func TestTheWireIsAsWithForward(t *testing.T) {
	t.Parallel()
	up := resolver(t, knows(firstIP).Except("big.example.com", func(query *dns.Msg, tcp bool) *dns.Msg {
		reply, size := knows(firstIP)(query, tcp), dns.MinMsgSize
		reply.AuthenticatedData = true
		for i := range 60 {
			reply.Answer = append(reply.Answer, &dns.A{Hdr: *reply.Answer[0].Header(), A: net.IPv4(192, 0, 3, byte(i))})
		}
		if opt := query.IsEdns0(); opt != nil {
			size = int(opt.UDPSize())
			reply.SetEdns0(opt.UDPSize(), opt.Do())
		}
		if !tcp {
			reply.Truncate(size)
		}
		return reply
	}))
	ours, stock := serve(t, corefile{nodebridge: "upstream " + up.Addr.String()}), serve(t, corefile{stock: true, plugins: "forward . " + up.Addr.String()})
	for i := range 48 {
		query := new(dns.Msg).SetQuestion(fmt.Sprint("Q", i, ".big.example.com."), dns.TypeA)
		query.CheckingDisabled, query.AuthenticatedData = i&1 > 0, i&2 > 0
		if size := []uint16{0, 600, 4096}[i/16]; size > 0 {
			query.SetEdns0(size, i&4 > 0)
		}
		var got [2]string
		for j, c := range []client{ours.pod, stock.pod} {
			c.TCP = i&8 > 0
			reply, err := c.Exchange(query)
			must(t, err)
			sent := up.Seen(fmt.Sprint("q", i, ".big.example.com."))
			last := sent[len(sent)-1]
			got[j] = digest(reply, strings.NewReplacer()) + "\nsent over " + last.From.Network() + digest(last.Query, strings.NewReplacer())
		}
		if got[0] != got[1] {
			t.Errorf("query %d: got\n%s\nwant\n%s", i, got[0], got[1])
		}
	}
}

func TestIDsPortsAndReuse(t *testing.T) {
	t.Parallel()
	up := resolver(t, knows(firstIP))
	s := serve(t, corefile{nodebridge: "upstream " + up.Addr.String()})
	for i := range 400 {
		query := harness.Query(fresh())
		query.Id, s.pod.TCP = 7, i%2 == 0
		_, err := s.pod.Exchange(query)
		must(t, err)
	}
	ids, sockets := map[uint16]bool{}, map[string]map[string]bool{"udp": {}, "tcp": {}}
	for _, seen := range up.Seen("example.com.") {
		ids[seen.Query.Id], sockets[seen.From.Network()][seen.From.String()] = true, true
	}
	if udp, tcp := len(sockets["udp"]), len(sockets["tcp"]); len(ids) < 380 || udp < 3 || udp > 20 || tcp > 5 {
		t.Errorf("400 queries used %d IDs, %d UDP ports and %d TCP connections", len(ids), udp, tcp)
	}
	up.Close() // which closes the idle connection
	must(t, up.Listen())
	s.pod.TCP = true
	s.pod.expectFresh(t, 2, firstIP)
}

func TestTLS(t *testing.T) {
	certificate, key, err := cert.GenerateSelfSignedCertKey("dot.example", nil, nil)
	must(t, err)
	t.Setenv("SSL_CERT_FILE", writeFile(t, string(certificate)))
	pair, err := tls.X509KeyPair(certificate, key)
	must(t, err)
	up := resolver(t, knows(firstIP))
	listener, err := tls.Listen("tcp", up.Addr.Addr().String()+":853", &tls.Config{Certificates: []tls.Certificate{pair}})
	must(t, err)
	up.Serve(&dns.Server{Listener: listener})

	s := serve(t, corefile{nodebridge: fmt.Sprintf("upstream tls://%s%%wrong.example tls://%[1]s%%dot.example:853; fallback %s", up.Addr.Addr(), resolver(t, knows(fallbackIP)).Addr)})
	s.pod.expectFresh(t, 5, firstIP)
	contains(t, "the log", s.Log(), "not wrong.example")
	up.Set(harness.Silent)
	s.pod.expectFresh(t, 2, fallbackIP)
}

func TestStubDomainsCacheAndLimit(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	up := resolver(t, knows(firstIP).Except("held.example.com", func(query *dns.Msg, tcp bool) *dns.Msg {
		<-release
		return knows(firstIP)(query, tcp)
	}))
	s := serve(t, corefile{nodebridge: "max_concurrent 2; upstream " + up.Addr.String(), plugins: "forward stub.example.com " + resolver(t, knows(secondIP)).Addr.String()})
	for range 3 {
		s.pod.expect(t, answers{"www.stub.example.com": secondIP, "www.example.com": firstIP})
	}
	if sent := len(up.Seen("example.com.")); sent != 1 {
		t.Errorf("%d queries went out, want one and then the cache", sent)
	}

	var wg sync.WaitGroup
	for _, name := range []string{"a.held.example.com", "b.held.example.com"} {
		wg.Go(func() { s.pod.expect(t, answers{name: firstIP}) })
		eventually(t, name+" is in flight", true, func() bool { return len(up.Seen(name+".")) > 0 })
	}
	s.pod.expectFresh(t, 1, "REFUSED")
	close(release)
	wg.Wait()
	s.pod.expectFresh(t, 1, firstIP)
	s.awaitMetric(t, 1, "max_concurrent_rejects_total")
}
