package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"example.com/nodebridge/test/harness"
	"example.com/nodebridge/test/scenario"
)

func TestEveryForm(t *testing.T) {
	t.Parallel()
	s := serve(t, corefile{cluster: shared, nodebridge: site(t)})
	forms := answers{
		"glusterfs-server":                    "10.96.1.1",
		"redis.team-a":                        "10.96.2.1",
		"redis.team-b.svc":                    "10.96.2.2",
		"gluster":                             "10.244.1.11, 10.244.2.10",
		"_driver._tcp.rethink-service SRV":    "0 100 28015 rethink-service.default.svc.cluster.local.",
		"rethink-0":                           "10.244.2.12",
		"rethink-0.rethink-service":           "10.244.2.12",
		"rethink-1.rethink-headless":          "10.244.1.13",
		"rethink-0.default":                   "10.244.2.12",
		"db-0.db.storage":                     "10.244.2.16",
		"db-0.db.storage.svc":                 "10.244.2.16",
		"orphan-0.missing":                    "10.244.2.14",
		"quorum-0.quorum":                     "10.244.2.15",
		"_node.db-0":                          "192.168.77.12",
		"_node.rethink-1.default TXT":         "node1",
		"_node.db-0 AAAA":                     "NODATA",
		"glusterfs-server AAAA":               "NODATA",
		"glusterfs-server MX":                 "NODATA",
		"rethink-0 TXT":                       "NODATA",
		"_why.redis":                          "NODATA",
		"quorum":                              "NXDOMAIN", // headless with no Ready pod, as its full name
		"_nosuch._tcp.rethink-service SRV":    "NXDOMAIN",
		"_driver._tcp.rethink-0 SRV":          "NXDOMAIN",
		"rethink-0.gluster":                   "NXDOMAIN",
		"rethink-0.rethink-service.team-a":    "NXDOMAIN",
		"_node.glusterfs-server":              "NXDOMAIN",
		"client":                              "NXDOMAIN",
		"team-a":                              "NXDOMAIN",
		"team-a.svc":                          "NXDOMAIN",
		"nosuch AAAA":                         "NXDOMAIN",
		"a.db-0.db.storage.svc":               "NXDOMAIN",
		`glusterfs-server\.storage`:           "NXDOMAIN",
		"_why.db-0 TXT":                       "db-0 is member storage/db-0 at 10.244.2.16 on node node2",
		"_why.redis TXT":                      "redis is in several namespaces; try redis.team-a, redis.team-b",
		"_why.glusterfs-server.default TXT":   "glusterfs-server.default names no Service or member that nodebridge shows; try glusterfs-server.storage.svc",
		"_why.quorum TXT":                     "quorum is Service default/quorum; but it has no ready endpoint or no such port, so the answer is NXDOMAIN",
		"_why.gluster TXT":                    "gluster is Service storage/gluster",
		`_why.a\"b\\c\000 TXT`:                `a\\\"b\\\\c\\000 names no Service or member that nodebridge shows`,
		"rethink-0.rethink-headless.default":  "10.244.2.12",
		"_cluster._tcp.rethink-service.x SRV": "NXDOMAIN",
	}
	s.node.expectBoth(t, forms)
	tcp := s.node
	tcp.TCP = true
	tcp.expectBoth(t, forms)
	s.node.expect(t, answers{
		"orphan-0.missing.default" + svc:                    "10.244.2.14",
		"quorum-0.quorum.default" + svc:                     "10.244.2.15",
		"rethink-0.rethink-headless.default" + svc:          "10.244.2.12",
		"quorum-0.quorum.default" + svc + " AAAA":           "NODATA",
		"quorum-0.quorum.default" + svc + " SRV":            "NODATA",
		"glusterfs-server-0.gluster.storage" + svc + " SRV": "0 100 24007 glusterfs-server-0.gluster.storage.svc.cluster.local.",
		"_node.db-0.db.storage" + svc + " TXT":              "node2",
		"db-0.storage" + svc:                                "NXDOMAIN",
		"redis.team-a.cluster.local":                        "NXDOMAIN",
		"www.example.com":                                   outsideIP,
	})
	s.awaitMetric(t, 1, "index_synced")
	s.awaitMetric(t, 12, "answers_total", `form="member.service.namespace"`, `result="answer"`)
}

func TestShapeOfReplies(t *testing.T) {
	t.Parallel()
	s := serve(t, corefile{cluster: shared, nodebridge: "ttl 2;" + site(t), kubernetes: "ttl 30"})
	for _, question := range []string{"GlusterFS-Server", "GLUSTER.Storage.SVC", "Db-0.NodeBridge.Cluster.Local", "_GLUSTERD._tcp.gluster SRV", "_Why.db-0 TXT"} {
		reply, asked := s.node.reply(t, question), harness.Query(question).Question[0]
		if !reply.Authoritative || len(reply.Answer) == 0 || reply.Question[0] != asked {
			t.Errorf("%s: want an authoritative answer:\n%v", question, reply)
		}
		for _, rr := range reply.Answer {
			if rr.Header().Name != asked.Name || rr.Header().Ttl != 2 {
				t.Errorf("%s: want the name as asked and TTL 2, got %v", question, rr)
			}
		}
	}
	for _, question := range []string{"redis", "db-0 AAAA", "gluster MX", "quorum", "nosuch.svc", "nosuch" + suffix} {
		reply := s.node.reply(t, question)
		if len(reply.Ns) != 1 || !reply.Authoritative {
			t.Fatalf("%s: want an authoritative denial with one SOA:\n%v", question, reply)
		}
		if soa := reply.Ns[0].(*dns.SOA); soa.Minttl != 2 || soa.Hdr.Ttl != 2 || !dns.IsSubDomain(soa.Hdr.Name, reply.Question[0].Name) {
			t.Errorf("%s: want an SOA above the name with TTL 2, got %v", question, soa)
		}
	}
}

func TestMissesGoDownTheChainUnchanged(t *testing.T) {
	t.Parallel()
	up := resolver(t, harness.Answers(outsideIP, "."))
	shared.namespaces(t, "hosts")
	for _, name := range []string{"localhost", "node2", "dev"} {
		shared.service(t, scenario.Service("hosts", name, ""))
	}
	s := serve(t, corefile{cluster: shared, plugins: "forward . " + up.Addr.String()})
	s.node.expect(t, answers{
		"NoSuch": outsideIP, "redis.nosuch": outsideIP, "team-a": outsideIP, "_node.nosuch": outsideIP,
		"localhost": outsideIP, "node2": outsideIP,
		"localhost" + suffix: "NXDOMAIN", "node2" + suffix: "NXDOMAIN", "nosuch.svc": "NXDOMAIN", "nosuch" + suffix: "NXDOMAIN",
	})
	if seen := up.Seen("nosuch."); !slices.ContainsFunc(seen, func(s harness.Seen) bool { return s.Query.Question[0].Name == "NoSuch." }) {
		t.Errorf("the upstream did not get the name as it was asked: %v", seen)
	}
	if seen := append(up.Seen(".svc."), up.Seen("cluster.local.")...); len(seen) > 0 {
		t.Errorf("our own misses were forwarded: %v", seen)
	}
	if got := s.node.Ask("node2.hosts"); !strings.HasPrefix(got, "10.96.") {
		t.Errorf("node2.hosts: got %s, want the Service", got)
	}
	for _, qtype := range []string{"NS", "SOA", "DS", "DNSKEY"} {
		if s.node.reply(t, "dev "+qtype).Authoritative {
			t.Errorf("we answered %s for a top-level domain", qtype)
		}
	}
	if !s.node.reply(t, "dev A").Authoritative {
		t.Error("we did not answer the Service called dev")
	}
}

func TestIPv6AndTruncation(t *testing.T) {
	t.Parallel()
	shared.namespaces(t, "wide")
	dual := scenario.Service("wide", "dual", "10.96.10.1")
	dual.Spec.ClusterIPs, dual.Spec.IPFamilyPolicy = []string{"10.96.10.1", "fd00:96::a1"}, new(corev1.IPFamilyPolicyRequireDualStack)
	shared.service(t, dual)
	member := scenario.Member("wide", "dual", 0, "dual", "10.244.9.1", "fd00:244::91")
	member.Spec.NodeName = "six"
	shared.run(t, member)
	shared.node(t, scenario.Node("six", harness.NodeIPv6))
	var many []*corev1.Pod
	for i := range 100 {
		many = append(many, scenario.Member("wide", "many", i, "", fmt.Sprint("10.244.10.", i+2)))
	}
	shared.service(t, scenario.Service("wide", "many", "None"), many...)

	s := serve(t, corefile{cluster: shared, nodebridge: site(t)})
	s.from(harness.NodeIPv6).expectBoth(t, answers{
		"dual": "10.96.10.1", "dual AAAA": "fd00:96::a1", "dual-0": "10.244.9.1", "dual-0 AAAA": "fd00:244::91", "_node.dual-0 AAAA": harness.NodeIPv6,
	})
	s.from(harness.PodIPv6).expectBoth(t, answers{"dual AAAA": "NXDOMAIN"})

	reply, err := s.node.Exchange(new(dns.Msg).SetQuestion("many.", dns.TypeA))
	must(t, err)
	if !reply.Truncated || len(reply.Answer) >= 100 {
		t.Errorf("over UDP: %d records, truncated %t", len(reply.Answer), reply.Truncated)
	}
	s.node.TCP = true
	if reply := s.node.reply(t, "many"); reply.Truncated || len(reply.Answer) != 100 {
		t.Errorf("over TCP: %d records, truncated %t", len(reply.Answer), reply.Truncated)
	}
}

func TestClashes(t *testing.T) {
	t.Parallel()
	var all []string
	for i := range 7 {
		all = append(all, fmt.Sprint("clash-", i))
		shared.namespaces(t, all[i])
		shared.service(t, scenario.Service(all[i], "crowd", fmt.Sprint("10.96.11.", i+1)))
	}
	shared.service(t, scenario.Service("clash-0", "twin-0", "10.96.11.20"))
	shared.run(t, scenario.Member("clash-0", "twin", 0, "twin", "10.244.11.1"))
	// mixed-0.clash-1 reads as a Service in clash-1, and as a member under the subdomain clash-1.
	shared.service(t, scenario.Service("clash-1", "mixed-0", "10.96.11.21"))
	shared.run(t, scenario.Member("clash-2", "mixed", 0, "clash-1", "10.244.11.2"))

	c := corefile{cluster: shared, nodebridge: site(t), kubernetes: "namespaces " + strings.Join(all, " ")}
	s := serve(t, c)
	s.node.expectBoth(t, answers{
		"crowd": "NXDOMAIN", "crowd AAAA": "NXDOMAIN", "_http._tcp.crowd SRV": "NXDOMAIN",
		"twin-0": "10.96.11.20", "twin-0.clash-0": "10.96.11.20", "twin-0.twin": "10.244.11.1",
		"mixed-0": "NXDOMAIN", "mixed-0.clash-1": "NXDOMAIN", "mixed-0.clash-1.svc": "10.96.11.21",
	})
	for question, want := range map[string]string{
		"crowd":   "Other: crowd is in several namespaces; try crowd.clash-0, crowd.clash-1, crowd.clash-2, crowd.clash-3, or another namespace",
		"mixed-0": "Other: mixed-0 is in several namespaces; try mixed-0.clash-1.svc, mixed-0.clash-2",
	} {
		if got := harness.ExtendedError(s.node.reply(t, question)); got != want {
			t.Errorf("%s: got %q, want %q", question, got, want)
		}
	}
	s.awaitMetric(t, 2, "clashing_names")
	s.awaitMetric(t, 12, "answers_total", `result="clash"`)
	if lines := strings.Count(s.Log(), "clash: "); lines < 1 || lines > 3 {
		t.Errorf("got %d log lines for three names that clash", lines)
	}

	c.nodebridge += "prefer nowhere clash-5; prefer clash-2 clash-1"
	s.reload(t, c)
	s.node.expectBoth(t, answers{"crowd": "10.96.11.6", "mixed-0": "10.244.11.2", "mixed-0.clash-1": "10.244.11.2", "crowd.clash-0": "10.96.11.1"})
	s.awaitMetric(t, 0, "clashing_names")

	c.nodebridge = site(t) + "namespaces clash-3"
	s.reload(t, c)
	s.node.expectBoth(t, answers{"crowd": "10.96.11.4", "crowd.clash-0": "NXDOMAIN", "crowd.clash-0.svc": "NXDOMAIN", "twin-0": "NXDOMAIN"})
	s.node.expect(t, answers{"twin-0.twin.clash-0" + svc: "10.244.11.1"})
}

func TestLifeOfAMember(t *testing.T) {
	t.Parallel()
	shared.namespaces(t, "life-a", "life-b")
	c := corefile{cluster: shared, nodebridge: site(t)}
	s := serve(t, c)
	pods := shared.Client.CoreV1().Pods("life-a")
	status := func(patch string) {
		_, err := pods.Patch(t.Context(), "life-0", types.MergePatchType, []byte(`{"status":`+patch+`}`), metav1.PatchOptions{}, "status")
		must(t, err)
	}

	pod := scenario.Member("life-a", "life", 0, "life")
	pod.Spec.NodeName = "node1"
	shared.run(t, pod)
	s.node.await(t, "_why.life-0 TXT", "life-0 is member life-a/life-0, which has no address")
	s.node.expectBoth(t, answers{"life-0": "NXDOMAIN"})
	status(`{"podIP":"10.244.12.1","podIPs":[{"ip":"10.244.12.1"}]}`)
	s.node.await(t, "life-0", "10.244.12.1")

	shared.service(t, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "life-a", Name: "just-one"},
		Spec: corev1.ServiceSpec{ClusterIP: "None", Selector: map[string]string{"statefulset.kubernetes.io/pod-name": "life-0"}}})
	s.node.await(t, "life-0.just-one", "10.244.12.1")
	shared.deleteService(t, "life-a", "just-one")
	s.node.await(t, "life-0.just-one", "NXDOMAIN")

	must(t, pods.Delete(t.Context(), "life-0", metav1.DeleteOptions{})) // with no kubelet, it stays terminating
	shared.run(t, scenario.Member("life-b", "life", 0, "other", "10.244.12.2"))
	s.node.await(t, "life-0.life-b", "10.244.12.2")
	s.node.expectBoth(t, answers{"life-0": "NXDOMAIN", "life-0.life-a": "10.244.12.1"})

	status(`{"phase":"Failed"}`)
	s.node.await(t, "life-0.life-a", "NXDOMAIN")
	s.node.expectBoth(t, answers{"life-0": "NXDOMAIN"})

	shared.deletePod(t, "life-a", "life-0")
	s.node.await(t, "_why.life-0.life-a TXT", "life-0.life-a is held for member life-a/life-0, which was deleted and may come back")
	s.node.expect(t, answers{"life-0": "NXDOMAIN", "life-0.life.life-a" + svc: "NXDOMAIN"})
	c.nodebridge += "prefer life-a life-b"
	s.reload(t, c)
	s.node.expectBoth(t, answers{"life-0": "NXDOMAIN"})

	shared.run(t, scenario.Member("life-a", "life", 0, "life", "10.244.12.3"))
	s.node.await(t, "life-0", "10.244.12.3")
}

func TestNoAnswerComesFromCache(t *testing.T) {
	t.Parallel()
	shared.namespaces(t, "fresh")
	pod := scenario.Member("fresh", "fresh", 0, "fresh", "10.244.13.1")
	shared.run(t, pod)
	shared.service(t, scenario.Service("fresh", "fresh", "None"), pod)
	s := serve(t, corefile{cluster: shared, nodebridge: site(t), kubernetes: "ttl 30"})
	before := answers{"fresh.fresh" + svc: "10.244.13.1", "fresh-0.fresh.fresh" + svc: "10.244.13.1", "later" + suffix: "NXDOMAIN"}
	s.pod.expect(t, before)

	shared.deletePod(t, "fresh", "fresh-0")
	must(t, shared.Client.DiscoveryV1().EndpointSlices("fresh").Delete(t.Context(), "fresh", atOnce))
	shared.service(t, scenario.Service("fresh", "later", "10.96.13.1"))
	s.node.await(t, "fresh", "NXDOMAIN")
	s.node.await(t, "fresh-0.fresh.fresh"+svc, "NXDOMAIN")
	s.node.await(t, "later"+suffix, "10.96.13.1")
	s.pod.expect(t, before) // so the cache held the old answers all along
}

func TestKubernetesFilters(t *testing.T) {
	t.Parallel()
	shared.namespaces(t, "filter-a", "filter-b")
	for i, namespace := range []string{"filter-a", "filter-b"} {
		service, pod := scenario.Service(namespace, "sieve", fmt.Sprint("10.96.14.", i+1)), scenario.Member(namespace, "sieve", 0, "sieve", fmt.Sprint("10.244.14.", i+1))
		service.Labels, pod.Labels["show"] = map[string]string{"show": namespace}, namespace
		shared.service(t, service)
		shared.run(t, pod)
	}
	label := func(value string) []byte { return []byte(`{"metadata":{"labels":{"show":"` + value + `"}}}`) }
	labelNamespace := func(name, value string) {
		_, err := shared.Client.CoreV1().Namespaces().Patch(t.Context(), name, types.MergePatchType, label(value), metav1.PatchOptions{})
		must(t, err)
	}
	labelNamespace("filter-a", "yes")
	start := func(filter string) *server {
		s := serve(t, corefile{cluster: shared, nodebridge: site(t), kubernetes: filter})
		s.node.expectBoth(t, answers{"sieve": "10.96.14.1", "sieve-0": "10.244.14.1", "sieve.filter-b": "NXDOMAIN", "sieve-0.filter-b": "NXDOMAIN"})
		s.node.expect(t, answers{"sieve-0.sieve.filter-b" + svc: "NXDOMAIN"})
		if why := s.node.Ask("_why.sieve.nosuch TXT"); strings.Contains(why, "filter-b") {
			t.Errorf("with %s, _why shows a hidden object: %s", filter, why)
		}
		return s
	}
	start("namespaces filter-a")

	s := start("namespace_labels show=yes")
	labelNamespace("filter-b", "yes")
	s.node.await(t, "sieve", "NXDOMAIN")
	labelNamespace("filter-a", "no")
	s.node.await(t, "sieve-0", "10.244.14.2")

	s = start("labels show in (filter-a, also)")
	for _, change := range []struct{ value, want string }{{"also", "NXDOMAIN"}, {"no", "10.244.14.1"}} {
		_, err := shared.Client.CoreV1().Pods("filter-b").Patch(t.Context(), "sieve-0", types.MergePatchType, label(change.value), metav1.PatchOptions{})
		must(t, err)
		s.node.await(t, "sieve-0", change.want) // a pod that is hidden holds no place
	}

	s = serve(t, corefile{cluster: shared, nodebridge: site(t), kubernetes: "ignore empty_service"})
	s.node.expect(t, answers{"sieve.filter-a": "NXDOMAIN", "glusterfs-server": "10.96.1.1"})
}

func TestOwnSuffix(t *testing.T) {
	t.Parallel()
	up := resolver(t, harness.Answers(outsideIP, "."))
	s := serve(t, corefile{cluster: shared, nodebridge: "suffix K8s.Example.com.; upstream " + up.Addr.String()})
	s.node.expect(t, answers{"db-0.k8s.example.com": "10.244.2.16", "db-0" + suffix: "NXDOMAIN", "nosuch.k8s.example.com": "NXDOMAIN", "db-0.notk8s.example.com": outsideIP})
	s.pod.expect(t, answers{"db-0.k8s.example.com": "NXDOMAIN", "_upstreams.k8s.example.com TXT": "NXDOMAIN"})
	contains(t, "_caller", s.pod.Ask("_caller.k8s.example.com TXT"), "node=false")
}
