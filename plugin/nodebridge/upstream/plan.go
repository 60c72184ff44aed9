package upstream

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"example.com/nodebridge/internal/resolvconf"
)

const (
	// MaxServers bounds the sources of one option, and the nameserver lines taken from one file.
	MaxServers = 16
	// maxSearch bounds the search domains, each of which costs a query for each bare name.
	maxSearch = 32
	// maxQuoted bounds what a log line or a TXT record repeats of a malformed line.
	maxQuoted = 64
)

// entry is one thing that a source offers: a server, or the reason why it is none.
type entry struct {
	Endpoint
	role    Role
	source  string
	text    string // the address as written, quoted if it is malformed
	skipped string
}

// plan is what the sources say at one moment.
type plan struct {
	entries []entry
	search  []string
}

func (p plan) equal(o plan) bool {
	return slices.Equal(p.entries, o.entries) && slices.Equal(p.search, o.search)
}

// planner turns sources into a plan.
type planner struct {
	plan
	*Options
	own []netip.Addr
}

func (f *Forwarder) readSources() plan {
	p := planner{Options: &f.options, own: ownAddrs()}
	for role, sources := range [][]Source{Upstream: f.options.Upstreams, Fallback: f.options.Fallbacks} {
		for _, source := range sources {
			if source.Path == "" {
				p.addTyped(source.Endpoint, Role(role))
			} else if data, err := resolvconf.Read(source.Path); err != nil {
				p.add(entry{role: Role(role), source: source.Path, skipped: "cannot be read: " + err.Error()})
			} else {
				p.addFile(source.Path, resolvconf.Parse(data), Role(role))
			}
		}
	}
	return p.plan
}

func (p *planner) add(e entry) {
	if e.skipped == "" && slices.ContainsFunc(p.entries, func(o entry) bool { return o.skipped == "" && o.Endpoint == e.Endpoint }) {
		e.skipped = "listed before"
	}
	p.entries = append(p.entries, e)
}

func (p *planner) addTyped(endpoint Endpoint, role Role) {
	e := entry{Endpoint: endpoint, role: role, source: "Corefile", text: endpoint.String()}
	ip := endpoint.Addr.Addr()
	local := ip.IsLoopback() || slices.Contains(p.own, ip.WithZone(""))
	if slices.ContainsFunc(p.Listeners, func(l netip.AddrPort) bool {
		return l == endpoint.Addr || l.Addr().IsUnspecified() && l.Port() == endpoint.Addr.Port() && local
	}) {
		e.skipped = "our own listener"
	}
	p.add(e)
}

func (p *planner) addFile(path string, file resolvconf.File, role Role) {
	if len(file.Nameservers) == 0 {
		p.add(entry{role: role, source: path, skipped: "no nameserver line"})
	}
	for i, ns := range file.Nameservers {
		if i == MaxServers {
			p.add(entry{role: role, source: path, skipped: fmt.Sprintf("%d nameserver lines from line %d on, past the limit of %d", len(file.Nameservers)-i, ns.Line, i)})
			break
		}
		e := entry{Endpoint: Endpoint{Addr: netip.AddrPortFrom(ns.Addr, dnsPort)}, role: role, source: path, skipped: p.whySkip(ns)}
		if e.text = e.String(); !ns.Addr.IsValid() || ns.Addr.Zone() != "" {
			e.text = strconv.QuoteToASCII(ns.Text[:min(len(ns.Text), maxQuoted)])
		}
		p.add(e)
	}
	for _, domain := range file.Search {
		if len(p.search) < maxSearch && (p.InCluster == nil || !p.InCluster(domain)) && !slices.Contains(p.search, domain) {
			p.search = append(p.search, domain)
		}
	}
}

func (p *planner) whySkip(ns resolvconf.Nameserver) string {
	switch ip := ns.Addr; {
	case ip.IsLoopback():
		return "loopback, which here is not the node's resolver"
	case ip.WithZone("").IsUnspecified():
		return "unspecified address"
	case ip.IsMulticast() || ip == netip.AddrFrom4([4]byte{255, 255, 255, 255}):
		return "multicast or broadcast address"
	case ip.Is6() && ip.IsLinkLocalUnicast():
		return "link-local IPv6 address, on a link of the node"
	case !ip.IsValid() || ip.Zone() != "":
		return fmt.Sprintf("malformed: line %d needs one plain IP address", ns.Line)
	case slices.Contains(p.own, ip):
		return "one of our own addresses"
	case p.Cluster != nil && p.Cluster.IsClusterDNS(ip):
		return "the cluster DNS Service, which is us"
	}
	return ""
}

// ownAddrs is empty if the system will not say. The loop probe then finds what it would have.
func ownAddrs() (own []netip.Addr) {
	addrs, _ := net.InterfaceAddrs()
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			own = append(own, prefix.Addr().Unmap())
		}
	}
	return own
}
