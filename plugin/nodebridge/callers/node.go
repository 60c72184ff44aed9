package callers

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Origin is where a Node's address was learned.
type Origin uint8

// The origins of an address.
const (
	Internal Origin = iota
	External
	Gateway
	Tunnel
)

func (o Origin) String() string {
	return [...]string{"an internal address", "an external address", "a pod network gateway", "a CNI tunnel or host address"}[o]
}

// Address is an address that a Node's queries can come from.
type Address struct {
	IP     netip.Addr
	Origin Origin
}

// Node is what nodebridge needs of a Node. It is never changed once made.
type Node struct {
	Name string
	// Hostname is set if the host calls itself by another name.
	Hostname string
	Addrs    []Address
}

// The annotations in which Calico and Cilium publish a node's own addresses.
var tunnelAnnotations = []string{
	"projectcalico.org/IPv4Address",
	"projectcalico.org/IPv6Address",
	"projectcalico.org/IPv4IPIPTunnelAddr",
	"projectcalico.org/IPv4VXLANTunnelAddr",
	"projectcalico.org/IPv6VXLANTunnelAddr",
	"projectcalico.org/IPv4WireguardInterfaceAddr",
	"projectcalico.org/IPv6WireguardInterfaceAddr",
	"network.cilium.io/ipv4-cilium-host",
	"network.cilium.io/ipv6-cilium-host",
	"io.cilium.network.ipv4-cilium-host",
	"io.cilium.network.ipv6-cilium-host",
}

// NewNode finds all of a Node's addresses. What does not parse is left out.
func NewNode(node *corev1.Node) *Node {
	n := &Node{Name: node.Name}
	for _, a := range node.Status.Addresses {
		switch a.Type {
		case corev1.NodeInternalIP:
			n.addText(a.Address, Internal)
		case corev1.NodeExternalIP:
			n.addText(a.Address, External)
		case corev1.NodeHostName:
			if name := strings.ToLower(a.Address); name != n.Name {
				n.Hostname = name
			}
		}
	}
	for _, key := range tunnelAnnotations {
		n.addText(node.Annotations[key], Tunnel)
	}
	// kube-proxy masquerades a node's query, so it arrives from the CNI's bridge or tunnel.
	if !podsGetGateways(node.Annotations) {
		for _, cidr := range node.Spec.PodCIDRs {
			if prefix, err := netip.ParsePrefix(cidr); err == nil {
				n.add(prefix.Masked().Addr(), Gateway)
				n.add(prefix.Masked().Addr().Next(), Gateway)
			}
		}
	}
	return n
}

// podsGetGateways reports whether the CNI may give a range's first addresses to pods. Calico
// does, except as a part of Canal, where flannel owns the addresses.
func podsGetGateways(annotations map[string]string) bool {
	calico := false
	for key := range annotations {
		if strings.HasPrefix(key, "flannel.alpha.coreos.com/") {
			return false
		}
		calico = calico || strings.HasPrefix(key, "projectcalico.org/")
	}
	return calico
}

func (n *Node) addText(text string, origin Origin) {
	text, _, _ = strings.Cut(text, "/")
	if ip, err := netip.ParseAddr(text); err == nil {
		n.add(ip, origin)
	}
}

func (n *Node) add(ip netip.Addr, origin Origin) {
	ip = ip.Unmap().WithZone("")
	if ip.IsValid() && !ip.IsUnspecified() && !slices.ContainsFunc(n.Addrs, func(a Address) bool { return a.IP == ip }) {
		n.Addrs = append(n.Addrs, Address{ip, origin})
	}
}

// Reachable gives the addresses to reach the Node at: its internal ones, or else its external ones.
func (n *Node) Reachable() (ips []netip.Addr) {
	for _, origin := range []Origin{Internal, External} {
		for _, a := range n.Addrs {
			if a.Origin == origin {
				ips = append(ips, a.IP)
			}
		}
		if len(ips) > 0 {
			break
		}
	}
	return ips
}
