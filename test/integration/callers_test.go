package integration

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"

	"example.com/nodebridge/test/controlplane"
	"example.com/nodebridge/test/harness"
	"example.com/nodebridge/test/scenario"
)

func (s *server) expectNodes(t *testing.T, want map[string]bool) {
	t.Helper()
	for ip, isNode := range want {
		s.from(ip).expectBoth(t, answers{"glusterfs-server": map[bool]string{true: "10.96.1.1", false: "NXDOMAIN"}[isNode]})
		contains(t, "_caller", s.from(ip).Ask("_caller"+suffix+" TXT"), fmt.Sprintf("address=%s node=%t reason=", ip, isNode))
	}
}

func TestWhoIsANode(t *testing.T) {
	t.Parallel()
	calico := scenario.Node("calico", "192.168.78.1", "10.245.1.0/24")
	calico.Annotations = map[string]string{"projectcalico.org/IPv4Address": "192.168.79.1/24", "projectcalico.org/IPv4IPIPTunnelAddr": "10.245.1.64"}
	calico.Status.Addresses = append(calico.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeExternalIP, Address: "192.0.2.200"})
	cilium := scenario.Node("cilium", "192.168.78.2")
	cilium.Annotations = map[string]string{"network.cilium.io/ipv4-cilium-host": "10.245.2.77"}
	shared.node(t, calico)
	shared.node(t, cilium)

	c := corefile{cluster: shared, nodebridge: site(t)}
	s := serve(t, c)
	s.expectNodes(t, map[string]bool{
		nodeIP: true, "10.244.1.0": true, "10.244.1.1": true, "10.244.1.2": false, "192.168.77.99": false, "127.0.0.1": false,
		"192.168.78.1": true, "192.0.2.200": true, "192.168.79.1": true, "10.245.1.64": true, "10.245.1.0": false, "10.245.1.1": false,
		"10.245.2.77": true,
	})
	contains(t, "_caller", s.from("10.244.1.1").Ask("_caller"+suffix+" TXT"), "pod network gateway of Node node1")

	must(t, shared.Client.CoreV1().Nodes().Delete(t.Context(), "cilium", atOnce))
	s.from("10.245.2.77").await(t, "glusterfs-server", "NXDOMAIN")

	c.nodebridge += "nodes 192.168.77.11; nodes 192.168.80.0/24"
	s.reload(t, c)
	s.expectNodes(t, map[string]bool{nodeIP: true, "10.244.1.1": true, "192.168.80.7": true, "192.168.77.12": false, "10.244.2.1": false})
	contains(t, "_caller", s.from("10.244.2.1").Ask("_caller"+suffix+" TXT"), "Node node2 has it, but has no address in nodes")
}

func TestStockRole(t *testing.T) {
	t.Parallel()
	s := serve(t, corefile{cluster: shared, user: controlplane.Stock, nodebridge: "nodes 192.168.77.0/24;" + site(t)})
	s.expectNodes(t, map[string]bool{nodeIP: true, "10.244.1.1": false})
	s.node.expect(t, answers{"_node.db-0": "192.168.77.12", "_node.db-0 TXT": "node2"})
	contains(t, "_caller", s.pod.Ask("_caller"+suffix+" TXT"), "may not list Nodes")
	contains(t, "the log", s.Log(), "may not list Nodes", "kubectl create clusterrole")
	s.awaitMetric(t, 0, "watch_errors_total")
}

func TestMembersForPods(t *testing.T) {
	t.Parallel()
	s := serve(t, corefile{cluster: shared, nodebridge: "members_for_pods;" + site(t)})
	s.pod.expect(t, answers{
		"quorum-0.quorum.default" + svc: "10.244.2.15", "orphan-0.missing.default" + svc: "10.244.2.14", "orphan-0.missing.default" + svc + " TXT": "NODATA",
		"redis.team-a" + svc: "10.96.2.1", "_node.db-0.db.storage" + svc: "NXDOMAIN", "_why.db-0.db.storage" + svc + " TXT": "NXDOMAIN",
	})
	s.pod.expectBoth(t, answers{"quorum-0": "NXDOMAIN", "quorum-0.quorum.default.svc": "NXDOMAIN"})
}

// digest gives all of a reply that two servers must agree on. TTLs count down in a cache, and serials are clocks.
func digest(reply *dns.Msg, rename *strings.Replacer) string {
	reply.Id = 0
	lines := []string{reply.MsgHdr.String()}
	for section, records := range [][]dns.RR{reply.Answer, reply.Ns, reply.Extra} {
		for _, rr := range records {
			if soa, ok := rr.(*dns.SOA); ok {
				soa.Serial = 0
			}
			rr.Header().Ttl = 0
			if section == 0 {
				rr.Header().Name = rename.Replace(rr.Header().Name)
			}
			lines = append(lines, fmt.Sprint(section, " ", rr))
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

var qtypes = []string{"A", "AAAA", "SRV", "TXT", "CNAME", "MX", "NS", "SOA", "PTR", "HTTPS", "ANY"}

func TestAgainstStock(t *testing.T) {
	t.Parallel()
	shared.namespaces(t, "diff")
	shared.externalName(t, "diff", "to-outside", "www.example.com")
	shared.externalName(t, "diff", "to-inside", "redis.team-a"+svc)
	shared.externalName(t, "diff", "to-short", "glusterfs-server") // must not bring a node's answer into the cache
	shared.externalName(t, "diff", "to-itself", "to-itself.diff")
	manual := scenario.Service("diff", "manual", "None")
	slice := scenario.Endpoints(manual, []*corev1.Pod{scenario.Member("diff", "manual", 0, "", "192.0.2.7")})
	manual.Spec.Selector = nil
	shared.service(t, manual)
	_, err := shared.Client.DiscoveryV1().EndpointSlices("diff").Create(t.Context(), slice, create)
	must(t, err)

	up := resolver(t, harness.Answers(outsideIP, "example.com")).Addr.String()
	// A second block follows a CNAME from behind a cache of its own.
	blocks := "alias.example:{port} {\ncache 30\ntemplate IN A {\nanswer \"{{ .Name }} 30 IN CNAME glusterfs-server.\"\n}\n}\nempty.example:{port} {\n}\n"
	stock := serve(t, corefile{cluster: shared, stock: true, plugins: "forward . " + up, blocks: blocks})
	services := []string{"glusterfs-server.storage", "gluster.storage", "redis.team-a", "rethink-headless.default", "quorum.default", "manual.diff",
		"to-outside.diff", "to-inside.diff", "to-short.diff", "to-itself.diff", "_glusterd._tcp.gluster.storage", "_driver._tcp.rethink-service.default", "_x._udp.redis.team-a"}

	for name, c := range map[string]corefile{"forward": {plugins: "forward . " + up}, "upstream": {nodebridge: "upstream " + up}} {
		c.cluster, c.blocks = shared, blocks
		ours := serve(t, c)
		t.Run("a pod gets stock's answers with "+name, func(t *testing.T) {
			var questions []string
			for _, short := range append(services, "glusterfs-server", "redis", "db-0", "quorum-0.quorum.default", "orphan-0.missing.default",
				"rethink-0.rethink-service.default", "_why.redis", "_node.db-0", "_upstreams", "storage", "www.example.com", "www.alias.example", "www.empty.example", "1.1.96.10.in-addr.arpa") {
				for _, name := range []string{short, short + ".svc", short + svc, short + suffix} {
					for _, qtype := range qtypes {
						questions = append(questions, name+" "+qtype)
					}
				}
			}
			random := rand.New(rand.NewPCG(2, 2))
			random.Shuffle(len(questions), func(i, j int) { questions[i], questions[j] = questions[j], questions[i] })
			same := strings.NewReplacer()
			for _, q := range questions {
				if random.IntN(4) > 0 || strings.HasPrefix(q, "www.alias") {
					ours.node.reply(t, q)
				}
				if got, want := digest(ours.pod.reply(t, q), same), digest(stock.pod.reply(t, q), same); got != want {
					t.Errorf("%s: got\n%s\nwant\n%s", q, got, want)
				}
			}
		})
		t.Run("a node's short name is stock's full name with "+name, func(t *testing.T) {
			for _, short := range services {
				for _, qtype := range qtypes {
					for _, name := range []string{short, short + ".svc", short + suffix} {
						got, want := ours.node.reply(t, name+" "+qtype), stock.node.reply(t, short+svc+" "+qtype)
						if len(got.Ns) != len(want.Ns) {
							t.Errorf("%s %s: got authority %v, want %v", name, qtype, got.Ns, want.Ns)
						}
						got.Ns, want.Ns = nil, nil // ours stands above the name as it was asked
						if got, want := digest(got, strings.NewReplacer()), digest(want, strings.NewReplacer(short+svc, name)); got != want {
							t.Errorf("%s %s: got\n%s\nwant\n%s", name, qtype, got, want)
						}
					}
				}
			}
			ours.node.expect(t, answers{"to-outside": outsideIP + ", www.example.com.", "manual": "192.0.2.7"})
		})
	}
}
