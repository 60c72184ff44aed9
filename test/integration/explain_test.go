package integration

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"example.com/nodebridge/test/controlplane"
	"example.com/nodebridge/test/harness"
	"example.com/nodebridge/test/scenario"
)

func (c cluster) explain(t *testing.T, args ...string) (stdout, stderr string, ok bool) {
	t.Helper()
	var errText strings.Builder
	cmd := exec.CommandContext(t.Context(), harness.Tool, append([]string{"explain", "--kubeconfig", c.Kubeconfig(controlplane.Admin)}, args...)...)
	cmd.Stderr = &errText
	out, err := cmd.Output()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return string(out), errText.String(), err == nil
}

// explanation is the JSON output, as a script would read it.
type explanation struct {
	Nodes, Pods struct {
		Resolves  bool
		Addresses []string
	}
	Placement struct {
		Node       string
		Tied       bool
		Candidates []string
	}
	Problems []struct{ Code, Text, Fix string }
}

// expectExplanation checks the verdicts and problem codes, given as in "nodes pods clash", and words of the text.
func (c cluster) expectExplanation(t *testing.T, name, want string, words ...string) explanation {
	t.Helper()
	out, stderr, ok := c.explain(t, name, "-o", "json")
	var e explanation
	if err := json.Unmarshal([]byte(out), &e); err != nil {
		t.Fatalf("%s: %v\n%s", name, err, stderr)
	}
	var got []string
	if e.Nodes.Resolves {
		got = append(got, "nodes")
	}
	if e.Pods.Resolves {
		got = append(got, "pods")
	}
	for _, p := range e.Problems {
		if got = append(got, p.Code); p.Text == "" || p.Fix == "" {
			t.Errorf("%s: a problem lacks its text or its fix: %+v", name, p)
		}
	}
	if strings.Join(got, " ") != want || ok != e.Nodes.Resolves {
		t.Errorf("%s: got %q and success %t, want %q\n%s", name, got, ok, want, out)
	}
	if len(words) > 0 {
		text, _, _ := c.explain(t, name)
		contains(t, "explain "+name, text, words...)
	}
	return e
}

// deployCoreDNS gives the cluster a CoreDNS Deployment for explain to read the Corefile of.
func (c cluster) deployCoreDNS(t *testing.T, text string) {
	t.Helper()
	meta := metav1.ObjectMeta{Name: "coredns", Namespace: "kube-system", Labels: map[string]string{"k8s-app": "kube-dns"}}
	must(t, c.Store(t.Context(), &corev1.ConfigMap{ObjectMeta: meta, Data: map[string]string{"Corefile": text}}, &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: meta.Labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: meta, Spec: corev1.PodSpec{
			Containers: []corev1.Container{{Name: "coredns", Args: []string{"-conf", "/etc/coredns/Corefile"}, VolumeMounts: []corev1.VolumeMount{{Name: "config", MountPath: "/etc/coredns"}}}},
			Volumes:    []corev1.Volume{{Name: "config", VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: "coredns"}}}}},
		}},
	}}))
}

func TestExplain(t *testing.T) {
	t.Parallel()
	c := ownCluster(t)
	c.run(t, scenario.Member("default", "loose", 0, "", "10.244.1.90"), scenario.Member("default", "late", 0, "quorum"))
	c.service(t, scenario.Service("default", "typo", "None"))
	c.externalName(t, "default", "alias", "www.example.com")

	t.Run("names agree with the server", func(t *testing.T) {
		s := serve(t, corefile{cluster: c, nodebridge: site(t)})
		for _, test := range [][]string{
			{"glusterfs-server", "nodes pods", "Service storage/glusterfs-server", "elsewhere use glusterfs-server.storage"},
			{"Gluster.Storage", "nodes pods", "top-level domain"},
			{"glusterfs-server" + suffix + ".", "nodes"},
			{"glusterfs-server-0.gluster.storage" + svc, "nodes pods", "free to run on any node"},
			{"10-244-2-12.rethink-headless.default" + svc, "nodes pods"},
			{"redis", "clash", "redis.team-a or redis.team-b", "prefer team-a"},
			{"redis.team-a", "nodes pods no-endpoints"},
			{"redis.default", "elsewhere", "use redis.team-a or redis.team-b"},
			{"db-0.db.default", "elsewhere", "use db-0.db.storage.svc"},
			{"rethink-0.rethink-headless.default" + svc, "nodes service-name-differs", `is "rethink-service", not "rethink-headless"`},
			{"rethink-0.gluster", "service-name-differs"},
			{"orphan-0.missing.default" + svc, "nodes service-name-missing", "members_for_pods"},
			{"loose-0", "nodes service-name-empty"},
			{"quorum-0.quorum.default" + svc, "nodes not-ready"},
			{"quorum", "not-ready", "publishNotReadyAddresses"},
			{"late-0", "no-address selector-misses-pod"},
			{"typo", "selector-matches-nothing", "app=typo"},
			{"_x._tcp.glusterfs-server", "no-port"},
			{"client", "not-a-member"},
			{"orphan", "statefulset"},
			{"orphan-3", "no-pod"},
			{"node1", "", "host's name"},
			{"nosuch", "unknown", "default options were assumed"},
		} {
			e := c.expectExplanation(t, test[0], test[1], test[2:]...)
			slices.Sort(e.Nodes.Addresses)
			s.node.expect(t, answers{test[0]: cmp.Or(strings.Join(e.Nodes.Addresses, ", "), "NXDOMAIN")})
			if strings.HasSuffix(test[0], svc) {
				s.pod.expect(t, answers{test[0]: cmp.Or(strings.Join(e.Pods.Addresses, ", "), "NXDOMAIN")})
			}
		}
		c.expectExplanation(t, "alias", "nodes pods", "an alias of www.example.com")
	})

	t.Run("bad input", func(t *testing.T) {
		for args, want := range map[string]string{
			"gluster:/vol": "no port or path", "a..b": "no DNS name", "_why.redis": "diagnostic name", "a b": "one name", "redis -o yaml": "-o json",
			"redis -n team-a": "as in redis.team-a", "www.example.test": "is no cluster name", "nosuch.default.svc": "does not resolve on nodes",
		} {
			if _, stderr, ok := c.explain(t, strings.Fields(args)...); ok || !strings.Contains(stderr, want) {
				t.Errorf("explain %s: success %t, error %q, want %q", args, ok, stderr, want)
			}
		}
	})

	t.Run("the installed configuration", func(t *testing.T) {
		c.deployCoreDNS(t, ".:53 {\n  kubernetes k8s.example\n}\n")
		c.expectExplanation(t, "glusterfs-server", "pods not-installed", "would be 10.96.1.1")
		c.expectExplanation(t, "glusterfs-server.storage.svc.k8s.example", "nodes pods")
		c.deployCoreDNS(t, ".:53 {\n  nodebridge {\n prefer team-b\n members_for_pods\n namespaces team-a team-b storage\n }\n  kubernetes cluster.local {\n namespaces team-a team-b default\n }\n}\n")
		c.expectExplanation(t, "redis", "nodes pods no-endpoints", "10.96.2.2", "`prefer` chose team-b")
		c.expectExplanation(t, "orphan-0.missing.default"+svc, "nodes pods service-name-missing")
		c.expectExplanation(t, "rethink-service", "hidden", "nodebridge's `namespaces`")
		c.expectExplanation(t, "glusterfs-server", "hidden", "the kubernetes plugin's")
		c.deployCoreDNS(t, ".:53 {\n  nodebridge {\n nodes 192.0.2.0/24\n }\n  kubernetes cluster.local\n}\n")
		c.expectExplanation(t, "glusterfs-server", "pods nodes-left-out", "`nodes 192.0.2.0/24` leaves out node1, node2")
		c.expectExplanation(t, "glusterfs-server.storage"+svc, "nodes pods")
		c.deployCoreDNS(t, ".:53 {\n  nodebridge {\n nodes 10.244.1.0/24\n }\n  kubernetes cluster.local\n}\n")
		c.expectExplanation(t, "glusterfs-server", "nodes pods nodes-left-out", "leaves out node2")
		c.deployCoreDNS(t, ".:53 {\n  nodebridge\n  kubernetes cluster.local\n}\n")
	})

	t.Run("volumes", func(t *testing.T) {
		e := c.expectExplanation(t, "db-0", "nodes service-name-missing", "Runs on  node2", "tie it to node2 (sd-card)")
		if got := fmt.Sprint(e.Placement); got != "{node2 true [node2]}" {
			t.Errorf("got placement %s", got)
		}
		pod, err := c.Client.CoreV1().Pods("storage").Get(t.Context(), "db-0", metav1.GetOptions{})
		must(t, err)
		c.deletePod(t, "storage", "db-0")
		pod.ResourceVersion, pod.Spec.NodeName, pod.Status = "", "", corev1.PodStatus{Phase: corev1.PodPending}
		c.run(t, pod)
		patch := func(node, patch string) {
			_, err := c.Client.CoreV1().Nodes().Patch(t.Context(), node, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
			must(t, err)
		}
		patch("node2", `{"spec":{"unschedulable":true}}`)
		c.expectExplanation(t, "db-0", "no-address service-name-missing node-cordoned", "kubectl uncordon node2")
		must(t, c.Client.CoreV1().Nodes().Delete(t.Context(), "node2", atOnce))
		c.expectExplanation(t, "db-0", "no-address service-name-missing node-gone", "kubernetes.io/hostname In [node2]")
		patch("node1", `{"metadata":{"labels":{"kubernetes.io/hostname":"node2"}}}`) // labels count, not names
		c.expectExplanation(t, "db-0", "no-address service-name-missing", "tie it to node1")
	})
}
