// Package check finds out why a host cannot resolve cluster names, one cause at a time.
package check

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"example.com/nodebridge/cmd/nodebridge/internal/node/host"
	"example.com/nodebridge/plugin/nodebridge/names"
)

// samples is how often we ask who we are: replicas see different source addresses, and may differ in version.
const samples = 12

// Checker holds what a check looks at.
type Checker struct {
	Host     *host.Host
	Settings host.Settings
	// Port is the DNS port of the cluster and of the relay.
	Port uint16
	// Lookup is the host's own resolver.
	Lookup func(ctx context.Context, name string) ([]netip.Addr, error)
	Out    io.Writer

	failures int
}

func (c *Checker) say(label, format string, args ...any) {
	fmt.Fprintf(c.Out, "%-5s %s\n", label, strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", "\n      "))
}

func (c *Checker) fail(fault, fix string) {
	c.failures++
	c.say("FAIL", "%s\nfix: %s", fault, fix)
}

// Run prints its findings, and reports whether all is well. It tries the given names after two of its own.
func (c *Checker) Run(ctx context.Context, given []string) bool {
	served := c.reachable(ctx) && c.knownAsNode(ctx)
	unwired := c.wiring(ctx)
	if served {
		worked := c.name(ctx, "kubernetes.default.svc."+c.Settings.Zone, unwired)
		// The `namespaces` option, or a clash, may leave this one without a short name.
		if len(addresses(ctx, c.clusterDNS(), "kubernetes."+c.Settings.Suffix)) > 0 {
			worked = c.name(ctx, "kubernetes", unwired) && worked
		}
		for _, name := range given {
			c.name(ctx, name, unwired)
		}
		if worked && unwired != nil && unwired.byHand {
			c.say("ok", "the resolver is wired by other means than nodebridge's")
			unwired = nil
		}
	}
	if unwired != nil {
		c.fail("the resolver is not wired: "+unwired.reason, unwired.fix)
	}
	return c.failures == 0
}

func (c *Checker) clusterDNS() netip.AddrPort {
	return netip.AddrPortFrom(c.Settings.ClusterDNS, c.Port)
}

// reachable reports whether there is any way to go on.
func (c *Checker) reachable(ctx context.Context) bool {
	name, addr := "_caller."+c.Settings.Suffix, c.Settings.ClusterDNS
	_, udp := ask(ctx, "udp", c.clusterDNS(), name, dns.TypeTXT)
	_, tcp := ask(ctx, "tcp", c.clusterDNS(), name, dns.TypeTXT)
	switch {
	case udp != nil && tcp != nil:
		c.fail(fmt.Sprintf("cluster DNS %s is unreachable over UDP (%s) and TCP (%s)", addr, cause(udp), cause(tcp)),
			"see that this is the kube-dns Service's address, that its pods are Ready, that kube-proxy runs on this host, and that no firewall drops port 53")
	case udp != nil:
		c.fail(fmt.Sprintf("cluster DNS %s is unreachable over UDP (%s), though TCP works", addr, cause(udp)),
			"allow UDP port 53 from this host to the CoreDNS pods, in firewalls and NetworkPolicies")
	case tcp != nil:
		c.fail(fmt.Sprintf("cluster DNS %s is unreachable over TCP (%s), so large answers fail", addr, cause(tcp)),
			"allow TCP port 53 from this host to the CoreDNS pods, in firewalls and NetworkPolicies")
	default:
		c.say("ok", "cluster DNS %s answers over UDP and TCP", addr)
	}
	return udp == nil
}

func (c *Checker) knownAsNode(ctx context.Context) bool {
	var foreign, lost int
	var nodes, strangers []string
	for range samples {
		reply, err := ask(ctx, "udp", c.clusterDNS(), "_caller."+c.Settings.Suffix, dns.TypeTXT)
		if err != nil {
			lost++
			break
		}
		caller := pairs(reply)
		address, err := netip.ParseAddr(caller["address"])
		switch {
		case err != nil:
			foreign++
		case caller["node"] == "true":
			nodes = append(nodes, address.String())
		default:
			strangers = append(strangers, fmt.Sprintf("%s (%s)", address, caller["reason"]))
		}
	}
	distinct := func(list []string) string {
		slices.Sort(list)
		return strings.Join(slices.Compact(list), ", ")
	}
	switch {
	case lost > 0:
		c.fail("cluster DNS is unreachable over UDP at times", "one replica may be out of this host's reach: test each address in `kubectl -n kube-system get pods -l k8s-app=kube-dns -o wide` with dig")
	case foreign == samples:
		c.fail("cluster DNS is not running nodebridge: it does not know _caller."+c.Settings.Suffix,
			"run `nodebridge install --image REF`; if you have, give its zone and suffix with --zone and --suffix")
	case foreign > 0:
		c.fail("some replicas of cluster DNS are not running nodebridge", "wait for `kubectl -n kube-system rollout status deployment/coredns`")
	case len(strangers) > 0:
		c.fail("this host is not seen as a node: its queries come from "+distinct(strangers),
			"let CoreDNS list Nodes, or put each such address in the Corefile's `nodes` (`nodebridge install --nodes CIDR`)")
	default:
		c.say("ok", "it runs nodebridge, and sees this host as a node (%s)", distinct(nodes))
		return true
	}
	return false
}

// gap is what is missing from a host's wiring.
type gap struct {
	reason, fix string
	// byHand is set if the operator may have had reason to wire the host in some other way.
	byHand bool
}

func (c *Checker) wiring(ctx context.Context) *gap {
	const setup = "run `nodebridge node setup` here, or `nodebridge install --node-agent` for all nodes"
	plan, err := c.Host.Plan(ctx, c.Settings)
	if unsupported, ok := errors.AsType[*host.UnsupportedError](err); ok {
		return &gap{unsupported.Found, unsupported.ByHand, true}
	} else if err != nil {
		return &gap{err.Error(), "mend that, and " + setup, false}
	}
	plan.Uplink = host.Edit{} // that file is the pods', not this host's
	if !c.Host.Wired(ctx, plan, c.Settings) {
		ours, _ := c.Host.Removals() // Plan has reported any fault in resolv.conf
		if len(ours) == 0 && !c.Host.Resolved.HasLink() {
			return &gap{"found " + plan.Found(), setup, true}
		}
		return &gap{"it has some of nodebridge's wiring, but not that for the suffix " + c.Settings.Suffix, "see that --zone and --suffix are right, or else " + setup, false}
	}
	if _, err := ask(ctx, "udp", c.relay(plan), "_caller."+c.Settings.Suffix, dns.TypeTXT); err != nil {
		return &gap{fmt.Sprintf("it points to the relay at %s, which does not run (%s)", c.relay(plan).Addr(), cause(err)),
			"see this node's nodebridge-agent pod, or run `nodebridge node setup` again", false}
	}
	c.say("ok", "the resolver is wired to the relay at %s: %s", c.relay(plan).Addr(), plan.Found())
	for _, warning := range plan.Warnings {
		c.say("note", "%s", warning)
	}
	return nil
}

func (c *Checker) relay(plan host.Plan) netip.AddrPort {
	if plan.Loopback {
		return netip.AddrPortFrom(host.LoopbackAddr, c.Port)
	}
	return netip.AddrPortFrom(host.LinkAddr, c.Port)
}

// name compares what the host's resolver says with what cluster DNS says.
func (c *Checker) name(ctx context.Context, name string, unwired *gap) bool {
	rules := names.Rules{Zones: []string{c.Settings.Zone + "."}, Suffix: c.Settings.Suffix + "."}
	n, full := rules.Parse(name+"."), name
	if !n.Full() && !n.Suffixed {
		full += "." + c.Settings.Suffix
	}
	want := addresses(ctx, c.clusterDNS(), full)
	if len(want) == 0 {
		return c.notInCluster(ctx, name, n)
	}
	got, err := c.Lookup(ctx, name)
	services := c.Host.NameServices()
	switch mdns := swallower(services); {
	case slices.ContainsFunc(got, func(a netip.Addr) bool { return slices.Contains(want, a) }):
		c.say("ok", "the host resolves %s to %s", name, got[0])
		return true
	case len(got) > 0:
		c.fail(fmt.Sprintf("the host resolves %s to %s, but the cluster says %s", name, got[0], want[0]),
			"/etc/hosts or a search domain of the site has that name first; use its form that ends in .svc")
	case unwired != nil:
		c.failures++
		c.say("FAIL", "the host cannot resolve %s, though cluster DNS can", name)
	case mdns != "" && strings.HasSuffix(name, ".local"):
		c.fail(fmt.Sprintf("mDNS swallows %s: %s ends the lookup of .local names before DNS is asked", name, mdns),
			"on the hosts line of /etc/nsswitch.conf, move "+mdns+" and its [...] to the end")
	default:
		c.fail(fmt.Sprintf("the host cannot resolve %s (%v), though it is wired and cluster DNS can", name, err),
			fmt.Sprintf("the hosts line of /etc/nsswitch.conf (%+q) must reach dns, and nscd may remember a miss (`nscd -i hosts`); "+
				"musl and, for a dotted short name, nss-resolve need the full name", strings.Join(services, " ")))
	}
	return false
}

// notInCluster judges a name that cluster DNS has no address for.
func (c *Checker) notInCluster(ctx context.Context, name string, n names.Name) bool {
	if !n.Full() && !n.Reserved() {
		if got, _ := c.Lookup(ctx, name); len(got) > 0 {
			c.say("ok", "the host resolves %s to %s, as an outside name: the cluster has no address for it", name, got[0])
			return true
		}
	}
	c.fail("cluster DNS has no address for "+name, "`nodebridge explain "+name+"` says why; if it is an outside name, the site's servers gave none either")
	return false
}

// swallower gives the mDNS module that can end a lookup before DNS sees it, if there is one.
func swallower(services []string) string {
	for i, service := range services {
		if service == "dns" || service == "resolve" {
			break
		}
		if strings.HasPrefix(service, "mdns") && i+1 < len(services) && strings.HasPrefix(services[i+1], "[") {
			return service
		}
	}
	return ""
}
