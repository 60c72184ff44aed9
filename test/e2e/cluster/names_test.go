//go:build e2e

package cluster

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"example.com/nodebridge/test/lab"
)

// settle bounds the time that kube-proxy, or CoreDNS's watch, may take over a change.
const settle = 30 * time.Second

func (c cluster) podIP(t *testing.T, namespace, name string) string {
	t.Helper()
	return c.Kubectl(t, "-n", namespace, "get", "pod", name, "-o", "jsonpath={.status.podIP}")
}

// scenarioNames returns what a node must get for each name: its sorted addresses, or else the response code.
func (c cluster) scenarioNames(t *testing.T) map[string]string {
	gluster := []string{c.podIP(t, "storage", "glusterfs-server-0"), c.podIP(t, "storage", "glusterfs-server-1")}
	rethink := []string{c.podIP(t, "default", "rethink-0"), c.podIP(t, "default", "rethink-1")}
	orphan, quorum, db := c.podIP(t, "default", "orphan-0"), c.podIP(t, "default", "quorum-0"), c.podIP(t, "storage", "db-0")
	return map[string]string{
		"glusterfs-server":                           "10.96.1.1",
		"glusterfs-server.storage":                   "10.96.1.1",
		"glusterfs-server.storage.svc":               "10.96.1.1",
		"glusterfs-server.nodebridge.cluster.local":  "10.96.1.1",
		"glusterfs-server.storage.svc.cluster.local": "10.96.1.1",
		"gluster":                            sorted(gluster),
		"glusterfs-server-0":                 gluster[0],
		"glusterfs-server-1.gluster":         gluster[1],
		"glusterfs-server-1.gluster.storage": gluster[1],

		"redis":        "NXDOMAIN",
		"redis.team-a": "10.96.2.1",
		"redis.team-b": "10.96.2.2",

		"rethink-service":            "10.96.3.1",
		"rethink-headless":           sorted(rethink),
		"rethink-0":                  rethink[0],
		"rethink-0.rethink-headless": rethink[0],
		"rethink-1.rethink-service":  rethink[1],
		"rethink-1.rethink-headless.default.svc.cluster.local": rethink[1],

		"orphan-0": orphan,
		"orphan-0.missing.default.svc.cluster.local": orphan,
		"quorum-0": quorum,
		"quorum-0.quorum.default.svc.cluster.local": quorum,

		"db-0":                db,
		"db-0.db.storage.svc": db,
		"_node.db-0":          "192.168.77.12",

		"nothing.default.svc": "NXDOMAIN",
		lab.OutsideName:       lab.OutsideAddress,
	}
}

func sorted(addresses []string) string {
	return strings.Join(slices.Sorted(slices.Values(addresses)), " ")
}

// ask sends each name to a server in one run of dig, and returns the answers as scenarioNames has them.
func ask(dig func(args ...string) (string, error), server string, names []string) (map[string]string, error) {
	out, err := dig(append([]string{"@" + server, "+noall", "+comments", "+question", "+answer"}, names...)...)
	answers := map[string]string{}
	for _, reply := range strings.Split(out, "status: ")[1:] {
		var name string
		var addresses []string
		for line := range strings.Lines(reply) {
			if f := strings.Fields(line); len(f) == 3 && f[2] == "A" {
				name = strings.Trim(f[0], ";.")
			} else if len(f) == 5 && f[3] == "A" {
				addresses = append(addresses, f[4])
			}
		}
		if answers[name] = sorted(addresses); len(addresses) == 0 {
			answers[name], _, _ = strings.Cut(reply, ",")
		}
	}
	return answers, err
}

func (c cluster) digOn(host lab.Host) func(...string) (string, error) {
	return func(args ...string) (string, error) { return c.Dig(host, args...) }
}

// digInPod runs dig in the network of the scenario's client pod, whose own image has no dig.
func (c cluster) digInPod(t *testing.T) func(...string) (string, error) {
	node := lab.Host(c.Kubectl(t, "get", "pod", "client", "-o", "jsonpath={.spec.nodeName}"))
	id := c.Kubectl(t, "get", "pod", "client", "-o", "jsonpath={.status.containerStatuses[0].containerID}")
	pid := c.On(t, node, "sh", "-c", `ctr -n k8s.io tasks ls | awk -v id="$0" '$1 == id {print $2}'`, strings.TrimPrefix(id, "containerd://"))
	return func(args ...string) (string, error) {
		return c.TryOn(node, append([]string{"nsenter", "-n", "-t", pid, "dig", "+time=2", "+tries=1"}, args...)...)
	}
}

func wantAnswers(t *testing.T, dig func(...string) (string, error), server string, want map[string]string) {
	t.Helper()
	lab.Eventually(t, settle, func() error {
		got, err := ask(dig, server, slices.Sorted(maps.Keys(want)))
		if diff := cmp.Diff(want, got); err == nil && diff != "" {
			err = fmt.Errorf("from %s (-want +got):\n%s", server, diff)
		}
		return err
	})
}

func (c cluster) replicas(t *testing.T) (addresses []string) {
	return strings.Fields(c.system(t, "get", "pods", "-l", "k8s-app=kube-dns", "--field-selector=status.phase=Running", "-o", "jsonpath={.items[*].status.podIP}"))
}

// wantFromEveryReplica asks from both nodes: each replica by itself, and then through the Service.
// kube-proxy masquerades those queries, so they go on until both replicas have answered some.
func (c cluster) wantFromEveryReplica(t *testing.T, want map[string]string) {
	t.Helper()
	replicas := c.replicas(t)
	if len(replicas) != 2 {
		t.Fatalf("CoreDNS's pods have the addresses %v", replicas)
	}
	for _, node := range lab.Nodes {
		var before []string
		for _, replica := range replicas {
			wantAnswers(t, c.digOn(node), replica, want)
			before = append(before, c.requests(t, replica))
		}
		lab.Eventually(t, settle, func() error {
			if got, err := ask(c.digOn(node), lab.ClusterDNS, slices.Collect(maps.Keys(want))); err != nil || !maps.Equal(got, want) {
				t.Fatalf("on %s, through the Service: %v (-want +got):\n%s", node, err, cmp.Diff(want, got))
			}
			for i, replica := range replicas {
				if c.requests(t, replica) == before[i] {
					return fmt.Errorf("no query from %s reached %s", node, replica)
				}
			}
			return nil
		})
	}
}

func (c cluster) metrics(t *testing.T, replica string) string {
	return c.On(t, lab.Node1, "busybox", "wget", "-qO-", "http://"+replica+":9153/metrics")
}

// requests returns a replica's counters of the answers that nodebridge gave.
func (c cluster) requests(t *testing.T, replica string) string {
	return strings.Join(regexp.MustCompile(`(?m)^coredns_nodebridge_answers_total.*`).FindAllString(c.metrics(t, replica), -1), "\n")
}

// resolver looks names up through glibc, with its default time-out and retry, until it is stopped.
const resolver = `while :; do
	for name in "$@"; do getent ahostsv4 "$name" >/dev/null && echo ok || echo "$(date +%T) FAILED $name"; done
	sleep 0.05
done`

// watchLookups runs a client on node1 until the returned function is called, which fails the test if any lookup did.
func (c cluster) watchLookups(t *testing.T) (finish func()) {
	c.WriteFile(t, lab.Node1, "/run/client.conf", "nameserver "+lab.ClusterDNS+"\n")
	log, stop := c.Start(t, lab.Node1, "unshare", "--mount", "sh", "-ec", "mount --bind /run/client.conf /etc/resolv.conf; "+resolver,
		"sh", "redis.team-a.svc.cluster.local", lab.OutsideName)
	return func() {
		t.Helper()
		stop()
		data, err := os.ReadFile(log)
		lookups := strings.Count(string(data), "ok\n")
		if rest := strings.ReplaceAll(string(data), "ok\n", ""); err != nil || rest != "" || lookups == 0 {
			t.Errorf("%d lookups succeeded, but: %v\n%s", lookups, err, rest)
		}
		t.Logf("%d lookups succeeded", lookups)
	}
}
