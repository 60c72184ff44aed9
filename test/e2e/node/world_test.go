//go:build e2e

package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/nodebridge/test/lab"
)

const (
	suffix = "nodebridge.cluster.local"
	// siteConf is a node's resolv.conf before any wiring. Like many real ones, it lacks its final newline.
	siteConf = "# Written by the site's admin.\nnameserver " + lab.SiteResolver + "\noptions edns0\nsearch example.test"
	// soon is for what takes a second or two on an idle machine.
	soon = 30 * time.Second
	// noWait is far more than five lookups take, and less than one resolver timeout.
	noWait = 4 * time.Second
)

// world is the lab, with the programs that these tests add to it.
type world struct {
	*lab.Lab
	// tools is where fetch-tools has unpacked its packages, and bin has our lookup programs.
	tools, bin string
}

func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0"), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", name, strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// start gives a cluster with stock CoreDNS and the scenario.
func start(t *testing.T) *world {
	for _, file := range []string{"/usr/sbin/glusterd", "/usr/sbin/mount.glusterfs", "/usr/bin/getfattr", "/usr/bin/dbus-daemon", "/usr/bin/openssl"} {
		if _, err := os.Stat(file); err != nil {
			t.Fatalf("%v; install glusterfs-server, glusterfs-client, attr, dbus and openssl", err)
		}
	}
	w := &world{tools: run(t, "./fetch-tools"), bin: t.TempDir()}
	run(t, "go", "build", "-o", filepath.Join(w.bin, "go"), "./testdata/lookup")
	musl := w.tools + "/usr/lib/x86_64-linux-musl"
	run(t, "gcc", "-static", "-nostdinc", "-nostdlib", "-isystem", w.tools+"/usr/include/x86_64-linux-musl", "-o", filepath.Join(w.bin, "musl"),
		musl+"/crt1.o", musl+"/crti.o", "testdata/lookup.c", musl+"/libc.a", "-lgcc", musl+"/crtn.o")
	run(t, "gcc", "-static", "-o", filepath.Join(w.bin, "glibc"), "testdata/lookup.c")
	image := lab.BuildImage(t)

	w.Lab = lab.Up(t, lab.Options{})
	t.Cleanup(func() {
		if t.Failed() {
			out, _ := w.TryKubectl("-n", "kube-system", "logs", "-l", agentLabel, "--prefix", "--tail=30")
			t.Logf("the agents' logs:\n%s", out)
		}
	})
	for _, node := range lab.Nodes {
		w.plain(t, node, siteConf)
	}
	w.Load(t, image)
	w.StockDNS(t)
	w.Scenario(t)
	return w
}

func (w *world) sh(t *testing.T, host lab.Host, script string, args ...string) string {
	t.Helper()
	return w.On(t, host, append([]string{"sh", "-ec", script, "sh"}, args...)...)
}

// tool gives the command line for a program that may need the unpacked libraries.
func (w *world) tool(command ...string) []string {
	dirs := []string{w.tools + "/usr/lib/x86_64-linux-gnu", w.tools + "/lib/x86_64-linux-gnu", w.tools + "/usr/lib/x86_64-linux-gnu/systemd"}
	return append([]string{"env", "LD_LIBRARY_PATH=" + strings.Join(dirs, ":")}, command...)
}

// plain replaces resolv.conf in one step, as a DHCP client does.
func (w *world) plain(t *testing.T, host lab.Host, content string) {
	t.Helper()
	w.WriteFile(t, host, "/etc/resolv.conf.new", content)
	w.On(t, host, "mv", "/etc/resolv.conf.new", "/etc/resolv.conf")
}

// state is all that wiring could change on a host: the file's bytes, kind, mode and owner, and our link.
func (w *world) state(t *testing.T, host lab.Host) string {
	t.Helper()
	return w.sh(t, host, `stat -c %N /etc/resolv.conf; stat -Lc '%a %u:%g' /etc/resolv.conf; cat /etc/resolv.conf; echo '<end>'
		ip -br link | grep nodebridge || true; ls -A /etc | grep nodebridge || true`)
}

func (w *world) wantState(t *testing.T, host lab.Host, want string) {
	t.Helper()
	lab.EventuallyEqual(t, soon, want, func() (string, error) { return w.state(t, host), nil })
}

// node runs `nodebridge node` with no kubeconfig, and gives all that it printed.
func (w *world) node(host lab.Host, args ...string) (string, error) {
	command := w.tool(append([]string{"KUBECONFIG=/nonexistent", w.Bin("nodebridge"), "node"}, args...)...)
	return w.TryOn(host, append([]string{"sh", "-c", `exec "$@" 2>&1`, "sh"}, command...)...)
}

func (w *world) nodeSucceeds(t *testing.T, host lab.Host, command string, want ...string) {
	t.Helper()
	out, err := w.node(host, strings.Fields(command)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("nodebridge node %s\n%s", command, out)
	contains(t, out, want...)
}

func (w *world) nodeFails(t *testing.T, host lab.Host, command string, want ...string) {
	t.Helper()
	out, err := w.node(host, strings.Fields(command)...)
	if err == nil {
		t.Fatalf("nodebridge node %s succeeded:\n%s", command, out)
	}
	t.Logf("nodebridge node %s\n%s", command, out)
	contains(t, out, want...)
}

func (w *world) awaitCheck(t *testing.T, host lab.Host, want ...string) {
	t.Helper()
	lab.Eventually(t, soon, func() error {
		out, err := w.node(host, "check")
		return errors.Join(err, lacks(out, want...))
	})
}

func lacks(text string, want ...string) error {
	for _, part := range want {
		if !strings.Contains(text, part) {
			return fmt.Errorf("want %q in:\n%s", part, text)
		}
	}
	return nil
}

func contains(t *testing.T, text string, want ...string) {
	t.Helper()
	if err := lacks(text, want...); err != nil {
		t.Error(err)
	}
}

// lookup gives the first address that a resolver finds, or nothing.
func (w *world) lookup(t *testing.T, host lab.Host, resolver, name string) string {
	t.Helper()
	command := map[string][]string{
		"glibc":       {"getent", "ahosts"},
		"glibc, IPv6": {"getent", "hosts"}, // asks for AAAA first, and so walks the whole search list for most names
		"nss-resolve": w.tool("getent", "-s", "resolve", "ahosts"),
		"Go":          {filepath.Join(w.bin, "go")},
		"musl":        {filepath.Join(w.bin, "musl")},
	}[resolver]
	out, err := w.TryOn(host, append(command, name)...)
	if exit, ok := errors.AsType[*exec.ExitError](err); err != nil && (!ok || exit.ExitCode() != 2) {
		t.Fatal(err)
	}
	address, _, _ := strings.Cut(out, " ")
	return address
}

// outsideIsPrompt fails if the site's names, or one that exists nowhere, meet a resolver's timeout.
func (w *world) outsideIsPrompt(t *testing.T, host lab.Host, more ...string) {
	t.Helper()
	for _, resolver := range append([]string{"glibc, IPv6", "glibc", "Go", "musl"}, more...) {
		began := time.Now()
		for _, q := range [][2]string{
			{lab.OutsideName, lab.OutsideAddress}, {"www", lab.OutsideAddress}, {lab.OutsideName + ".", lab.OutsideAddress},
			{"nowhere.example.test", ""}, {lab.OutsideName, lab.OutsideAddress},
		} {
			if got := w.lookup(t, host, resolver, q[0]); got != q[1] {
				t.Errorf("%s: %s is %q, want %q", resolver, q[0], got, q[1])
			}
		}
		took := time.Since(began).Round(time.Millisecond)
		t.Logf("%s: five outside lookups took %v", resolver, took)
		if took > noWait {
			t.Errorf("%s: outside names waited", resolver)
		}
	}
}

// dropClusterDNS drops the host's packets for the Service without a word, until the test ends.
func (w *world) dropClusterDNS(t *testing.T, host lab.Host, protocols string) {
	t.Helper()
	// On the way back, since a rule on the way out would give the sender an error at once.
	w.On(t, host, "nft", "table ip test { chain in { type filter hook input priority 0; meta l4proto { "+protocols+" } ct original ip daddr "+lab.ClusterDNS+" drop; }; }")
	t.Cleanup(func() { w.On(t, host, "nft", "delete table ip test") })
}

// killAgent gives the host's agent no chance to clean up.
func (w *world) killAgent(t *testing.T, host lab.Host) {
	t.Helper()
	pid := w.On(t, host, "pgrep", "-f", "^[^ ]*/nodebridge node agent")
	w.sh(t, host, `kill -KILL "$1"`, pid)
	w.await(t, host, "sh", "-c", `! grep -qs . /proc/"$1"/cmdline`, "sh", pid)
}
