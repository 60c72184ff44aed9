// Package host reads how a machine resolves names, and wires that to the relay and back.
package host

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// The relay's addresses. They are part of the stored format: Unwire knows our lines and link by them.
var (
	// LoopbackAddr goes first in resolv.conf. While nothing listens on it, and in every pod that
	// inherits it, a query is refused at once and the resolver moves on.
	LoopbackAddr = netip.MustParseAddr("127.0.0.153")
	// LinkAddr is the address of our link, and that link's server: systemd-resolved ignores a link without one.
	LinkAddr = netip.MustParseAddr("169.254.53.153")
)

// Settings say which cluster a host is wired to. Names are in lower case, with no final dot.
type Settings struct {
	ClusterDNS netip.Addr `json:"clusterDNS"`
	Zone       string     `json:"zone"`
	Suffix     string     `json:"suffix"`
}

// ParseSettings checks the values of the flags. The zone and the suffix may be empty.
func ParseSettings(clusterDNS, zone, suffix string) (Settings, error) {
	addr, err := netip.ParseAddr(strings.TrimSpace(clusterDNS))
	addr = addr.Unmap()
	if err != nil || addr.Zone() != "" || addr.IsUnspecified() || addr.IsMulticast() || addr == LoopbackAddr || addr == LinkAddr {
		return Settings{}, fmt.Errorf("--cluster-dns %q is not a DNS server's IP address; `kubectl -n kube-system get service kube-dns` shows the cluster's", clusterDNS)
	}
	s := Settings{ClusterDNS: addr, Zone: cmp.Or(normalize(zone), "cluster.local")}
	s.Suffix = cmp.Or(normalize(suffix), "nodebridge."+s.Zone)
	switch {
	case len(validation.IsDNS1123Subdomain(s.Zone)) > 0:
		return Settings{}, fmt.Errorf("--zone %q is not a domain name, such as cluster.local", zone)
	case len(validation.IsDNS1123Subdomain(s.Suffix)) > 0:
		return Settings{}, fmt.Errorf("--suffix %q is not a domain name, such as nodebridge.%s", suffix, s.Zone)
	case s.Suffix == s.Zone:
		return Settings{}, errors.New("--suffix is the same as --zone; give the Corefile's `suffix`, or leave the flag out")
	}
	return s, nil
}

func normalize(name string) string {
	return strings.ToLower(strings.TrimSuffix(strings.TrimSpace(name), "."))
}
