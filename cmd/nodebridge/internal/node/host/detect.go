package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"example.com/nodebridge/internal/resolvconf"
)

const (
	resolvConf = "/etc/resolv.conf"
	// systemd-resolved writes the first two, and ships the third.
	stubFile   = "/run/systemd/resolve/stub-resolv.conf"
	uplinkFile = "/run/systemd/resolve/resolv.conf"
	staticFile = "/lib/systemd/resolv.conf"

	// maxNameservers is the limit of glibc, musl, Go and the kubelet.
	maxNameservers = 3
	// longSearch leaves room for a pod's own three domains in the 255 bytes that musl reads of a line.
	longSearch = 160
)

var stubAddr = netip.MustParseAddr("127.0.0.53")

// Mechanism is what answers a host's lookups.
type Mechanism string

// The mechanisms that we can wire.
const (
	Plain          Mechanism = "a plain resolv.conf"
	SystemResolved Mechanism = "systemd-resolved"
	NetworkManager Mechanism = "dnsmasq run by NetworkManager"
)

// Plan is what wiring a host takes, as it is now.
type Plan struct {
	Mechanism Mechanism
	// Evidence says how we know.
	Evidence string
	// Edit is for the file that /etc/resolv.conf leads to, and Uplink for the one of systemd-resolved's
	// that the kubelet hands to pods, if that is another.
	Edit, Uplink Edit
	// Loopback is set if the relay goes first in resolv.conf, and so gets outside names too, for Site.
	Loopback bool
	Site     []netip.Addr
	// Link is set if systemd-resolved needs our link.
	Link bool
	// AwaitsDaemon is set while a file that systemd-resolved writes lacks our link's search domain.
	AwaitsDaemon bool
	Warnings     []string
}

// Found says on one line what was detected.
func (p Plan) Found() string { return fmt.Sprintf("%s (%s)", p.Mechanism, p.Evidence) }

// UnsupportedError is for a host that we do not understand, or cannot wire safely.
type UnsupportedError struct{ Found, ByHand string }

func (e *UnsupportedError) Error() string {
	return "cannot wire this host: " + e.Found + "\n" + e.ByHand
}

// Plan finds the host's mechanism. It changes nothing.
func (h *Host) Plan(ctx context.Context, s Settings) (Plan, error) {
	file, err := h.Root.resolve(resolvConf)
	if err != nil {
		return Plan{}, err
	}
	p := Plan{Evidence: resolvConf}
	if file != resolvConf {
		p.Evidence += fmt.Sprintf(" leads to %+q, which", file)
	}
	if strings.TrimPrefix(file, "/usr") == staticFile {
		p.Mechanism, p.Link, p.Evidence = SystemResolved, true, p.Evidence+" never changes"
		p.Uplink = h.tidyUplink(s.Suffix)
		p.Warnings = []string{"that file takes no search domain, so bare names work only through nss-resolve; link " + resolvConf + " to " + stubFile}
		return p, nil
	}
	before, err := h.Root.Read(file)
	if errors.Is(err, fs.ErrNotExist) {
		return p, &UnsupportedError{p.Evidence + " is missing, or outside /etc and /run where the agent cannot see it", "Give the host a resolv.conf in one of those, with the site's nameservers."}
	} else if err != nil {
		return p, err
	}
	if strings.ContainsAny(strings.ReplaceAll(before, "\r\n", ""), "\x00\r") {
		return p, &UnsupportedError{p.Evidence + " is in UTF-16 or ends its lines with CR alone", "No resolver can read that. Save it as UTF-8 with LF line ends."}
	}
	site, err := removeLines(before)
	if err != nil {
		return p, fmt.Errorf("%s: %w", file, err)
	}
	if err := h.classify(ctx, &p, file, site, s); err != nil {
		return p, err
	}
	add := additions{nameserver: p.Loopback, search: h.searchList(site, s.Suffix)}
	if (file == stubFile || file == uplinkFile) && !slices.Contains(searchOf(site), s.Suffix) {
		add.search, p.AwaitsDaemon = nil, true // the daemon adds the suffix from our link; we only move it to the end
	}
	p.Edit = Edit{Path: file, Before: before, After: addLines(site, add)}
	if p.Link && file != uplinkFile {
		p.Uplink = h.tidyUplink(s.Suffix)
	}
	p.warn(site)
	if _, err := h.Root.Read("/etc/alpine-release"); err == nil && p.Loopback {
		p.Warnings = append(p.Warnings, "musl asks all nameservers at once, so only programs with Go's resolver can rely on cluster names here")
	}
	return p, nil
}

// tidyUplink moves the suffix to the end, as the daemon lists its links' domains in no fixed order.
// It also drops the relay's address, which the daemon copies from a plain resolv.conf.
func (h *Host) tidyUplink(suffix string) Edit {
	edit, _ := h.removal(uplinkFile) // the node resolves without it, and Unwire reports the fault
	if slices.Contains(searchOf(edit.After), suffix) {
		edit.After = addLines(edit.After, additions{search: h.searchList(edit.After, suffix)})
	}
	return edit
}

// classify takes the file as it is without our lines.
func (h *Host) classify(ctx context.Context, p *Plan, file, site string, s Settings) error {
	var names []string
	for _, server := range resolvconf.Parse([]byte(site)).Nameservers {
		if server.Addr.IsValid() {
			p.Site, names = append(p.Site, server.Addr), append(names, server.Addr.WithZone("").String())
		}
	}
	if len(p.Site) == 0 {
		return &UnsupportedError{p.Evidence + " names no server", "Add a line `nameserver ADDRESS` for the site's resolver."}
	}
	p.Evidence += " names " + strings.Join(names, ", ")
	own := h.OwnAddrs()
	local := slices.IndexFunc(p.Site, func(a netip.Addr) bool {
		return a.IsLoopback() || a.IsUnspecified() || slices.Contains(own, a.WithZone(""))
	})
	switch {
	case slices.Contains(p.Site, s.ClusterDNS):
		return &UnsupportedError{p.Evidence + ", and " + s.ClusterDNS.String() + " is cluster DNS", "That makes outside names depend on the cluster. Delete that line, and keep the site's own nameservers."}
	case slices.Contains(options(site), "rotate") && (p.Site[0] != stubAddr || len(p.Site) > 1):
		return &UnsupportedError{p.Evidence + ", with `options rotate`", "Cluster names would go to the site's servers in turn, and fail there. Delete `rotate`."}
	case p.Site[0] == stubAddr:
		p.Mechanism, p.Link, p.Site = SystemResolved, true, nil
	case local == 0 && p.Site[0].IsLoopback() && h.managerRunsDnsmasq():
		// That dnsmasq never reads resolv.conf, so it cannot send our queries back.
		p.Mechanism, p.Loopback = NetworkManager, true
	case local >= 0:
		return &UnsupportedError{
			fmt.Sprintf("%s; %s is a resolver on this host that nodebridge does not know, and wiring it could make a loop", p.Evidence, p.Site[local].WithZone("")),
			ByHand(s),
		}
	case file == uplinkFile:
		p.Mechanism, p.Loopback, p.Link = SystemResolved, true, true
	default:
		p.Mechanism, p.Loopback = Plain, true
		if slices.Contains(h.NameServices(), "resolve") && h.Resolved.Running(ctx) {
			p.Link, p.Evidence = true, p.Evidence+"; glibc asks systemd-resolved too"
		}
	}
	return nil
}

// ByHand says how to wire a resolver that we do not know.
func ByHand(s Settings) string {
	domains := s.domains()
	return fmt.Sprintf(`To wire it by hand:
  1. Make that resolver send %s, and nothing else, to %s.
     For dnsmasq: server=/%s/%[2]s
  2. Put %[4]s last in the host's search domains.
  3. Run: nodebridge node check`, strings.Join(domains, ", "), s.ClusterDNS, strings.Join(domains, "/"), s.Suffix)
}

// domains are those that belong to the cluster, the suffix first.
func (s Settings) domains() []string { return []string{s.Suffix, s.Zone, "svc"} }

// searchList gives the site's domains and then the suffix, or nil if the file says that already.
func (h *Host) searchList(site, suffix string) []string {
	list := searchOf(site)
	if len(list) > 0 && list[len(list)-1] == suffix {
		return nil
	}
	// With no such line, resolvers search the host's own domain. Ours would end that.
	if _, lines := splitLines(site); !slices.ContainsFunc(lines, isSearch) {
		if _, domain, _ := strings.Cut(h.Name(), "."); len(strings.Fields(domain)) == 1 {
			list = searchOf("search " + domain)
		}
	}
	return append(slices.DeleteFunc(list, func(domain string) bool { return domain == suffix }), suffix)
}

func (p *Plan) warn(site string) {
	if p.Loopback && len(p.Site) >= maxNameservers {
		p.Warnings = append(p.Warnings, fmt.Sprintf("resolvers read three nameservers, and ours is one: %s stays in the file and in use through the relay, "+
			"but pods with `dnsPolicy: Default` lose it unless the kubelet's resolvConf is a file of its own", p.Site[maxNameservers-1].WithZone("")))
	}
	if len(strings.Join(searchOf(p.Edit.After), " ")) > longSearch {
		p.Warnings = append(p.Warnings, "the search list is so long that pods built on musl may ignore it; give the kubelet's resolvConf a file of its own")
	}
	for _, option := range options(site) {
		if n, err := strconv.Atoi(strings.TrimPrefix(option, "ndots:")); err == nil && n > 1 {
			p.Warnings = append(p.Warnings, fmt.Sprintf("with ndots:%d, outside names are tried under the suffix first, which costs each a query to the cluster", n))
		}
	}
}

var dnsSetting = regexp.MustCompile(`(?m)^[ \t]*dns[ \t]*=[ \t]*(\S*)`)

func (h *Host) managerRunsDnsmasq() bool {
	if _, err := h.Root.Read("/run/NetworkManager/dnsmasq.pid"); err == nil {
		return true
	}
	// NetworkManager starts dnsmasq late, so ask its settings too, of which the last wins.
	mode := ""
	for _, pattern := range []string{"/run/NetworkManager/conf.d/*.conf", "/etc/NetworkManager/NetworkManager.conf", "/etc/NetworkManager/conf.d/*.conf"} {
		files, _ := filepath.Glob(h.Root.Join(pattern))
		for _, file := range files {
			text, _ := h.Root.Read(path.Join(path.Dir(pattern), filepath.Base(file)))
			for _, match := range dnsSetting.FindAllStringSubmatch(text, -1) {
				mode = match[1]
			}
		}
	}
	return mode == "dnsmasq"
}

// NameServices gives the words of the hosts line in nsswitch.conf.
func (h *Host) NameServices() []string {
	text, _ := h.Root.Read("/etc/nsswitch.conf")
	_, lines := splitLines(text)
	for _, line := range lines {
		line, _, _ = strings.Cut(line, "#")
		if key, services, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "hosts" {
			return strings.Fields(services)
		}
	}
	return nil
}
