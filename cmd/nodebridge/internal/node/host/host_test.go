package host

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var settings = Settings{ClusterDNS: netip.MustParseAddr("10.96.0.10"), Zone: "cluster.local", Suffix: "nodebridge.cluster.local"}

// fakeResolved stands in for the daemon, which test/e2e/node runs for real.
type fakeResolved struct{ running, linked bool }

func (f *fakeResolved) Running(context.Context) bool            { return f.running }
func (f *fakeResolved) Attached(context.Context, Settings) bool { return f.linked }
func (f *fakeResolved) HasLink() bool                           { return f.linked }
func (f *fakeResolved) Detach() error                           { f.linked = false; return nil }
func (f *fakeResolved) Attach(_ context.Context, _ Settings, listen func() error) error {
	f.linked = true
	return listen()
}

// files maps a path to its content, or to "-> TARGET".
type files map[string]string

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (f files) write(t *testing.T, root Root) {
	t.Helper()
	for name, content := range f {
		name = root.Join(name)
		must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		must(t, os.RemoveAll(name))
		if target, ok := strings.CutPrefix(content, "-> "); ok {
			must(t, os.Symlink(target, name))
		} else {
			must(t, os.WriteFile(name, []byte(content), 0o644))
		}
	}
}

func machine(t *testing.T, f files) *Host {
	t.Helper()
	h := &Host{
		Root: Root(t.TempDir()), Resolved: &fakeResolved{running: true},
		Name:     func() string { return "node1" },
		OwnAddrs: func() []netip.Addr { return []netip.Addr{netip.MustParseAddr("192.0.2.11")} },
	}
	f.write(t, h.Root)
	return h
}

func wire(t *testing.T, h *Host) {
	t.Helper()
	p, err := h.Plan(t.Context(), settings)
	must(t, err)
	must(t, h.Wire(t.Context(), p, settings, func(netip.Addr) error { return nil }))
}

func wantFile(t *testing.T, h *Host, name, want string) {
	t.Helper()
	if got, err := h.Root.Read(name); got != want || err != nil {
		t.Errorf("%s is %q, %v; want %q", name, got, err, want)
	}
}

func TestMachines(t *testing.T) {
	const site, stub = "nameserver 192.0.2.1\nsearch example.test\n", "nameserver 127.0.0.53\noptions edns0 trust-ad\n"
	for name, c := range map[string]struct {
		files          files
		mechanism      Mechanism
		loopback, link bool
		search, note   string
	}{
		"Debian": {files: files{resolvConf: site}, mechanism: Plain, loopback: true, search: "example.test"},
		"Raspberry Pi with resolvconf": {
			files:     files{resolvConf: "-> resolvconf/run/resolv.conf", "/etc/resolvconf/run": "-> /run/resolvconf", "/run/resolvconf/resolv.conf": "domain lan\nnameserver 192.0.2.1\n"},
			mechanism: Plain, loopback: true, search: "lan",
		},
		"Ubuntu 24.04": {
			files:     files{resolvConf: "-> ../run/systemd/resolve/stub-resolv.conf", stubFile: stub + "search .\n"},
			mechanism: SystemResolved, link: true,
		},
		"Ubuntu 24.04, where the daemon put the suffix first": {
			files:     files{resolvConf: "-> " + stubFile, stubFile: stub + "search nodebridge.cluster.local example.test\n"},
			mechanism: SystemResolved, link: true, search: "example.test",
		},
		"a copy of the stub file": {files: files{resolvConf: stub + "search lan\n"}, mechanism: SystemResolved, link: true, search: "lan"},
		"the static stub file":    {files: files{resolvConf: "-> /usr/lib/systemd/resolv.conf"}, mechanism: SystemResolved, link: true, note: "bare names"},
		"Flatcar":                 {files: files{resolvConf: "-> " + uplinkFile, uplinkFile: site}, mechanism: SystemResolved, loopback: true, link: true},
		"Fedora with a file of its own": {
			files:     files{resolvConf: site, "/etc/nsswitch.conf": "hosts: files resolve [!UNAVAIL=return] dns\n"},
			mechanism: Plain, loopback: true, link: true, search: "example.test",
		},
		"Ubuntu 16.04 desktop": {
			files:     files{resolvConf: "-> /var/run/NetworkManager/resolv.conf", "/run/NetworkManager/resolv.conf": "nameserver 127.0.1.1\nsearch lan\n", "/run/NetworkManager/dnsmasq.pid": "1\n"},
			mechanism: NetworkManager, loopback: true, search: "lan",
		},
		"RHEL before dnsmasq starts": {
			files:     files{resolvConf: "search lan\nnameserver 127.0.0.1\n", "/etc/NetworkManager/conf.d/dns.conf": "[main]\r\ndns = dnsmasq\r\n"},
			mechanism: NetworkManager, loopback: true, search: "lan",
		},
		"three servers": {files: files{resolvConf: site + "nameserver 192.0.2.2\nnameserver 2001:db8::3\n"}, mechanism: Plain, loopback: true, note: "2001:db8::3 stays"},
		"Alpine":        {files: files{resolvConf: site, "/etc/alpine-release": "3.22\n"}, mechanism: Plain, loopback: true, note: "musl asks"},
		"ndots":         {files: files{resolvConf: site + "options ndots:5 # rotate\n"}, mechanism: Plain, loopback: true, note: "ndots:5"},
		"a long list":   {files: files{resolvConf: site + "search " + strings.Repeat("abcdefghi.", 15) + "test\n"}, mechanism: Plain, loopback: true, note: "musl"},
	} {
		t.Run(name, func(t *testing.T) {
			h := machine(t, c.files)
			p, err := h.Plan(t.Context(), settings)
			must(t, err)
			if p.Mechanism != c.mechanism || p.Loopback != c.loopback || p.Link != c.link || h.Wired(t.Context(), p, settings) {
				t.Errorf("got %+v", p)
			}
			if notes := strings.Join(p.Warnings, "\n"); !strings.Contains(notes, c.note) || c.note == "" && notes != "" {
				t.Errorf("the warnings are %q, want %q", notes, c.note)
			}
			wire(t, h)
			text, _ := h.Root.Read(resolvConf)
			if got := strings.Join(searchOf(text), " "); c.search != "" && got != c.search+" "+settings.Suffix {
				t.Errorf("the search list is %q", got)
			}
			if p, err = h.Plan(t.Context(), settings); err != nil || !h.Wired(t.Context(), p, settings) {
				t.Errorf("after wiring, the plan is %+v, %v", p, err)
			}
			must(t, h.Unwire())
			for name, content := range c.files {
				if target, err := os.Readlink(h.Root.Join(name)); err != nil || "-> "+target != content {
					wantFile(t, h, name, content)
				}
			}
			if h.Resolved.HasLink() {
				t.Error("the link is still there")
			}
		})
	}
}

func TestHostsThatAreLeftAlone(t *testing.T) {
	const byHand = "server=/nodebridge.cluster.local/cluster.local/svc/10.96.0.10"
	for name, c := range map[string]struct {
		files files
		want  string
	}{
		"Unbound":              {files{resolvConf: "nameserver ::1\n"}, byHand},
		"Docker":               {files{resolvConf: "nameserver 127.0.0.11\n"}, byHand},
		"Pi-hole":              {files{resolvConf: "nameserver 192.0.2.11\n"}, byHand},
		"a local second":       {files{resolvConf: "nameserver 192.0.2.1\nnameserver 127.1\n"}, byHand},
		"dnsmasq turned off":   {files{resolvConf: "nameserver 127.0.0.1\n", "/etc/NetworkManager/NetworkManager.conf": "dns=dnsmasq\n", "/etc/NetworkManager/conf.d/z.conf": "dns=none\n#dns=dnsmasq\n"}, byHand},
		"cluster DNS by hand":  {files{resolvConf: "nameserver 10.96.0.10\nnameserver 192.0.2.1\n"}, "Delete that line"},
		"rotate":               {files{resolvConf: "nameserver 192.0.2.1\noptions timeout:1 rotate\r\n"}, "Delete `rotate`"},
		"no server":            {files{resolvConf: "nameserver dns.example.test\n"}, "names no server"},
		"no file":              {files{}, "is missing"},
		"a link out of sight":  {files{resolvConf: "-> /nix/store/resolv.conf"}, "outside /etc and /run"},
		"a link that goes far": {files{resolvConf: "-> ../../../../../../nowhere/resolv.conf"}, `"/nowhere/resolv.conf"`},
		"UTF-16":               {files{resolvConf: "\xff\xfen\x00s\x00"}, "UTF-8"},
		"CR":                   {files{resolvConf: "nameserver 192.0.2.1\rsearch lan\r"}, "LF line ends"},
	} {
		t.Run(name, func(t *testing.T) {
			h := machine(t, c.files)
			_, err := h.Plan(t.Context(), settings)
			if _, ok := errors.AsType[*UnsupportedError](err); !ok || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
			if edits, err := h.Removals(); len(edits) > 0 || err != nil {
				t.Errorf("undo would do %+v, %v", edits, err)
			}
		})
	}
}

func TestTheFileThatPodsInherit(t *testing.T) {
	const site, copied = "nameserver 192.0.2.1\nsearch nodebridge.cluster.local lan\n", "nameserver 127.0.0.153\n"
	h := machine(t, files{resolvConf: "-> " + stubFile, stubFile: "nameserver 127.0.0.53\n", uplinkFile: copied + site})
	wire(t, h)
	wantFile(t, h, uplinkFile, site+marked("search lan nodebridge.cluster.local"))
	files{uplinkFile: copied + site}.write(t, h.Root)
	must(t, h.Unwire())
	wantFile(t, h, uplinkFile, site)
}

func TestTheHostsOwnDomainStays(t *testing.T) {
	for text, want := range map[string]string{
		"nameserver 192.0.2.1\n":           "example.test " + settings.Suffix,
		"nameserver 192.0.2.1\nsearch .\n": settings.Suffix,
	} {
		h := machine(t, files{resolvConf: text})
		h.Name = func() string { return "node1.example.test" }
		p, err := h.Plan(t.Context(), settings)
		if got := strings.Join(searchOf(p.Edit.After), " "); got != want || err != nil {
			t.Errorf("%q: the search list is %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestWritesAreAtomicAndKeepTheMode(t *testing.T) {
	const site = "nameserver 192.0.2.1\n"
	h := machine(t, files{resolvConf: site})
	name := h.Root.Join(resolvConf)
	must(t, os.Chmod(name, 0o444))
	must(t, os.Link(name, h.Root.Join("reader")))
	wire(t, h)
	wantFile(t, h, "/reader", site)
	if info, err := os.Stat(name); err != nil || info.Mode() != 0o444 {
		t.Errorf("got %v, %v", info, err)
	}
	if left, _ := os.ReadDir(filepath.Dir(name)); len(left) != 1 {
		t.Errorf("/etc holds %v", left)
	}
}

func TestAFailedWiringLosesNothing(t *testing.T) {
	const site, newer = "nameserver 192.0.2.1\n", "nameserver 192.0.2.2\n"
	h := machine(t, files{resolvConf: site})
	p, err := h.Plan(t.Context(), settings)
	must(t, err)
	if err := h.Wire(t.Context(), p, settings, func(netip.Addr) error { return os.ErrPermission }); !errors.Is(err, os.ErrPermission) {
		t.Errorf("with no relay: got %v", err)
	}
	wantFile(t, h, resolvConf, site)

	files{resolvConf: newer}.write(t, h.Root)
	if err := h.Wire(t.Context(), p, settings, func(netip.Addr) error { return nil }); !errors.Is(err, ErrChanged) {
		t.Errorf("after another's write: got %v", err)
	}
	wantFile(t, h, resolvConf, newer)
}

func TestAChangedSymlinkLeavesNoLinesBehind(t *testing.T) {
	const site = "nameserver 192.0.2.1\n"
	h := machine(t, files{resolvConf: "-> a", "/etc/a": site, "/etc/b": site})
	wire(t, h)
	files{resolvConf: "-> b"}.write(t, h.Root)
	wire(t, h)
	wantFile(t, h, "/etc/a", site)
	files{resolvConf: "-> resolv.conf"}.write(t, h.Root)
	must(t, h.Unwire())
	wantFile(t, h, "/etc/b", site)
}

func TestKubeletDNS(t *testing.T) {
	const config, root = "\ufeffclusterDNS:\r\n- 10.43.0.10\r\nclusterDomain: k8s.test\r\n", "Uid:\t0\t0\t0\t0\nNSpid:\t7\n"
	const flags = "/usr/bin/kubelet\x00--cluster-dns=10.0.0.53,10.0.0.54\x00"
	for name, c := range map[string]struct {
		files files
		want  string
	}{
		"kubeadm":          {files{kubeletFiles[0]: config}, "10.43.0.10 k8s.test"},
		"its own file":     {files{"/proc/7/cmdline": "kubelet\x00--config\x00/k.yaml\x00", "/proc/7/status": root, "/k.yaml": config}, "10.43.0.10 k8s.test"},
		"a flag wins":      {files{"/proc/7/cmdline": flags, "/proc/7/status": root, kubeletFiles[0]: config}, "10.0.0.53 k8s.test"},
		"a user's process": {files{"/proc/7/cmdline": flags, "/proc/7/status": "Uid:\t1000\t0\t0\t0\n"}, " "},
		"a pod's process":  {files{"/proc/7/cmdline": flags, "/proc/7/status": "Uid:\t0\t0\t0\t0\nNSpid:\t7\t1\n"}, " "},
	} {
		if address, zone := machine(t, c.files).KubeletDNS(); address+" "+zone != c.want {
			t.Errorf("%s: got %q %q, want %q", name, address, zone, c.want)
		}
	}
}

func TestParseSettings(t *testing.T) {
	if got, err := ParseSettings(" ::ffff:10.96.0.10", "Cluster.Local.", ""); got != settings || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, c := range [][4]string{
		{"10.96.0.10:53", "", "", "--cluster-dns"},
		{"127.0.0.153", "", "", "--cluster-dns"},
		{"10.96.0.10", "a b", "", "--zone"},
		{"10.96.0.10", "", "a\nnameserver 192.0.2.9", "--suffix"},
		{"10.96.0.10", "", "cluster.local", "--suffix"},
	} {
		if _, err := ParseSettings(c[0], c[1], c[2]); err == nil || !strings.HasPrefix(err.Error(), c[3]) {
			t.Errorf("%q: got %v", c, err)
		}
	}
}
