package names

import (
	"fmt"
	"net/netip"
	"strings"
)

// maxListed bounds the names in a text, which has to fit in a DNS reply and a log line.
const maxListed = 4

// Alternatives lists names that work for the readings of n, and tells whether there are more readings.
func (r *Rules) Alternatives(t *Table, n *Name) (names []string, more bool) {
	found := r.collect(t, n, make([]Reading, 0, maxListed+1))
	for _, reading := range found[:min(len(found), maxListed)] {
		if name := r.SafeName(t, reading); name != "" {
			names = append(names, name)
		}
	}
	return names, len(found) > maxListed
}

// SafeName gives the shortest dotted name that means just this object, if it can without
// depending on the outside world. It is empty if the object has no name that works.
func (r *Rules) SafeName(t *Table, reading Reading) string {
	var choices []string
	if s := reading.Service; s != nil {
		short := s.Name + "." + s.Namespace
		choices = []string{short, short + ".svc", short + ".svc." + r.Zones[0]}
	} else {
		m := reading.Member
		long := m.Name + "." + m.Subdomain + "." + m.Namespace + ".svc"
		choices = []string{m.Name + "." + m.Namespace, long, long + "." + r.Zones[0]}
	}
	contested := ""
	for _, choice := range choices {
		choice = strings.TrimSuffix(choice, ".")
		n := r.Parse(choice + ".")
		m := r.Resolve(t, &n)
		switch {
		case m.Outcome != Found || m.Service != reading.Service || m.Member != reading.Member:
		case !r.Contested(&n, nil):
			return choice
		default:
			contested = choice
		}
	}
	return contested
}

// Namesakes lists names that work for the objects called as the first label of n, wherever they live.
func (r *Rules) Namesakes(t *Table, n *Name) (names []string) {
	var bare Name
	label, _, _ := strings.Cut(n.Short, ".")
	bare.setShort(label)
	everywhere := Rules{Zones: r.Zones, Suffix: r.Suffix}
	for _, reading := range everywhere.collect(t, &bare, make([]Reading, 0, maxListed)) {
		if name := r.SafeName(t, reading); name != "" {
			names = append(names, name)
		}
	}
	return names
}

// Describe says in words what a name means, or why it has no answer and what would work.
func (r *Rules) Describe(t *Table, n *Name) string {
	m := r.Resolve(t, n)
	name := n.Short
	if n.Full() {
		name += "." + strings.TrimSuffix(n.Zone, ".")
	}
	switch m.Outcome {
	case Host:
		return name + " is a host's name, which is never a short name" + try(r.Namesakes(t, n), false)
	case Miss:
		return name + " names no Service or member that nodebridge shows" + try(r.Namesakes(t, n), false)
	case Clash:
		names, more := r.Alternatives(t, n)
		if len(names) == 0 {
			return name + " is in several namespaces, and has an address in none that were looked at"
		}
		return name + " is in several namespaces" + try(names, more)
	case Held:
		if m.Member.Gone {
			return fmt.Sprintf("%s is held for %s, which was deleted and may come back", name, m.Reading)
		}
		return fmt.Sprintf("%s is %s, which has no address", name, m.Reading)
	}
	text := fmt.Sprintf("%s is %s", name, m.Reading)
	if addrs := m.Addrs(); len(addrs) > 0 {
		text += " at " + JoinAddrs(addrs)
	}
	if m.Member != nil && m.Member.Node != "" {
		text += " on node " + m.Member.Node
	}
	if len(r.collect(t, n, make([]Reading, 0, 2))) > 1 {
		text += "; other namespaces have the name too, and prefer chose this one"
	}
	return text
}

func try(names []string, more bool) string {
	if len(names) == 0 {
		return ""
	}
	text := "; try " + strings.Join(names, ", ")
	if more {
		text += ", or another namespace"
	}
	return text
}

func (r Reading) String() string {
	if r.Service != nil {
		return "Service " + r.Service.Namespace + "/" + r.Service.Name
	}
	return "member " + r.Member.Namespace + "/" + r.Member.Name
}

// Addrs are the object's own addresses.
func (r Reading) Addrs() []netip.Addr {
	if r.Service != nil {
		return r.Service.Addrs
	}
	return r.Member.Addrs
}

// JoinAddrs writes addresses as a list for people.
func JoinAddrs(addrs []netip.Addr) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(addrs), "[]"), " ", ", ")
}
