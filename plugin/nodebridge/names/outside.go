package names

import (
	"slices"

	"golang.org/x/net/publicsuffix"
)

// Last labels that sites use for themselves, and that no public resolver can speak for.
var privateLabels = []string{"internal", "corp", "home", "lan", "local", "localdomain", "test"}

// TopLevel reports whether label is an ICANN top-level domain or a customary private one.
func TopLevel(label string) bool { return icann(label) || slices.Contains(privateLabels, label) }

func icann(label string) bool {
	if len(label) == 2 {
		label = "_." + label // some countries are listed only as a wildcard, such as *.np
	}
	_, managed := publicsuffix.PublicSuffix(label)
	return managed
}

// Contested reports whether the outside world must be asked before we answer a name: for a
// dotted name as it stands, and for a bare one under each of the site search domains.
func (r *Rules) Contested(n *Name, site []string) bool {
	last := n.LastLabel()
	switch {
	case n.Full() || n.endsInSvc() || slices.Contains(r.Claim, last):
		return false
	case n.Bare():
		return len(site) > 0
	}
	return slices.ContainsFunc(site, func(domain string) bool { return lastLabel(domain) == last }) || TopLevel(last)
}

// Private reports whether a public resolver's NXDOMAIN for fqdn proves nothing.
func Private(fqdn string, site []string) bool {
	return !icann(lastLabel(fqdn)) || slices.ContainsFunc(site, func(domain string) bool { return Under(fqdn, domain) })
}

// InCluster reports whether fqdn lies in a cluster zone, or under the suffix.
func (r *Rules) InCluster(fqdn string) bool {
	_, zone := r.cutZone(fqdn)
	return zone != "" || Under(fqdn, r.Suffix)
}
