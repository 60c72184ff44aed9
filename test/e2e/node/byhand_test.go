//go:build e2e

package node

import (
	"strings"
	"testing"

	"example.com/nodebridge/test/lab"
)

// manual is the node that the DaemonSet leaves to `node setup`.
const manual = lab.Node2

// mechanism sets a host up, checks it, breaks the cluster and the agent, and undoes it.
// disturb is what the host's own daemon does to our wiring.
func (w *world) mechanism(t *testing.T, found string, disturb func(), columns ...string) {
	before := w.state(t, manual)
	t.Cleanup(func() { _, _ = w.node(manual, "undo") })
	w.nodeFails(t, manual, "check", "the resolver is not wired", "nodebridge node setup")
	w.nodeSucceeds(t, manual, "setup --dry-run", found, "  + ", suffix)
	w.wantState(t, manual, before)

	w.nodeSucceeds(t, manual, "setup", found, "Wired to "+lab.ClusterDNS)
	w.nodeSucceeds(t, manual, "check rethink-0 redis.team-a.svc "+lab.OutsideName, "the host resolves rethink-0", lab.OutsideAddress+", as an outside name")
	contains(t, w.sh(t, manual, "grep ^search /etc/resolv.conf | tail -n 1"), "search example.test "+suffix)
	wired := w.state(t, manual)
	w.nodeSucceeds(t, manual, "setup", "wired already")
	w.wantState(t, manual, wired)
	w.forms(t, manual, columns...)

	disturb()
	w.awaitCheck(t, manual)
	var more []string
	if strings.Contains(found, "resolved") {
		more = []string{"nss-resolve"}
	}
	t.Run("cluster DNS dropped", func(t *testing.T) {
		w.dropClusterDNS(t, manual, "udp, tcp")
		w.outsideIsPrompt(t, manual, more...)
	})
	w.awaitCheck(t, manual)
	t.Run("agent killed", func(t *testing.T) {
		w.killAgent(t, manual)
		w.outsideIsPrompt(t, manual, more...)
		w.nodeFails(t, manual, "check", "the resolver is not wired", "which does not run")
	})
	w.nodeSucceeds(t, manual, "setup", "Wired to")
	w.awaitCheck(t, manual)
	w.forms(t, manual, "glibc")
	w.killAgent(t, manual)
	w.nodeSucceeds(t, manual, "undo", "Unwired")
	w.wantState(t, manual, before)

	w.nodeSucceeds(t, manual, "setup", "Wired to")
	w.awaitCheck(t, manual)
	w.nodeSucceeds(t, manual, "undo", "Unwired")
	w.wantState(t, manual, before)
	w.nodeSucceeds(t, manual, "undo", "nothing to undo")
	if out, err := w.TryOn(manual, "pgrep", "-af", "^[^ ]*/nodebridge node agent"); err == nil {
		t.Errorf("undo left an agent running: %s", out)
	}
}

func (w *world) byHand(t *testing.T) {
	t.Run("plain", func(t *testing.T) {
		w.mechanism(t, "Found a plain resolv.conf", func() { w.plain(t, manual, siteConf) }, "glibc", "Go", "musl otherwise")
	})
	t.Run("systemd-resolved", func(t *testing.T) {
		w.mechanism(t, "Found systemd-resolved", w.resolved(t, manual), "glibc", "Go", "nss-resolve", "musl with systemd-resolved")
	})
	t.Run("NetworkManager", func(t *testing.T) {
		w.mechanism(t, "Found dnsmasq run by NetworkManager", w.networkManager(t, manual), "glibc", "Go", "musl otherwise")
	})
	t.Run("systemd-resolved beside a plain file", w.resolvedBesidePlain)
	t.Run("unknown resolver", w.unknownResolver)
	t.Run("three nameservers", w.threeNameservers)
	t.Run("mounted file", w.mountedFile)
	t.Run("before kube-proxy", w.beforeKubeProxy)
	t.Run("check", w.checkTellsFaultsApart)
}

// resolvedBesidePlain has the daemon take its settings from the file that we edit.
func (w *world) resolvedBesidePlain(t *testing.T) {
	w.resolved(t, manual)
	w.plain(t, manual, siteConf)
	w.nameServices(t, manual, "files resolve [!UNAVAIL=return] dns")
	w.nodeSucceeds(t, manual, "setup", "glibc asks systemd-resolved too")
	w.awaitCheck(t, manual)
	w.forms(t, manual, "Go", "nss-resolve")
	w.nodeSucceeds(t, manual, "undo")
	if text := w.On(t, manual, "cat", uplink); strings.Contains(text, "127.0.0.153") {
		t.Errorf("stock CoreDNS would inherit:\n%s", text)
	}
}

// unknownResolver follows the advice that setup prints.
func (w *world) unknownResolver(t *testing.T) {
	t.Cleanup(func() { w.plain(t, manual, siteConf) })
	w.plain(t, manual, "nameserver 127.0.0.1\n")
	before := w.state(t, manual)
	const advice = "server=/" + suffix + "/cluster.local/svc/" + lab.ClusterDNS
	w.nodeFails(t, manual, "setup", "does not know", advice)
	w.wantState(t, manual, before)

	w.daemon(t, manual, "dnsmasq", "-k", "-C", "/dev/null", "--no-resolv", "--bind-interfaces", "-a", "127.0.0.1", "--server="+lab.SiteResolver, "--"+advice)
	w.plain(t, manual, "nameserver 127.0.0.1\nsearch "+suffix+"\n")
	w.awaitCheck(t, manual, "wired by other means")
}

// threeNameservers has only the one that ours pushes past the limit alive.
func (w *world) threeNameservers(t *testing.T) {
	t.Cleanup(func() { w.plain(t, manual, siteConf) })
	w.plain(t, manual, "search example.test\nnameserver 192.168.77.10\nnameserver 192.168.77.11\nnameserver "+lab.SiteResolver+"\n")
	w.nodeSucceeds(t, manual, "setup", "three nameservers", lab.SiteResolver+" stays")
	w.outsideIsPrompt(t, manual)
	w.nodeSucceeds(t, manual, "undo")
}

// mountedFile is a node that is itself a container.
func (w *world) mountedFile(t *testing.T) {
	w.sh(t, manual, "cp /etc/resolv.conf /run/resolv.conf; mount --bind /run/resolv.conf /etc/resolv.conf")
	t.Cleanup(func() { w.On(t, manual, "umount", "/etc/resolv.conf") })
	before := w.state(t, manual)
	w.nodeSucceeds(t, manual, "setup")
	w.nodeSucceeds(t, manual, "check")
	w.nodeSucceeds(t, manual, "undo")
	w.wantState(t, manual, before)
}

// beforeKubeProxy uses the control-plane host, which has no kube-proxy and no kubelet.
func (w *world) beforeKubeProxy(t *testing.T) {
	w.plain(t, lab.CP, siteConf)
	w.nodeFails(t, lab.CP, "setup", "--cluster-dns")
	w.nodeSucceeds(t, lab.CP, "setup --cluster-dns "+lab.ClusterDNS)
	w.outsideIsPrompt(t, lab.CP)
	w.nodeSucceeds(t, lab.CP, "undo")
}

func (w *world) checkTellsFaultsApart(t *testing.T) {
	w.nodeSucceeds(t, manual, "setup")
	t.Cleanup(func() { w.nodeSucceeds(t, manual, "undo") })
	for protocols, want := range map[string]string{"udp": "unreachable over UDP (no reply), though TCP works", "tcp": "unreachable over TCP"} {
		t.Run(protocols, func(t *testing.T) {
			w.dropClusterDNS(t, manual, protocols)
			w.nodeFails(t, manual, "check", want, "fix: allow "+strings.ToUpper(protocols))
		})
	}
	t.Run("no node", func(t *testing.T) {
		replica := w.Kubectl(t, "-n", "kube-system", "get", "endpointslices", "-l", "kubernetes.io/service-name=kube-dns",
			"-o", "jsonpath={.items[0].endpoints[?(@.conditions.ready==true)].addresses[0]}")
		w.nodeFails(t, lab.CP, "check --cluster-dns "+strings.Fields(replica)[0], "not seen as a node", "192.168.77.10", "--nodes")
	})
	t.Run("clash", func(t *testing.T) { w.nodeFails(t, manual, "check redis", "nodebridge explain redis") })
	t.Run("mDNS", func(t *testing.T) {
		w.awaitCheck(t, manual)
		w.avahi(t, manual)
		w.nodeFails(t, manual, "check", "mDNS swallows kubernetes.default.svc.cluster.local", "move mdns4")
		w.nameServices(t, manual, "files dns mdns4 [NOTFOUND=return]")
		w.nodeSucceeds(t, manual, "check")
	})
}
