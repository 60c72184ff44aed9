//go:build e2e

package node

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"example.com/nodebridge/test/lab"
)

const pulledImage = "registry:5000/busybox:1"

// startServers runs GlusterFS and a registry on node2, and pushes an image by address.
func (w *world) startServers(t *testing.T) {
	w.sh(t, lab.Node2, `mkdir /var/lib/registry; cd /var/lib/registry; cp "$1"/usr/bin/docker-registry .
		openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=registry \
			-addext subjectAltName=DNS:registry,IP:10.96.1.2 -keyout key.pem -out cert.pem`, w.tools)
	w.WriteFile(t, lab.Node1, "/etc/ssl/certs/lab-registry.pem", w.On(t, lab.Node2, "cat", "/var/lib/registry/cert.pem")+"\n")
	manifest, err := os.ReadFile("testdata/servers.yaml")
	if err != nil {
		t.Fatal(err)
	}
	w.Apply(t, string(manifest))
	w.Kubectl(t, "-n", "storage", "wait", "--for=create", "pod/brick-0")
	if _, err := w.TryKubectl("-n", "storage", "wait", "--for=condition=Ready", "--timeout=60s", "pod/brick-0", "pod/registry"); err != nil {
		t.Fatalf("%v\n%s\n%s", err, w.Kubectl(t, "-n", "storage", "logs", "brick-0"), w.Kubectl(t, "-n", "storage", "logs", "registry"))
	}
	w.await(t, lab.Node1, "ctr", "-n", "k8s.io", "images", "push", "10.96.1.2:5000/busybox:1", lab.Busybox)
}

func (w *world) mount(server string) error {
	_, err := w.TryOn(lab.Node1, "sh", "-ec", `mkdir -p /run/vol /var/log/glusterfs; mount -t glusterfs "$1":/vol /run/vol`, "sh", server)
	return err
}

func (w *world) mountFails(t *testing.T) {
	// By address too, as the server hands back its bricks' names.
	for _, server := range []string{"brick-0", w.Kubectl(t, "-n", "storage", "get", "pod", "brick-0", "-o", "jsonpath={.status.podIP}")} {
		w.On(t, lab.Node1, "rm", "-f", "/var/log/glusterfs/run-vol.log")
		if w.mount(server) == nil {
			t.Fatalf("mounting from %s worked without nodebridge", server)
		}
		contains(t, w.On(t, lab.Node1, "cat", "/var/log/glusterfs/run-vol.log"), "DNS resolution failed on host brick-0")
	}
}

func (w *world) mountWorks(t *testing.T) {
	if err := w.mount("brick-0"); err != nil {
		t.Fatal(err)
	}
	w.sh(t, lab.Node1, "echo 'from node1' >/run/vol/hello; umount /run/vol")
	contains(t, w.Kubectl(t, "-n", "storage", "exec", "brick-0", "--", "cat", "/data/brick/hello"), "from node1")
}

// pod starts an idle pod on node1.
func (w *world) pod(t *testing.T, name, image, fields string) {
	w.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {nodeName: node1, terminationGracePeriodSeconds: 0,
  containers: [{name: main, image: %q, command: [sleep, inf], volumeMounts: [{name: lookup, mountPath: /lookup}]}],
  volumes: [{name: lookup, hostPath: {path: %q}}], %s}}`, name, image, w.bin, fields))
}

func (w *world) pullFails(t *testing.T) {
	w.pod(t, "pull-before", pulledImage, "")
	lab.Eventually(t, soon, func() error {
		return lacks(w.Kubectl(t, "get", "pod", "pull-before", "-o", "jsonpath={.status.containerStatuses[0].state.waiting.message}"), "lookup registry")
	})
	w.Kubectl(t, "delete", "pod", "pull-before", "--wait=false")
}

func (w *world) pullWorks(t *testing.T) {
	w.pod(t, "pull-after", pulledImage, "")
	w.Kubectl(t, "wait", "--for=condition=Ready", "--timeout=60s", "pod/pull-after")
	contains(t, w.Kubectl(t, "-n", "storage", "logs", "registry"), `"HEAD /v2/busybox/manifests/1`, "containerd/")
}

// podAnswers starts a pod of each DNS policy, and reports what three resolvers give each of them.
func (w *world) podAnswers(t *testing.T, round string) string {
	policies := []string{"ClusterFirst", "Default"}
	for _, policy := range policies {
		w.pod(t, strings.ToLower(policy)+"-"+round, lab.Busybox, "dnsPolicy: "+policy)
	}
	var report strings.Builder
	for _, policy := range policies {
		pod := strings.ToLower(policy) + "-" + round
		w.Kubectl(t, "wait", "--for=condition=Ready", "--timeout=60s", "pod/"+pod)
		fmt.Fprintln(&report, w.Kubectl(t, "exec", pod, "--", "sh", "-c", `for name; do for resolver in go musl glibc; do
			echo "$0 $resolver $name $(timeout 4 /lookup/$resolver $name 2>/dev/null || echo status $?)"; done; done`, policy,
			lab.OutsideName, "www", "nowhere.example.test", "rethink-service", "glusterfs-server", "rethink-0", "redis.team-a", "redis.team-a.svc.cluster.local"))
	}
	return report.String()
}
