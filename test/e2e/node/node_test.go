//go:build e2e

// Package node tests the wiring of nodes on a real cluster, with each resolver's real daemon.
package node

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"example.com/nodebridge/test/lab"
)

const agentLabel = "app.kubernetes.io/name=nodebridge-agent"

// TestNodes is one cluster's story, as starting a cluster for each step would take too long.
func TestNodes(t *testing.T) {
	w := start(t)
	w.startServers(t)
	unwired := w.state(t, lab.Node1)
	podsBefore := w.podAnswers(t, "before")
	contains(t, podsBefore, "Default glibc www "+lab.OutsideAddress, "ClusterFirst musl rethink-service 10.96.3.1", "Default go glusterfs-server status 2")

	t.Run("stock", func(t *testing.T) {
		t.Run("mount fails", w.mountFails)
		t.Run("pull fails", w.pullFails)
		w.nodeFails(t, lab.Node1, "check", "not running nodebridge", "nodebridge install")
		w.nodeFails(t, lab.Node1, "setup", "not running nodebridge")
		w.wantState(t, lab.Node1, unwired)
	})

	w.Kubectl(t, "taint", "node", "node2", "node-role.kubernetes.io/control-plane:NoSchedule")
	t.Log(w.install(t))
	for _, node := range lab.Nodes {
		w.nodeSucceeds(t, node, "check brick-0")
	}

	t.Run("agent", func(t *testing.T) {
		t.Run("mount works", w.mountWorks)
		t.Run("pull works", w.pullWorks)
		t.Run("pods see no change", func(t *testing.T) {
			if diff := cmp.Diff(podsBefore, w.podAnswers(t, "after")); diff != "" {
				t.Errorf("pods' answers (-before +after):\n%s", diff)
			}
			contains(t, w.Kubectl(t, "exec", "default-after", "--", "cat", "/etc/resolv.conf"), "127.0.0.153", suffix)
		})
		t.Run("CoreDNS restarts", w.corednsRestarts)
		t.Run("second install", func(t *testing.T) {
			pods := []string{"-n", "kube-system", "get", "pods", "-l", agentLabel, "-o", "name"}
			before := w.Kubectl(t, pods...)
			w.install(t)
			if after := w.Kubectl(t, pods...); after != before {
				t.Errorf("the agent's pods were\n%s\nand are\n%s", before, after)
			}
		})
		t.Run("fewer capabilities", func(t *testing.T) {
			w.Kubectl(t, "-n", "kube-system", "patch", "daemonset", "nodebridge-agent", "-p",
				`{"spec":{"template":{"spec":{"containers":[{"name":"agent","securityContext":{"capabilities":{"add":["NET_BIND_SERVICE"]}}}]}}}}`)
			w.Kubectl(t, "-n", "kube-system", "rollout", "status", "daemonset/nodebridge-agent", "--timeout=60s")
			w.nodeSucceeds(t, lab.Node1, "check")
			w.install(t) // gives them back
		})
		t.Run("DHCP", func(t *testing.T) {
			w.plain(t, lab.Node1, "domain example.test\nnameserver "+lab.SiteResolver+"\n")
			w.awaitCheck(t, lab.Node1)
			w.plain(t, lab.Node1, siteConf)
			w.awaitCheck(t, lab.Node1)
		})
		t.Run("killed", w.agentKilled)
		t.Run("systemd-resolved", w.agentOnResolved)
		t.Run("NetworkManager", func(t *testing.T) {
			w.networkManager(t, lab.Node1)
			w.awaitCheck(t, lab.Node1, "wired to the relay at 127.0.0.153: dnsmasq run by NetworkManager")
		})
		w.nodeFails(t, lab.Node1, "undo", "nodebridge uninstall")
	})

	w.Kubectl(t, "label", "node", string(manual), "nodebridge/agent=off")
	w.wantState(t, manual, unwired)
	w.Kubectl(t, "-n", "kube-system", "wait", "--for=delete", "pods", "-l", agentLabel, "--field-selector=spec.nodeName="+string(manual))
	t.Run("by hand", w.byHand)

	t.Run("a node that cannot be wired", func(t *testing.T) {
		w.plain(t, manual, "nameserver "+lab.SiteResolver+"\noptions rotate\n")
		before := w.state(t, manual)
		w.Kubectl(t, "label", "node", string(manual), "nodebridge/agent-")
		if _, err := w.TryNodebridge("install", "--image", lab.Image, "--node-agent"); err == nil {
			t.Error("install succeeded")
		} else {
			t.Log(err)
			contains(t, err.Error(), "node2: ", "Delete `rotate`", "nodebridge/agent=off")
		}
		w.wantState(t, manual, before)

		w.plain(t, manual, siteConf)
		w.install(t)
		w.nodeSucceeds(t, manual, "check")
	})

	t.Run("uninstall", func(t *testing.T) {
		// The kubelet restarts a container at once the first time, and after ten seconds the second.
		w.killAgent(t, manual)
		w.awaitCheck(t, manual)
		w.killAgent(t, manual)
		t.Log(w.Nodebridge(t, "uninstall"))
		for _, node := range lab.Nodes {
			w.wantState(t, node, unwired)
		}
		if left := w.Kubectl(t, "-n", "kube-system", "get", "daemonsets,pods", "-l", agentLabel, "-o", "name"); left != "" {
			t.Errorf("uninstall left %s", left)
		}
		w.WaitDNS(t)
		w.corednsIsCalm(t)
		// Stock CoreDNS would forward to itself if it had started on a wired node. Our own pods take a while to go.
		lab.EventuallyEqual(t, soon, "nameserver "+lab.SiteResolver, func() (string, error) {
			var lines []string
			for _, node := range lab.Nodes {
				out, _ := w.TryOn(node, "sh", "-c", `for pid in $(pgrep -x coredns); do grep ^nameserver /proc/$pid/root/etc/resolv.conf; done`)
				lines = append(lines, strings.FieldsFunc(out, func(r rune) bool { return r == '\n' })...)
			}
			return strings.Join(slices.Compact(lines), "\n"), nil
		})
	})
}

func (w *world) install(t *testing.T) string {
	t.Helper()
	return w.Nodebridge(t, "install", "--image", lab.Image, "--node-agent")
}

// corednsRestarts gives CoreDNS's own pods the wired resolv.conf.
func (w *world) corednsRestarts(t *testing.T) {
	w.Kubectl(t, "-n", "kube-system", "rollout", "restart", "deployment/coredns")
	w.WaitDNS(t)
	lab.Eventually(t, soon, func() error {
		return lacks(w.On(t, lab.Node1, "dig", "+short", "TXT", "_upstreams."+suffix), "127.0.0.153", "state=skipped", lab.SiteResolver, "state=healthy")
	})
	w.corednsIsCalm(t)
	w.awaitCheck(t, lab.Node1)
}

func (w *world) corednsIsCalm(t *testing.T) {
	restarts := w.Kubectl(t, "-n", "kube-system", "get", "pods", "-l", "k8s-app=kube-dns", "-o", "jsonpath={..restartCount}")
	if restarts == "" || strings.Trim(restarts, "0 ") != "" {
		t.Errorf("CoreDNS's restart counts are %q", restarts)
	}
	contains(t, w.Kubectl(t, "exec", "clusterfirst-before", "--", "/lookup/glibc", lab.OutsideName), lab.OutsideAddress)
}

func (w *world) agentKilled(t *testing.T) {
	// The kubelet would start it again before we had looked.
	kubelet := w.On(t, lab.Node1, "pgrep", "-x", "kubelet")
	func() {
		w.sh(t, lab.Node1, `kill -STOP "$1"`, kubelet)
		defer w.sh(t, lab.Node1, `kill -CONT "$1"`, kubelet)
		w.killAgent(t, lab.Node1)
		contains(t, w.state(t, lab.Node1), "nameserver 127.0.0.153")
		w.outsideIsPrompt(t, lab.Node1)
	}()
	lab.EventuallyEqual(t, soon, "10.96.1.1", func() (string, error) { return w.lookup(t, lab.Node1, "glibc", "glusterfs-server"), nil })
}

// agentOnResolved changes a node's mechanism under its running agent.
func (w *world) agentOnResolved(t *testing.T) {
	w.resolved(t, lab.Node1)
	w.awaitCheck(t, lab.Node1, "wired to the relay at 169.254.53.153: systemd-resolved")
	if servers := w.On(t, lab.Node1, "grep", "^nameserver", uplink); servers != "nameserver "+lab.SiteResolver {
		t.Errorf("the file that the kubelet hands to CoreDNS has:\n%s", servers)
	}
	lab.EventuallyEqual(t, soon, "search example.test "+suffix, func() (string, error) {
		return w.TryOn(lab.Node1, "sh", "-c", "grep ^search "+uplink+" | tail -n 1")
	})
	out, _ := w.TryKubectl("exec", "clusterfirst-before", "--", "nslookup", "-type=a", "glusterfs-server."+suffix+".", "169.254.53.153")
	contains(t, out, "REFUSED")

	// Some distributions have programs skip the stub, and read this file.
	owner := w.On(t, lab.Node1, "stat", "-c", "%a %U", uplink)
	w.On(t, lab.Node1, "ln", "-sf", uplink, "/etc/resolv.conf")
	w.awaitCheck(t, lab.Node1, uplink)
	contains(t, w.On(t, lab.Node1, "stat", "-c", "%a %U", uplink), owner)
	w.forms(t, lab.Node1, "glibc", "nss-resolve")
}
