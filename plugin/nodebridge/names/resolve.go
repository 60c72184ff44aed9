package names

import "slices"

// Rules are the Corefile's naming options.
type Rules struct {
	Zones      []string // the cluster zones, fully qualified; the first is the main one
	Suffix     string   // fully qualified
	Namespaces []string // only these give short names; sorted, and empty for all
	Prefer     []string
	Claim      []string
}

// Form is the way in which a name reads.
type Form uint8

// The forms of a name.
const (
	NoForm Form = iota
	FormService
	FormServiceNamespace
	FormMember
	FormMemberService
	FormMemberNamespace
	FormMemberServiceNamespace
	FormMemberFull
)

var formNames = [...]string{"none", "service", "service.namespace", "member", "member.service",
	"member.namespace", "member.service.namespace", "member.full"}

func (f Form) String() string { return formNames[f] }

// Reading is one object that a name could mean: a Service or a member.
type Reading struct {
	Form    Form
	Service *Service
	Member  *Member
}

// Namespace is where the object lives.
func (r Reading) Namespace() string {
	if r.Service != nil {
		return r.Service.Namespace
	}
	return r.Member.Namespace
}

// Outcome is what became of a name.
type Outcome uint8

// The outcomes of Resolve.
const (
	Miss  Outcome = iota // it means nothing here
	Host                 // it is localhost or a Node's name, and never ours
	Found                // it means one object
	Held                 // it belongs to a member that has no address just now
	Clash                // it has readings in several namespaces, and nothing settles them
)

// Meaning is an Outcome with its Reading. A clash has the first of its readings.
type Meaning struct {
	Outcome Outcome
	Reading
}

// Resolve says what a name means. It does not allocate.
func (r *Rules) Resolve(t *Table, n *Name) Meaning {
	if !n.Full() && (n.Short == "localhost" || t.hosts[n.Short] > 0) {
		return Meaning{Outcome: Host}
	}
	var buf [2]Reading
	switch found := r.collect(t, n, buf[:0]); len(found) {
	case 0:
		return Meaning{}
	case 1:
		return settle(n, found[0])
	}
	for _, namespace := range r.Prefer {
		if reading := r.read(t, t.entries[n.labels[0]], n, namespace); reading.Form != NoForm {
			return settle(n, reading)
		}
	}
	return Meaning{Clash, buf[0]}
}

func settle(n *Name, reading Reading) Meaning {
	switch {
	case reading.Service != nil:
		return Meaning{Found, reading}
	case n.Port != "":
		return Meaning{} // only Services have ports
	case len(reading.Member.Addrs) == 0:
		return Meaning{Held, reading}
	}
	return Meaning{Found, reading}
}

// Clashes counts the bare names that have no answer because they clash.
func (r *Rules) Clashes(t *Table) (count int) {
	for label := range t.contested {
		var n Name
		n.setShort(label)
		if r.Resolve(t, &n).Outcome == Clash {
			count++
		}
	}
	return count
}

// collect fills found, up to its capacity, with one reading for each namespace that has any.
// Stopping there is what keeps a clash among thousands of namespaces cheap.
func (r *Rules) collect(t *Table, n *Name, found []Reading) []Reading {
	e := t.entries[n.labels[0]]
	if n.count == 0 || e == nil {
		return found
	}
	full := func(namespace string) bool {
		if len(found) < cap(found) && !slices.ContainsFunc(found, func(f Reading) bool { return f.Namespace() == namespace }) {
			if reading := r.read(t, e, n, namespace); reading.Form != NoForm {
				found = found[:len(found)+1]
				found[len(found)-1] = reading
			}
		}
		return len(found) == cap(found)
	}

	switch second := n.labels[1]; {
	case n.count > 2:
		_ = full(second) || full(n.labels[2])
	case len(r.Namespaces) > 0 && len(r.Namespaces) < e.size():
		_ = slices.ContainsFunc(r.Namespaces, full)
	case n.count == 1:
		_ = anyService(e.services, full) || anyMember(e.members, full)
	default:
		full(second)
		for _, m := range e.bySubdomain[e.findSubdomain(second, ""):] {
			if m.Subdomain != second || full(m.Namespace) {
				break
			}
		}
		// A Service selects only in its own namespace, so the shorter list names all that can match.
		if other := t.entries[second]; other != nil && len(other.services) < len(e.members) {
			anyService(other.services, full)
		} else if other != nil {
			anyMember(e.members, full)
		}
	}
	return found
}

func anyService(list []*Service, test func(namespace string) bool) bool {
	return slices.ContainsFunc(list, func(s *Service) bool { return test(s.Namespace) })
}

func anyMember(list []*Member, test func(namespace string) bool) bool {
	return slices.ContainsFunc(list, func(m *Member) bool { return test(m.Namespace) })
}

// read gives the name's reading within one namespace, where a Service comes before a member.
func (r *Rules) read(t *Table, e *entry, n *Name, namespace string) Reading {
	if !n.Full() && !r.givesShortNames(namespace) {
		return Reading{}
	}
	l, short := &n.labels, !n.Full()

	if s := e.service(namespace); s != nil && n.Ask != AskNode {
		switch {
		case n.count == 1 && short:
			return Reading{Form: FormService, Service: s}
		case l[1] == namespace && (n.count == 2 && short || n.count == 3 && l[2] == svc):
			return Reading{Form: FormServiceNamespace, Service: s}
		}
	}

	m := e.member(namespace)
	form := NoForm
	switch {
	case m == nil:
	case n.count == 1 && short:
		form = FormMember
	case n.count == 2 && short && l[1] == namespace:
		form = FormMemberNamespace
	case n.count == 2 && short && t.serves(l[1], m):
		form = FormMemberService
	case n.count < 3 || l[2] != namespace || !t.serves(l[1], m):
	case short && (n.count == 3 || l[3] == svc):
		form = FormMemberServiceNamespace
	case n.count == 4 && l[3] == svc:
		form = FormMemberFull
	}
	if form == NoForm {
		return Reading{}
	}
	return Reading{Form: form, Member: m}
}

func (r *Rules) givesShortNames(namespace string) bool {
	_, listed := slices.BinarySearch(r.Namespaces, namespace)
	return listed || len(r.Namespaces) == 0
}
