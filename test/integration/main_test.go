// Package integration tests the built programs against a real kube-apiserver, over real sockets,
// in a network namespace that nothing can leave.
package integration

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"example.com/nodebridge/test/controlplane"
	"example.com/nodebridge/test/harness"
	"example.com/nodebridge/test/scenario"
)

const (
	nodeIP = "192.168.77.11"
	podIP  = "10.244.1.50"
	suffix = ".nodebridge.cluster.local"
	svc    = ".svc.cluster.local"
	// patience bounds every wait. It is long because tests share two cores, and is no measure of speed.
	patience = 30 * time.Second
)

// shared has the scenario. Tests add to it only under names of their own.
var shared cluster

func TestMain(m *testing.M) {
	if err := harness.Seal(); err != nil {
		log.Fatal(err)
	}
	_ = flag.Set("test.parallel", "4") // they mostly wait; the command line still overrides this
	cp, err := controlplane.Start(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	defer cp.Stop()
	if err := scenario.Load(context.Background(), cp.Client); err != nil {
		log.Panic(err)
	}
	shared = cluster{cp}
	m.Run()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually waits until get gives want.
func eventually[T comparable](t testing.TB, what string, want T, get func() T) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		got := get()
		if got == want {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("%s: got %v, want %v", what, got, want)
		}
	}
}

func contains(t testing.TB, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q:\n%s", what, part, text)
		}
	}
}

// cluster is a control plane, with short ways to fill it.
type cluster struct{ *controlplane.ControlPlane }

// ownCluster is for a test that breaks its control plane.
func ownCluster(t *testing.T, flags ...string) cluster {
	cp, err := controlplane.Start(t.Context(), flags...)
	must(t, err)
	t.Cleanup(cp.Stop)
	must(t, scenario.Load(t.Context(), cp.Client))
	return cluster{cp}
}

var (
	create = metav1.CreateOptions{}
	atOnce = metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}
)

func (c cluster) namespaces(t testing.TB, names ...string) {
	t.Helper()
	for _, name := range names {
		_, err := c.Client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, create)
		must(t, err)
	}
}

// service creates a Service, with an EndpointSlice for those of pods that it selects.
func (c cluster) service(t testing.TB, s *corev1.Service, pods ...*corev1.Pod) {
	t.Helper()
	s, err := c.Client.CoreV1().Services(s.Namespace).Create(t.Context(), s, create)
	must(t, err)
	if len(pods) > 0 {
		_, err = c.Client.DiscoveryV1().EndpointSlices(s.Namespace).Create(t.Context(), scenario.Endpoints(s, pods), create)
		must(t, err)
	}
}

func (c cluster) externalName(t testing.TB, namespace, name, target string) {
	t.Helper()
	s := scenario.Service(namespace, name, "")
	s.Spec = corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: target}
	c.service(t, s)
}

func (c cluster) run(t testing.TB, pods ...*corev1.Pod) {
	t.Helper()
	for _, pod := range pods {
		must(t, scenario.Run(t.Context(), c.Client, pod))
	}
}

func (c cluster) node(t testing.TB, node *corev1.Node) {
	t.Helper()
	_, err := c.Client.CoreV1().Nodes().Create(t.Context(), node, create)
	must(t, err)
}

func (c cluster) deletePod(t testing.TB, namespace, name string) {
	t.Helper()
	must(t, c.Client.CoreV1().Pods(namespace).Delete(t.Context(), name, atOnce))
}

func (c cluster) deleteService(t testing.TB, namespace, name string) {
	t.Helper()
	must(t, c.Client.CoreV1().Services(namespace).Delete(t.Context(), name, atOnce))
}

// corefile is kubeadm's Corefile, but with plain `cache 30`, which is the harder case.
type corefile struct {
	cluster    cluster // none if zero
	user       string  // controlplane.Nodebridge if empty
	nodebridge string  // options, separated by semicolons
	kubernetes string
	plugins    string // more lines for the block
	before     string // blocks before it
	blocks     string // blocks after it
	stock      bool
}

func (c corefile) String() string {
	lines := func(options string) string { return strings.ReplaceAll(options, ";", "\n") }
	text := c.before + ".:{port} {\n"
	if !c.stock {
		text += "nodebridge {\n" + lines(c.nodebridge) + "\n}\n"
	}
	if c.cluster.ControlPlane != nil {
		text += fmt.Sprintf("kubernetes cluster.local in-addr.arpa ip6.arpa {\nkubeconfig %s\npods insecure\nfallthrough in-addr.arpa ip6.arpa\n%s\n}\n",
			c.cluster.Kubeconfig(cmp.Or(c.user, controlplane.Nodebridge)), lines(c.kubernetes))
	}
	return text + "errors\nready {ready}\nprometheus {metrics}\ncache 30\nloop\nloadbalance\n" + lines(c.plugins) + "\n}\n" + c.blocks
}

// server is a running CoreDNS, with a client for each kind of caller.
type server struct {
	*harness.CoreDNS
	node, pod client
}

func newServer(t testing.TB) *server {
	s := &server{CoreDNS: harness.NewCoreDNS(t.TempDir())}
	s.node, s.pod = s.from(nodeIP), s.from(podIP)
	return s
}

// launch starts the server, and fails the test if it ever panics or exits.
func (s *server) launch(t testing.TB, c corefile) *server {
	t.Helper()
	program := harness.Ours
	if c.stock {
		program = harness.Stock
	}
	must(t, s.Start(t.Context(), c.String(), program))
	t.Cleanup(func() {
		if s.Exited() && s.ExitCode() != 0 || strings.Contains(strings.ToLower(s.Log()), "panic") {
			t.Error("CoreDNS exited or panicked")
		}
		s.Kill()
		if log := s.Log(); t.Failed() {
			t.Logf("log of %s:\n%s", s.Addr, log[max(len(log)-5000, 0):])
		}
	})
	return s
}

// serve starts a server, and waits until it is ready.
func serve(t testing.TB, c corefile) *server {
	t.Helper()
	s := newServer(t).launch(t, c)
	eventually(t, "ready", true, s.Ready)
	return s
}

func (s *server) from(ip string) client {
	c := client{harness.Client{From: ip, Server: s.Addr}}
	if netip.MustParseAddr(ip).Is6() {
		c.Server = netip.AddrPortFrom(netip.IPv6Loopback(), s.Addr.Port())
	}
	return c
}

func (s *server) reload(t testing.TB, c corefile) (took bool) {
	t.Helper()
	took, err := s.Reload(t.Context(), c.String())
	must(t, err)
	return took
}

func (s *server) awaitMetric(t testing.TB, want float64, name string, labels ...string) {
	t.Helper()
	eventually(t, fmt.Sprint(name, labels), want, func() float64 { return s.Metric("coredns_nodebridge_"+name, labels...) })
}

func (s *server) awaitLog(t testing.TB, text string) {
	t.Helper()
	eventually(t, "the log has "+text, true, func() bool { return strings.Contains(s.Log(), text) })
}

type client struct{ harness.Client }

// answers maps questions to the summaries of their replies.
type answers map[string]string

func (c client) expect(t testing.TB, want answers) {
	t.Helper()
	for question, answer := range want {
		if got := c.Ask(question); got != answer {
			t.Errorf("%s asks %s: got %s, want %s", c.From, question, got, answer)
		}
	}
}

func (c client) await(t testing.TB, question, want string) {
	t.Helper()
	eventually(t, c.From+" asks "+question, want, func() string { return c.Ask(question) })
}

func (c client) reply(t testing.TB, question string) *dns.Msg {
	t.Helper()
	reply, err := c.Exchange(harness.Query(question))
	must(t, err)
	return reply
}

// underSuffix puts a question's name under the suffix.
func underSuffix(question string) string {
	name, qtype, _ := strings.Cut(question, " ")
	return strings.TrimSpace(name + suffix + " " + qtype)
}

// expectBoth asks each question as it stands, and under the suffix.
func (c client) expectBoth(t testing.TB, want answers) {
	t.Helper()
	for question, answer := range want {
		c.expect(t, answers{question: answer, underSuffix(question): answer})
	}
}

var resolvers atomic.Uint32

// resolver starts an upstream on port 53 of an address of its own, so that a resolv.conf can name it.
func resolver(t testing.TB, b harness.Behaviour) *harness.Resolver {
	n := resolvers.Add(1)
	r := &harness.Resolver{Addr: netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 53, byte(n / 250), byte(1 + n%250)}), 53)}
	r.Set(b)
	must(t, r.Listen())
	t.Cleanup(r.Close)
	return r
}

const outsideIP = "192.0.2.80"

// site starts an upstream that knows example.com, and gives the option that uses it.
func site(t testing.TB) string {
	return "upstream " + resolver(t, harness.Answers(outsideIP, "example.com")).Addr.String() + ";"
}

func writeFile(t testing.TB, text string) string {
	path := filepath.Join(t.TempDir(), "resolv.conf")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}
