//go:build e2e

// Package cluster tests install, uninstall and the names on the lab's cluster.
package cluster

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"example.com/nodebridge/test/lab"
)

// cluster is a lab with kubeadm's CoreDNS, our image, and the programs of a fresh clone.
type cluster struct {
	*lab.Lab
	build build
}

func TestCluster(t *testing.T) {
	b := buildFromClone(t)

	t.Run("iptables", func(t *testing.T) {
		c := up(t, b, lab.IPTables)
		c.steps(t, step{"mistakes change nothing", c.testMistakes}, step{"failed rollout", c.testFailedRollout},
			step{"life cycle", c.testLifeCycle}, step{"loopback", c.testLoopback}, step{"air gap", c.testAirGap})
	})
	t.Run("nftables", func(t *testing.T) {
		c := up(t, b, lab.NFTables)
		c.steps(t, step{"life cycle", c.testLifeCycle}, step{"loopback", c.testLoopback}, step{"back to the crash", c.testBackToTheCrash})
	})
	t.Run("distributions", func(t *testing.T) {
		c := up(t, b, lab.IPTables)
		c.steps(t, step{"kubeadm upgrade", c.testKubeadmUpgrade}, step{"k3s layout", c.testK3sLayout}, step{"kustomize", c.testKustomize})
	})
}

type step struct {
	name string
	run  func(*testing.T)
}

// steps stops at the first that fails, as each starts from what the last one left.
func (c cluster) steps(t *testing.T, steps ...step) {
	for _, s := range steps {
		if !t.Run(s.name, s.run) {
			return
		}
	}
}

func up(t *testing.T, b build, mode lab.ProxyMode) cluster {
	c := cluster{lab.Up(t, lab.Options{ProxyMode: mode}), b}
	c.Script(t, "dns", c.Bin("stock"))
	c.Load(t, b.image)
	c.Scenario(t)
	c.WaitDNS(t)
	return c
}

// build is what `make build image` gives in a clone of the repository.
type build struct{ nodebridge, image string }

// buildFromClone shows that the programs need nothing from the checkout that is not in git. Changes that are
// not committed yet are laid over the clone, so that the suite tests what the developer sees.
func buildFromClone(t *testing.T) build {
	root, dir := lab.Root(t), t.TempDir()
	run(t, dir, "git", "clone", "--quiet", "file://"+root, ".")
	for _, args := range [][]string{{"diff", "-z", "--name-only", "--no-renames", "HEAD"}, {"ls-files", "-z", "--others", "--exclude-standard"}} {
		for name := range strings.FieldsFuncSeq(run(t, root, "git", args...), func(r rune) bool { return r == 0 }) {
			if _, err := os.Lstat(filepath.Join(root, name)); err == nil {
				run(t, root, "cp", "-P", "--parents", "--", name, dir)
			} else {
				run(t, dir, "rm", "-f", "--", name)
			}
		}
	}
	run(t, dir, "make", "bin/nodebridge", "image", "IMAGE="+lab.Image)
	return build{filepath.Join(dir, "bin", "nodebridge"), filepath.Join(dir, "bin", "image.tar")}
}

func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", cmd, err, out, &stderr)
	}
	return string(out)
}

// nodebridge returns both streams of a run that must succeed.
func (c cluster) nodebridge(t *testing.T, args ...string) string {
	t.Helper()
	out := c.On(t, lab.CP, c.command(args)...)
	return out
}

// refused returns both streams of a run that must fail.
func (c cluster) refused(t *testing.T, args ...string) string {
	t.Helper()
	out, err := c.TryOn(lab.CP, c.command(args)...)
	if err == nil {
		t.Fatalf("nodebridge %s succeeded:\n%s", strings.Join(args, " "), out)
	}
	return out
}

func (c cluster) command(args []string) []string {
	return append([]string{"sh", "-c", `exec "$@" --timeout=90s 2>&1`, "sh", c.build.nodebridge}, args...)
}

func (c cluster) system(t *testing.T, args ...string) string {
	t.Helper()
	return c.Kubectl(t, append([]string{"-n", "kube-system"}, args...)...)
}

func (c cluster) image(t *testing.T) string {
	return c.system(t, "get", "deployment/coredns", "-o", "jsonpath={.spec.template.spec.containers[0].image}")
}

// snapshot is all that uninstall or a rollback must leave as it was.
func (c cluster) snapshot(t *testing.T) string {
	t.Helper()
	return strings.Join([]string{
		c.system(t, "get", "deployment/coredns", "-o", "jsonpath={.spec.template.spec}{.spec.strategy}{.spec.template.metadata.annotations.nodebridge/corefile}"),
		c.system(t, "get", "configmap/coredns", "-o", "jsonpath={.data.Corefile}"),
		c.system(t, "get", "configmaps,clusterroles,clusterrolebindings,daemonsets", "-o", "name"),
		c.system(t, "get", "pods", "-l", "app.kubernetes.io/managed-by=nodebridge", "-o", "name"),
	}, "\n")
}

func (c cluster) wantSnapshot(t *testing.T, want string) {
	t.Helper()
	if diff := cmp.Diff(want, c.snapshot(t)); diff != "" {
		t.Errorf("the cluster is not as it was (-before +after):\n%s", diff)
	}
}

// editCorefile replaces text in a ConfigMap's Corefile, as an operator would.
func (c cluster) editCorefile(t *testing.T, configMap, old, with string) {
	t.Helper()
	text := c.system(t, "get", "configmap", configMap, "-o", "jsonpath={.data.Corefile}")
	mention(t, text, old)
	c.setKey(t, configMap, "Corefile", strings.Replace(text, old, with, 1)+"\n")
}

func (c cluster) setKey(t *testing.T, configMap, key, value string) {
	t.Helper()
	patch, err := json.Marshal(map[string]any{"data": map[string]string{key: value}})
	if err != nil {
		t.Fatal(err)
	}
	c.system(t, "patch", "configmap", configMap, "--type=merge", "-p", string(patch))
}

func mention(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("want %q in:\n%s", want, text)
		}
	}
}
