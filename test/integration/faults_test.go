package integration

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"example.com/nodebridge/test/controlplane"
	"example.com/nodebridge/test/harness"
	"example.com/nodebridge/test/scenario"
)

// steady is one name of each kind that we serve.
var steady = answers{
	"glusterfs-server": "10.96.1.1", "redis.team-b" + suffix: "10.96.2.2", "redis": "NXDOMAIN", "db-0.storage": "10.244.2.16",
	"gluster": "10.244.1.11, 10.244.2.10", "quorum-0.quorum.default" + svc: "10.244.2.15",
	"_driver._tcp.rethink-service SRV": "0 100 28015 rethink-service.default.svc.cluster.local.",
}

// underLoad keeps asking while fault runs, with no retry. Every answer must be right, and nothing may leak.
func (s *server) underLoad(t *testing.T, want answers, fault func()) {
	t.Helper()
	s.node.expect(t, want)
	var before [2]float64
	resources := []string{"go_goroutines", "process_open_fds"}
	for i, name := range resources {
		before[i] = s.Metric(name)
	}

	var stop atomic.Bool
	var asked, wrong atomic.Int64
	var wg sync.WaitGroup
	questions := slices.Sorted(maps.Keys(want))
	for range 2 {
		wg.Go(func() {
			for ; !stop.Load(); time.Sleep(time.Millisecond) {
				q := questions[asked.Add(1)%int64(len(questions))]
				if got := s.node.Ask(q); got != want[q] && wrong.Add(1) <= 3 {
					t.Errorf("%s: got %s, want %s", q, got, want[q])
				}
			}
		})
	}
	func() {
		defer wg.Wait()
		defer stop.Store(true)
		fault()
	}()
	if t.Logf("%d answers, %d wrong or failed", asked.Load(), wrong.Load()); asked.Load() < int64(len(questions)) {
		t.Error("there was no load")
	}
	for i, name := range resources {
		const slack = 12 // idle connections, and probes in flight
		eventually(t, "the excess of "+name, 0, func() float64 { return max(s.Metric(name)-before[i]-slack, 0) })
	}
}

func TestTheAPIServerGoesAway(t *testing.T) {
	t.Parallel()
	c := ownCluster(t)
	doomed := []controlplane.Object{scenario.Service("default", "doomed", "10.96.30.1"), scenario.Member("default", "doomed", 0, "", "10.244.1.99"), scenario.Node("doomed-node", "192.168.77.30")}
	must(t, c.Store(t.Context(), doomed...))
	file := corefile{cluster: c, nodebridge: site(t), kubernetes: "startup_timeout 1s"}
	s := serve(t, file)
	s.from("192.168.77.30").await(t, "doomed", "10.96.30.1")
	s.node.await(t, "doomed-0", "10.244.1.99")

	s.underLoad(t, steady, func() {
		c.KillAPI()
		s.awaitMetric(t, 0, "watch_up")
		for _, ttl := range []string{"ttl 6", "ttl 7"} {
			file.nodebridge = site(t) + ttl
			if !s.reload(t, file) {
				t.Fatal("the reload failed")
			}
		}
		// The API server starts with no history, so our watches have expired, and never see these deletions.
		must(t, c.Erase(t.Context(), doomed...))
		s.node.expect(t, answers{"doomed": "10.96.30.1"})
		must(t, c.StartAPI(t.Context()))
		s.node.await(t, "doomed", "NXDOMAIN")
		s.node.await(t, "_why.doomed-0 TXT", "doomed-0 is held for member default/doomed-0, which was deleted and may come back")
		s.from("192.168.77.30").await(t, "glusterfs-server", "NXDOMAIN")
		s.awaitMetric(t, 3, "watch_up")
		pod := scenario.Member("default", "reborn", 0, "", "10.244.1.98")
		c.service(t, scenario.Service("default", "reborn", "None"), pod)
		s.node.await(t, "reborn", "10.244.1.98") // so the new kubernetes plugin has taken over
	})
	if s.Metric("coredns_nodebridge_watch_errors_total") < 3 || strings.Count(s.Log(), "cannot watch services") != 1 {
		t.Error("the outage was not counted, or not logged just once")
	}
}

func TestBeforeTheFirstSync(t *testing.T) {
	t.Parallel()
	s := newServer(t).launch(t, corefile{cluster: shared, user: controlplane.Nobody, nodebridge: "nodes " + nodeIP + ";" + site(t), kubernetes: "startup_timeout 100ms"})
	for _, name := range []string{"glusterfs-server", "redis.team-a.svc", "redis.team-a" + suffix} {
		reply := s.node.reply(t, name)
		contains(t, name, harness.Summary(reply)+" "+harness.ExtendedError(reply), "SERVFAIL Not Ready")
	}
	s.node.expect(t, answers{"www.example.com": outsideIP, "redis.team-a": "NXDOMAIN", "localhost": "NXDOMAIN"})
	s.pod.expect(t, answers{"glusterfs-server": "NXDOMAIN"})
	s.awaitMetric(t, 0, "index_synced")
	if s.Ready() {
		t.Error("ready before the first sync")
	}
	contains(t, "the log", s.Log(), `not ready: "kubernetes,nodebridge"`)
	eventually(t, "our part of readiness has met its deadline", true, func() bool {
		time.Sleep(time.Second)
		return !s.Ready() && strings.Contains(s.Log(), `not ready: "kubernetes"`)
	})
	must(t, shared.Grant(t.Context(), controlplane.Nobody, "coredns"))
	t.Cleanup(func() { must(t, shared.Revoke(context.Background(), controlplane.Nobody, "coredns")) })
	s.node.await(t, "glusterfs-server", "10.96.1.1")
}

func TestTheRightToListNodesComesAndGoes(t *testing.T) {
	t.Parallel()
	c := ownCluster(t, "--feature-gates=WatchList=false") // so lists come in pages, as from an older server
	var many []controlplane.Object
	for i := range 600 {
		many = append(many, scenario.Node(fmt.Sprint("many-", i), fmt.Sprintf("192.169.%d.%d", i/200, 1+i%200)))
	}
	must(t, c.Store(t.Context(), many...))
	s := serve(t, corefile{cluster: c, user: controlplane.Stock, nodebridge: "nodes " + nodeIP + ";" + site(t)})
	gateway := s.from("10.244.1.1")
	s.underLoad(t, steady, func() {
		gateway.expect(t, answers{"db-0": "NXDOMAIN"})
		must(t, c.Grant(t.Context(), controlplane.Stock, "list-nodes"))
		gateway.await(t, "db-0", "10.244.2.16")
		s.awaitMetric(t, 602, "index_objects", "nodes")

		must(t, c.Revoke(t.Context(), controlplane.Stock, "list-nodes"))
		c.KillAPI() // a running watch keeps its right
		must(t, c.StartAPI(t.Context()))
		time.Sleep(10 * time.Second)
		gateway.await(t, "db-0", "NXDOMAIN")
	})
	if lines := strings.Count(s.Log(), "may not list Nodes"); lines != 2 {
		t.Errorf("the missing right was logged %d times, want once each time", lines)
	}
}

func TestAHundredReloads(t *testing.T) {
	t.Parallel()
	silent, upstreams := resolver(t, harness.Silent), []string{site(t), site(t)}
	base := corefile{cluster: shared, nodebridge: "upstream " + silent.Addr.String() + ";" + upstreams[0]}
	s := serve(t, base)

	want := maps.Clone(steady)
	want["www.example.com"] = outsideIP
	s.underLoad(t, want, func() {
		for i := range 3 {
			c := base
			c.nodebridge += fmt.Sprint("ttl ", i)
			s.reload(t, c)
		}
		if lines := strings.Count(s.Log(), "forwarding: "); lines != 1 {
			t.Errorf("the upstreams were examined afresh %d times", lines-1)
		}
		for i := range 100 {
			c, valid := corefile{cluster: shared, nodebridge: upstreams[i%2]}, true
			switch i % 10 {
			case 3:
				c.nodebridge, valid = c.nodebridge+"ttl never", false
			case 5: // a new index
				c.kubernetes = fmt.Sprint("labels !nosuch", i)
			case 7: // fails in another plugin's set-up, after ours
				c.plugins, valid = "loop extra", false
			}
			if took := s.reload(t, c); took != valid {
				t.Fatalf("reload %d: taken %t, want %t", i, took, valid)
			}
		}
	})
}

func TestAReloadThatFailsAfterOurStart(t *testing.T) {
	t.Parallel()
	s, abandoned := serve(t, corefile{cluster: shared, nodebridge: site(t)}), resolver(t, harness.Fails(dns.RcodeRefused))
	if s.reload(t, corefile{cluster: shared, nodebridge: "upstream " + abandoned.Addr.String(), kubernetes: "labels nosuch", blocks: "x:{port} {\nbind 203.0.113.1\n}"}) {
		t.Fatal("it bound an address that it does not have")
	}
	s.node.expect(t, steady)
	s.pod.expectFresh(t, 1, outsideIP)
	s.awaitMetric(t, -1, "upstream_state", abandoned.Addr.String())
	time.Sleep(time.Second)
	probes := len(abandoned.Seen(""))
	if time.Sleep(2500 * time.Millisecond); probes == 0 || len(abandoned.Seen("")) != probes {
		t.Errorf("the abandoned forwarder sent %d probes, and then %d more", probes, len(abandoned.Seen(""))-probes)
	}
}

func TestLameDuck(t *testing.T) {
	t.Parallel()
	shared.namespaces(t, "duck")
	s := serve(t, corefile{cluster: shared, nodebridge: site(t), plugins: "health {health} {;lameduck 5s;}"})
	s.Signal(syscall.SIGTERM)
	s.awaitLog(t, "lameduck")
	shared.service(t, scenario.Service("duck", "duckling", "10.96.31.1"))
	s.node.await(t, "duckling", "10.96.31.1") // the index is still live
	for range 50 {
		s.node.expect(t, steady)
		s.pod.expectFresh(t, 1, outsideIP)
	}
	eventually(t, "it has exited", true, s.Exited)
}

func TestBesideOtherPlugins(t *testing.T) {
	t.Parallel()
	search := writeFile(t, "search team-a.svc.cluster.local svc.cluster.local cluster.local\n")
	second := corefile{cluster: shared, nodebridge: "prefer team-b;" + site(t), plugins: "multisocket 4; view other {;expr client_ip() == '192.168.77.12';}"}.String()
	second = strings.Replace(second, "loop\n", "", 1)
	s := newServer(t)
	first := corefile{cluster: shared, nodebridge: site(t), before: second,
		plugins: "multisocket 4; log; autopath " + search + "; rewrite name exact files. glusterfs-server.; acl {;block net 10.244.2.1;}",
		blocks:  "stub.example:{port} {\nforward . " + resolver(t, harness.Answers(secondIP, ".")).Addr.String() + "\n}\n"}
	s.launch(t, first)
	eventually(t, "ready", true, s.Ready)
	s.underLoad(t, steady, func() {
		for range 3 {
			s.node.expect(t, answers{"files": "10.96.1.1", "www.stub.example": secondIP})
			s.from("192.168.77.12").expect(t, answers{"redis": "10.96.2.2"})
			s.from("10.244.2.1").expect(t, answers{"glusterfs-server": "REFUSED"})
			s.pod.expect(t, answers{"www.example.com.team-a" + svc: outsideIP + ", www.example.com.", "glusterfs-server.team-a" + svc: "NXDOMAIN"})
			s.reload(t, first)
		}
	})
	contains(t, "the query log", s.Log(), `"A IN glusterfs-server. udp`)
	s.awaitMetric(t, 2, "index_synced")
}

func TestChurn(t *testing.T) {
	t.Parallel()
	const members = 1000
	shared.namespaces(t, "roll-a", "roll-b")
	member := func(i, version int) *corev1.Pod {
		return scenario.Member("roll-a", "roll", i, "roll", fmt.Sprintf("10.%d.%d.%d", 200+version, i/250, 1+i%250))
	}
	all := []controlplane.Object{scenario.Service("roll-a", "roll", "10.96.32.1"), scenario.Member("roll-b", "roll", 7, "other", "10.199.0.1")}
	for i := range members {
		all = append(all, member(i, 0))
	}
	must(t, shared.Store(t.Context(), all...))
	s := serve(t, corefile{cluster: shared, nodebridge: site(t)})

	want := maps.Clone(steady)
	want["roll-7"], want["roll-7.roll-b"] = "NXDOMAIN", "10.199.0.1" // never handed to the other team
	s.underLoad(t, want, func() {
		for i := members - 1; i >= 0; i-- {
			old, next := member(i, 0), member(i, 1)
			shared.deletePod(t, "roll-a", old.Name)
			shared.run(t, next)
			if got := s.node.Ask(old.Name + ".roll"); !slices.Contains([]string{old.Status.PodIP, "NXDOMAIN", next.Status.PodIP}, got) {
				t.Errorf("%s: got %s", old.Name, got)
			}
		}
		s.node.await(t, "roll-0.roll", member(0, 1).Status.PodIP)
		for i := range members {
			s.node.expect(t, answers{fmt.Sprintf("roll-%d.roll", i): member(i, 1).Status.PodIP})
		}

		// The whole namespace goes, as its controller would have it.
		must(t, shared.Client.CoreV1().Namespaces().Delete(t.Context(), "roll-a", atOnce))
		must(t, shared.Client.CoreV1().Pods("roll-a").DeleteCollection(t.Context(), atOnce, metav1.ListOptions{}))
		shared.deleteService(t, "roll-a", "roll")
		s.node.await(t, "roll", "NXDOMAIN")
		for i := range members {
			s.node.await(t, fmt.Sprintf("roll-%d.roll", i), "NXDOMAIN")
		}
	})
}

func TestHostileQueries(t *testing.T) {
	t.Parallel()
	up := resolver(t, harness.Answers(outsideIP, "example.com").Except("bind", harness.Fails(dns.RcodeNotImplemented)))
	s := serve(t, corefile{cluster: shared, nodebridge: "upstream " + writeFile(t, "search site.example\nnameserver "+up.Addr.Addr().String())})
	s.underLoad(t, steady, func() {
		longest := func(prefix, end string) string {
			name := prefix + strings.Repeat(strings.Repeat("a", 59)+".", 5)
			return name[:253-len(end)-1] + "b" + end
		}
		for _, name := range []string{longest("", suffix), longest("", ".svc"), longest("_node.", ""), strings.Repeat("a.", 127), ".",
			`db-0\.storage`, `db-0\000`, `db-0\.nodebridge.cluster.local`, `\255\254.svc`, "*", "*" + suffix, "_why", "_node" + suffix, "_a._b"} {
			if name != "." {
				s.node.expect(t, answers{name: "NXDOMAIN"})
			}
			s.node.reply(t, name+" TXT")
		}
		for _, name := range []string{longest("_why.", suffix), "_why." + strings.Repeat(`\255`, 63) + "." + strings.Repeat(`\\`, 63)} {
			tcp := s.node
			tcp.TCP = true
			contains(t, name, tcp.Ask(name+" TXT"), "names no Service")
		}
		chaos := harness.Query("glusterfs-server")
		chaos.Question[0].Qclass = dns.ClassCHAOS
		notify := harness.Query("glusterfs-server")
		notify.Opcode = dns.OpcodeNotify
		for _, query := range []*dns.Msg{chaos, notify} {
			if reply, err := s.node.Exchange(query); err != nil || reply.Rcode != dns.RcodeNameError || reply.Authoritative {
				t.Errorf("%v did not go down the chain: %v, %v", query.Question, reply, err)
			}
		}

		conn, err := net.DialUDP("udp", &net.UDPAddr{IP: net.ParseIP(nodeIP)}, net.UDPAddrFromAddrPort(s.Addr))
		must(t, err)
		defer conn.Close()
		random := rand.New(rand.NewPCG(6, 6))
		for i := range 5000 {
			wire, err := harness.Query([]string{"redis", "_why.db-0.storage TXT", "gluster" + suffix, "_caller" + suffix + " TXT"}[i%4]).Pack()
			must(t, err)
			for range 1 + random.IntN(3) {
				wire[random.IntN(len(wire))] = byte(random.Uint32())
			}
			_, err = conn.Write(wire[:len(wire)-random.IntN(2)*random.IntN(len(wire))])
			must(t, err)
			if i%20 == 0 {
				s.node.Ask("db-0") // which keeps the socket's buffer from overflowing
			}
		}

		series := func() int {
			return len(slices.DeleteFunc(s.Metrics(), func(line string) bool { return !strings.HasPrefix(line, "coredns_nodebridge") }))
		}
		before, logged, verdicts := series(), len(s.Log()), s.Metric("coredns_nodebridge_outside_verdicts")
		for i := range 8000 {
			s.node.expect(t, answers{fmt.Sprint("flood-", i, []string{"", ".storage", suffix, ".svc"}[i%4]): "NXDOMAIN"})
		}
		if grown := s.Metric("coredns_nodebridge_outside_verdicts") - verdicts; series() > before+2 || len(s.Log()) > logged+2000 || grown > 0 {
			t.Errorf("a flood added %d series, %d bytes of log and %v verdicts", series()-before, len(s.Log())-logged, grown)
		}
	})
}
