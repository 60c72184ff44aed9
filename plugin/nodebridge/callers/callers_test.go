package callers

import (
	"fmt"
	"net"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestNodeAddresses(t *testing.T) {
	for name, test := range map[string]struct {
		annotations map[string]string
		want        string
	}{
		"bridge":  {nil, "[192.168.0.1 10.244.1.0 10.244.1.1 fd00:1:: fd00:1::1]"},
		"Calico":  {map[string]string{"projectcalico.org/IPv4Address": "192.168.0.1/24", "projectcalico.org/IPv4VXLANTunnelAddr": "10.9.0.64"}, "[192.168.0.1 10.9.0.64]"},
		"Canal":   {map[string]string{"projectcalico.org/IPv4Address": "junk", "flannel.alpha.coreos.com/backend-type": "vxlan"}, "[192.168.0.1 10.244.1.0 10.244.1.1 fd00:1:: fd00:1::1]"},
		"Cilium":  {map[string]string{"network.cilium.io/ipv6-cilium-host": "fd00:9::7"}, "[192.168.0.1 fd00:9::7 10.244.1.0 10.244.1.1 fd00:1:: fd00:1::1]"},
		"garbage": {map[string]string{"projectcalico.org/IPv4Address": "0.0.0.0/0"}, "[192.168.0.1]"},
	} {
		node := &corev1.Node{Spec: corev1.NodeSpec{PodCIDRs: []string{"10.244.1.0/24", "fd00:1::/64", "junk"}}}
		node.Annotations = test.annotations
		node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "::ffff:192.168.0.1"}, {Type: corev1.NodeInternalDNS, Address: "10.1.1.1"}}
		var got []netip.Addr
		for _, a := range NewNode(node).Addrs {
			got = append(got, a.IP)
		}
		if fmt.Sprint(got) != test.want {
			t.Errorf("%s: got %v, want %s", name, got, test.want)
		}
	}
}

func TestEveryTunnelAnnotation(t *testing.T) {
	for key, address := range map[string]string{
		"projectcalico.org/IPv4Address":                "10.9.0.1",
		"projectcalico.org/IPv6Address":                "fd00:9::1",
		"projectcalico.org/IPv4IPIPTunnelAddr":         "10.9.0.1",
		"projectcalico.org/IPv4VXLANTunnelAddr":        "10.9.0.1",
		"projectcalico.org/IPv6VXLANTunnelAddr":        "fd00:9::1",
		"projectcalico.org/IPv4WireguardInterfaceAddr": "10.9.0.1",
		"projectcalico.org/IPv6WireguardInterfaceAddr": "fd00:9::1",
		"network.cilium.io/ipv4-cilium-host":           "10.9.0.1",
		"network.cilium.io/ipv6-cilium-host":           "fd00:9::1",
		"io.cilium.network.ipv4-cilium-host":           "10.9.0.1",
		"io.cilium.network.ipv6-cilium-host":           "fd00:9::1",
	} {
		var node corev1.Node
		node.Annotations = map[string]string{key: address}
		var table Table
		if table.Replace(nil, NewNode(&node)); !table.IsNode(netip.MustParseAddr(address), nil) {
			t.Errorf("%s does not make %s a node", key, address)
		}
	}
}

func TestAnAddressOutlivesOneOfItsNodes(t *testing.T) {
	ip := Source(&net.UDPAddr{IP: net.ParseIP("192.168.0.1")}) // 16 bytes, as on a dual-stack socket
	addrs := []Address{{IP: netip.MustParseAddr("192.168.0.1")}}
	old, next := &Node{Name: "old", Addrs: addrs}, &Node{Name: "next", Addrs: addrs}
	var table Table
	for i, step := range []struct {
		before, after *Node
		want          bool
	}{{nil, old, true}, {nil, next, true}, {old, nil, true}, {next, nil, false}} {
		if table.Replace(step.before, step.after); table.IsNode(ip, nil) != step.want {
			t.Errorf("step %d: want %t", i, step.want)
		}
	}
}
