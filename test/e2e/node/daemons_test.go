//go:build e2e

package node

import (
	"os"
	"testing"

	"example.com/nodebridge/test/lab"
)

// uplink is the file of systemd-resolved's that kubeadm has the kubelet hand to pods.
const uplink = "/run/systemd/resolve/resolv.conf"

// daemon runs a program on a host until the test ends, and shows its log if that fails.
func (w *world) daemon(t *testing.T, host lab.Host, command ...string) (stop func()) {
	log, stop := w.Start(t, host, w.tool(command...)...)
	t.Cleanup(func() {
		if text, _ := os.ReadFile(log); t.Failed() {
			t.Logf("%s:\n%s", command[0], text[max(0, len(text)-4000):])
		}
	})
	return stop
}

func (w *world) await(t *testing.T, host lab.Host, command ...string) {
	t.Helper()
	lab.Eventually(t, soon, func() error {
		_, err := w.TryOn(host, w.tool(command...)...)
		return err
	})
}

// systemBus starts D-Bus, with the users and policies that the daemons' packages would have installed.
func (w *world) systemBus(t *testing.T, host lab.Host) {
	w.sh(t, host, `
		for user in systemd-resolve avahi; do id $user || useradd --system --user-group --no-log-init $user; done
		mkdir -p /run/dbus /etc/dbus-1/system.d
		cp "$1"/usr/share/dbus-1/system.d/*.conf /etc/dbus-1/system.d/
		dbus-uuidgen >/etc/machine-id`, w.tools)
	w.daemon(t, host, "dbus-daemon", "--system", "--nofork", "--nopidfile")
	w.await(t, host, "dbus-send", "--system", "--print-reply", "--dest=org.freedesktop.DBus", "/", "org.freedesktop.DBus.GetId")
}

// resolved makes systemd-resolved the host's resolver, with the site's settings on eth0 as DHCP gives them.
// Calling restart also makes it forget what it was told.
func (w *world) resolved(t *testing.T, host lab.Host) (restart func()) {
	w.systemBus(t, host)
	w.WriteFile(t, host, "/etc/systemd/resolved.conf", "[Resolve]\nFallbackDNS=\nLLMNR=no\nMulticastDNS=no\n")
	stop := func() {}
	restart = func() {
		stop()
		w.sh(t, host, "rm -rf /run/systemd/resolve/netif; install -d -o systemd-resolve -g systemd-resolve /run/systemd/resolve")
		stop = w.daemon(t, host, w.tools+"/lib/systemd/systemd-resolved")
		w.await(t, host, w.tools+"/usr/bin/resolvectl", "dns", "eth0", lab.SiteResolver)
		w.await(t, host, w.tools+"/usr/bin/resolvectl", "domain", "eth0", "example.test")
		w.await(t, host, "grep", "-q", "^search.* example.test", "/run/systemd/resolve/stub-resolv.conf")
	}
	w.On(t, host, "ln", "-sf", "../run/systemd/resolve/stub-resolv.conf", "/etc/resolv.conf")
	t.Cleanup(func() { w.plain(t, host, siteConf) })
	restart()
	return restart
}

// networkManager makes NetworkManager's dnsmasq the host's resolver. Calling rewrite makes it write resolv.conf anew.
func (w *world) networkManager(t *testing.T, host lab.Host) (rewrite func()) {
	w.systemBus(t, host)
	w.WriteFile(t, host, "/etc/NetworkManager/NetworkManager.conf", `[main]
dns=dnsmasq
rc-manager=file
systemd-resolved=false
hostname-mode=none
auth-polkit=false
[keyfile]
unmanaged-devices=*
[global-dns]
searches=example.test
[global-dns-domain-*]
servers=`+lab.SiteResolver+"\n")
	w.sh(t, host, "mkdir -p /etc/NetworkManager/dnsmasq.d /run/NetworkManager; ln -sf /run/NetworkManager/resolv.conf /etc/resolv.conf")
	// This runs once NetworkManager has stopped, or it would start dnsmasq again and leave its files to the next test.
	t.Cleanup(func() {
		w.await(t, host, "sh", "-c", `pid=$(cat /run/NetworkManager/dnsmasq.pid) || exit 0; kill "$pid"; ! grep -qs . /proc/"$pid"/cmdline`)
		w.On(t, host, "rm", "-r", "/run/NetworkManager", "/etc/NetworkManager")
		w.plain(t, host, siteConf)
	})
	w.daemon(t, host, w.tools+"/usr/sbin/NetworkManager", "--debug")
	rewrite = func() {
		const dnsFiles = "uint32:2"
		w.await(t, host, "dbus-send", "--system", "--print-reply", "--dest=org.freedesktop.NetworkManager",
			"/org/freedesktop/NetworkManager", "org.freedesktop.NetworkManager.Reload", dnsFiles)
	}
	rewrite()
	w.await(t, host, "grep", "-q", "^nameserver 127", "/etc/resolv.conf")
	w.await(t, host, "getent", "ahosts", "www")
	return rewrite
}

// nameServices sets the hosts line of nsswitch.conf until the test ends.
func (w *world) nameServices(t *testing.T, host lab.Host, services string) {
	old := w.On(t, host, "cat", "/etc/nsswitch.conf")
	t.Cleanup(func() { w.WriteFile(t, host, "/etc/nsswitch.conf", old+"\n") })
	w.WriteFile(t, host, "/etc/nsswitch.conf", "hosts: "+services+"\n")
}

// avahi makes the host send all of .local to multicast DNS, and stop there.
func (w *world) avahi(t *testing.T, host lab.Host) {
	w.sh(t, host, "id avahi || useradd --system --user-group --no-log-init avahi")
	w.WriteFile(t, host, "/etc/avahi/avahi-daemon.conf", "[server]\nenable-dbus=no\nallow-interfaces=eth0\n")
	w.WriteFile(t, host, "/etc/mdns.allow", ".local\n")
	w.nameServices(t, host, "files mdns4 [NOTFOUND=return] dns")
	w.daemon(t, host, w.tools+"/usr/sbin/avahi-daemon", "--no-chroot", "--no-rlimits")
	w.await(t, host, "test", "-S", "/run/avahi-daemon/socket")
}
