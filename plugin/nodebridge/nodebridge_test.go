package nodebridge

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	fakev1 "k8s.io/client-go/kubernetes/typed/core/v1/fake"
	clienttesting "k8s.io/client-go/testing"

	"example.com/nodebridge/plugin/nodebridge/config"
	"example.com/nodebridge/plugin/nodebridge/index"
)

// newHandler serves 1,000 Services from a list. The integration tests have the watches.
func newHandler(t testing.TB) *handler {
	objects := []runtime.Object{&corev1.Node{Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "192.168.0.1"}}},
		ObjectMeta: metav1.ObjectMeta{Name: "node"}}}
	for i := range 1000 {
		objects = append(objects, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("web-", i), Namespace: "team-a"}, Spec: corev1.ServiceSpec{ClusterIP: "10.96.0.1"}})
	}
	tracker, fake := clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder()), new(clienttesting.Fake)
	fake.AddReactor("*", "*", clienttesting.ObjectReaction(tracker))
	for _, object := range objects {
		must(t, tracker.Add(object))
	}
	ix := index.New(&fakev1.FakeCoreV1{Fake: fake}, index.Filter{})
	must(t, ix.Load(t.Context()))
	configs, err := config.Load("Corefile", ". {\nnodebridge\nkubernetes cluster.local\n}")
	must(t, err)
	next := plugin.HandlerFunc(func(context.Context, dns.ResponseWriter, *dns.Msg) (int, error) { return dns.RcodeNotAuth, nil })
	return &handler{block: &block{Config: configs[0], cluster: &cluster{Index: ix, verdicts: newVerdicts()}}, next: next}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var hotPaths = []struct {
	name, from, question string
	rcode                int // NotAuth stands for the next plugin
	allocations          float64
}{
	{"pod", "10.244.0.9", "web-7.team-a.svc.cluster.local.", dns.RcodeNotAuth, 0},
	{"pod with capitals", "10.244.0.9", "WWW.Example.COM.", dns.RcodeNotAuth, 0},
	{"pod under the suffix", "10.244.0.9", "web-7.nodebridge.cluster.local.", dns.RcodeNotAuth, 0},
	{"node", "192.168.0.1", "web-7.", dns.RcodeSuccess, 1},
	{"node under the suffix", "192.168.0.1", "web-7.team-a.nodebridge.cluster.local.", dns.RcodeSuccess, 2},
	{"node with capitals", "192.168.0.1", "Web-7.Team-A.", dns.RcodeSuccess, 3},
}

func asker(t testing.TB, h *handler, from, question string, want int) func() {
	w := &detachedWriter{remote: net.UDPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(from), 1053))}
	r, ctx := new(dns.Msg).SetQuestion(question, dns.TypeA), t.Context()
	return func() {
		if rcode, err := h.ServeDNS(ctx, w, r); rcode != want || err != nil || want == dns.RcodeSuccess && len(w.msg.Answer) != 1 {
			t.Fatalf("got %d, %v, %v", rcode, err, w.msg)
		}
	}
}

func TestAllocations(t *testing.T) {
	h := newHandler(t)
	for _, path := range hotPaths {
		if got := testing.AllocsPerRun(100, asker(t, h, path.from, path.question, path.rcode)); got > path.allocations {
			t.Errorf("%s: %v allocations, want %v", path.name, got, path.allocations)
		}
	}
}

func BenchmarkServeDNS(b *testing.B) {
	h := newHandler(b)
	for _, path := range hotPaths {
		b.Run(path.name, func(b *testing.B) {
			ask := asker(b, h, path.from, path.question, path.rcode)
			b.ReportAllocs()
			for b.Loop() {
				ask()
			}
		})
	}
}

func TestAWrongPlaceInTheChainIsRefused(t *testing.T) {
	stock := dnsserver.Directives
	defer func() { must(t, dnsserver.SetDirectives(stock)) }()
	must(t, checkOrder(InsertDirective(append(slices.Clone(stock), pluginName))))
	for want, directives := range map[string][]string{
		"Corefile:2: nodebridge is compiled in after cache": append(slices.Clone(stock), pluginName), // as COREDNS_PLUGINS does
		"Corefile:2: nodebridge is compiled in before acl":  append([]string{pluginName}, stock...),
	} {
		must(t, dnsserver.SetDirectives(directives))
		_, err := caddy.Start(caddy.CaddyfileInput{Filepath: "Corefile", ServerTypeName: "dns", Contents: []byte(".:0 {\nnodebridge\n}")})
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "just above cache:cache") {
			t.Errorf("got %v, want %q with the fix", err, want)
		}
	}
}

// The ready plugin latches, and asks while we are still starting.
func TestNotReadyBeforeTheStart(t *testing.T) {
	if h := (&handler{block: new(block)}); h.Ready() {
		t.Error("ready before the index exists")
	}
}

func TestVerdicts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v, asked := newVerdicts(), 0
		step := func(after time.Duration, outside lookup, want verdict, wantAsked int) {
			t.Helper()
			time.Sleep(after)
			m := v.recall(outsideName{short: "docker.io"}, time.Now())
			if _, due := m.check(time.Now()); due {
				asked++
				go v.refresh(m, outside)
			}
			if got := m.await(t.Context(), time.Now().Add(time.Second)); got != want || asked != wantAsked {
				t.Errorf("got verdict %d after %d lookups, want %d after %d", got, asked, want, wantAsked)
			}
		}
		says := func(v verdict) lookup { return func(context.Context) (verdict, time.Duration) { return v, time.Hour } }
		step(0, func(context.Context) (verdict, time.Duration) { panic("in another plugin") }, undecided, 1)
		step(undecidedAge, says(existsOutside), existsOutside, 2)
		step(maxVerdictAge-time.Second, says(absentOutside), existsOutside, 2)
		step(time.Second, says(undecided), existsOutside, 3)
		step(maxVerdictAge, says(absentOutside), absentOutside, 4)

		for i := range 9999 {
			v.recall(outsideName{short: fmt.Sprint(i)}, time.Now())
		}
		step(maxVerdictAge, says(existsOutside), existsOutside, 5)
		step(99*time.Second, says(absentOutside), existsOutside, 5)
		step(time.Second, says(absentOutside), absentOutside, 6)
	})
}

func TestAFloodOfNamesIsBounded(t *testing.T) {
	v, limit, now := newVerdicts(), logLimit{seed: clashLog.seed}, time.Now()
	var lines atomic.Int64
	var wg sync.WaitGroup
	for worker := range 4 {
		wg.Go(func() {
			for i := range maxVerdicts / 3 {
				name := fmt.Sprint(worker, "-", i)
				v.recall(outsideName{short: name}, now)
				if limit.due(name, now) {
					lines.Add(1)
				}
			}
		})
	}
	wg.Wait()
	if v.len() != maxVerdicts || lines.Load() != int64(len(limit.slots)) || !limit.due("x", now.Add(time.Minute)) {
		t.Errorf("got %d verdicts and %d log lines", v.len(), lines.Load())
	}
}

func TestAnErrorTextFitsTheClientsBuffer(t *testing.T) {
	r := new(dns.Msg).SetQuestion(strings.Repeat("a.", 126), dns.TypeA).SetEdns0(512, false)
	m := withError(r, newHandler(t).negative(r, dns.RcodeNameError), dns.ExtendedErrorCodeOther, strings.Repeat("x", 600))
	if wire, err := m.Pack(); err != nil || len(wire) != 512 {
		t.Errorf("got %d bytes, %v", len(wire), err)
	}
}
