package lab

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// Image is the name that tests give nodebridge's image.
const Image = "lab.test/nodebridge:e2e"

// Root returns the repository's top directory.
func Root(t testing.TB) string {
	t.Helper()
	out, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		t.Fatalf("go env GOMOD: %v", err)
	}
	return filepath.Dir(strings.TrimSpace(string(out)))
}

// BuildImage builds Image from the working tree, and returns its archive for Load.
// Call it before Up, so that no other suite waits for the compiler.
func BuildImage(t testing.TB) string {
	t.Helper()
	archive := filepath.Join(t.TempDir(), "image.tar")
	cmd := exec.CommandContext(t.Context(), "go", "run", "./build/image", "-ref", Image, "-ldflags", "-s -w", "-out", archive)
	cmd.Dir = Root(t)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("build the image: %v\n%s", err, out)
	}
	return archive
}

// Load imports an image archive on both nodes.
func (l *Lab) Load(t testing.TB, archive string) {
	t.Helper()
	l.Script(t, "image", archive)
}

// Pack makes an image of dir's files, and loads it on both nodes.
func (l *Lab) Pack(t testing.TB, ref, dir string, entrypoint ...string) {
	t.Helper()
	l.Script(t, append([]string{"pack", ref, dir}, entrypoint...)...)
}

// Kubectl runs kubectl as the cluster's admin.
func (l *Lab) Kubectl(t testing.TB, args ...string) string {
	t.Helper()
	return l.Script(t, append([]string{"kubectl"}, args...)...)
}

// TryKubectl is Kubectl for a command that may fail.
func (l *Lab) TryKubectl(args ...string) (string, error) {
	return l.try("", append([]string{"kubectl"}, args...)...)
}

// Apply applies a manifest, given as text.
func (l *Lab) Apply(t testing.TB, manifest string) {
	t.Helper()
	l.must(t, manifest, "kubectl", "apply", "-f", "-")
}

// Nodebridge runs bin/nodebridge on the control-plane host, as the cluster's admin.
func (l *Lab) Nodebridge(t testing.TB, args ...string) string {
	t.Helper()
	return l.On(t, CP, append([]string{l.Bin("nodebridge")}, args...)...)
}

// TryNodebridge is Nodebridge for a command that may fail.
func (l *Lab) TryNodebridge(args ...string) (string, error) {
	return l.TryOn(CP, append([]string{l.Bin("nodebridge")}, args...)...)
}

// Bin returns the path, the same on every host, of a program that make has built.
func (l *Lab) Bin(name string) string { return filepath.Join(l.Root, "bin", name) }

// StockDNS installs kubeadm's CoreDNS add-on, with bin/stock as its image, and waits until both nodes reach it.
func (l *Lab) StockDNS(t testing.TB) {
	t.Helper()
	l.Script(t, "dns", l.Bin("stock"))
	l.WaitDNS(t)
}

// WaitDNS waits until CoreDNS has rolled out, and both nodes get answers from it.
func (l *Lab) WaitDNS(t testing.TB) {
	t.Helper()
	l.Kubectl(t, "-n", "kube-system", "rollout", "status", "deployment/coredns", "--timeout=120s")
	for _, node := range Nodes {
		EventuallyEqual(t, 30*time.Second, "10.96.0.1", func() (string, error) {
			return l.Dig(node, "@"+ClusterDNS, "+short", "kubernetes.default.svc.cluster.local")
		})
	}
}

// Scenario applies test/scenario/scenario.yaml, and waits until all of its pods run.
func (l *Lab) Scenario(t testing.TB) {
	t.Helper()
	l.Kubectl(t, "apply", "-f", filepath.Join(l.Root, "test", "scenario", "scenario.yaml"))
	const pods = 8
	Eventually(t, 2*time.Minute, func() error {
		out, err := l.TryKubectl("get", "pods", "-A", "-o", "name", "--field-selector=status.phase=Running,metadata.namespace!=kube-system")
		if err == nil && len(strings.Fields(out)) < pods {
			err = fmt.Errorf("want %d pods running, got:\n%s", pods, out)
		}
		return err
	})
}

// Dig runs dig on a host, with one try of two seconds.
func (l *Lab) Dig(host Host, args ...string) (string, error) {
	return l.TryOn(host, append([]string{"dig", "+time=2", "+tries=1"}, args...)...)
}
