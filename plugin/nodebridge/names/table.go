package names

import (
	"cmp"
	"slices"
	"strings"
)

// Table holds the objects that have names. It is not safe for concurrent use.
//
// Invariants: an entry is never empty; its lists are sorted and hold one object for each namespace;
// contested is the set of labels that more than one object has. A change touches one entry, so it
// costs the same in a cluster of any size. Which Services select a member is decided when asked,
// as storing it would make one Service's change visit every pod in its namespace.
type Table struct {
	entries   map[string]*entry
	contested map[string]struct{}
	hosts     map[string]int // Nodes' names, with the number of Nodes that have each
}

// entry holds all that share one label as their name.
type entry struct {
	services    []*Service // by namespace
	members     []*Member  // by namespace
	bySubdomain []*Member  // the same members, by subdomain and then namespace
}

// NewTable returns an empty Table.
func NewTable() *Table {
	return &Table{entries: map[string]*entry{}, contested: map[string]struct{}{}, hosts: map[string]int{}}
}

// PutService adds a Service, or replaces the one of its name and namespace.
func (t *Table) PutService(s *Service) {
	t.change(s.Name, func(e *entry) {
		if i, found := e.findService(s.Namespace); found {
			e.services[i] = s
		} else {
			e.services = slices.Insert(e.services, i, s)
		}
	})
}

// DeleteService removes a Service, if it is there.
func (t *Table) DeleteService(namespace, name string) {
	t.change(name, func(e *entry) {
		if i, found := e.findService(namespace); found {
			e.services = slices.Delete(e.services, i, i+1)
		}
	})
}

// PutMember adds a member, or replaces the one of its name and namespace.
func (t *Table) PutMember(m *Member) {
	t.change(m.Name, func(e *entry) {
		e.deleteMember(m.Namespace)
		i, _ := e.findMember(m.Namespace)
		e.members = slices.Insert(e.members, i, m)
		e.bySubdomain = slices.Insert(e.bySubdomain, e.findSubdomain(m.Subdomain, m.Namespace), m)
	})
}

// DeleteMember removes a member, if it is there.
func (t *Table) DeleteMember(namespace, name string) {
	t.change(name, func(e *entry) { e.deleteMember(namespace) })
}

// AddHost notes a Node's name, which no Service or member may take.
func (t *Table) AddHost(name string) { t.hosts[name]++ }

// RemoveHost undoes one AddHost.
func (t *Table) RemoveHost(name string) {
	if t.hosts[name]--; t.hosts[name] <= 0 {
		delete(t.hosts, name)
	}
}

func (t *Table) change(label string, edit func(*entry)) {
	e := t.entries[label]
	if e == nil {
		e = new(entry)
		t.entries[label] = e
	}
	edit(e)
	switch e.size() {
	case 0:
		delete(t.entries, label)
	case 1:
		delete(t.contested, label)
	default:
		t.contested[label] = struct{}{}
	}
}

func (e *entry) size() int { return len(e.services) + len(e.members) }

func (e *entry) deleteMember(namespace string) {
	if i, found := e.findMember(namespace); found {
		j := e.findSubdomain(e.members[i].Subdomain, namespace)
		e.members = slices.Delete(e.members, i, i+1)
		e.bySubdomain = slices.Delete(e.bySubdomain, j, j+1)
	}
}

func (e *entry) findService(namespace string) (int, bool) {
	return slices.BinarySearchFunc(e.services, namespace, func(s *Service, ns string) int { return strings.Compare(s.Namespace, ns) })
}

func (e *entry) findMember(namespace string) (int, bool) {
	return slices.BinarySearchFunc(e.members, namespace, func(m *Member, ns string) int { return strings.Compare(m.Namespace, ns) })
}

func (e *entry) findSubdomain(subdomain, namespace string) int {
	i, _ := slices.BinarySearchFunc(e.bySubdomain, namespace, func(m *Member, ns string) int {
		return cmp.Or(strings.Compare(m.Subdomain, subdomain), strings.Compare(m.Namespace, ns))
	})
	return i
}

func (e *entry) service(namespace string) *Service {
	if e != nil {
		if i, found := e.findService(namespace); found {
			return e.services[i]
		}
	}
	return nil
}

func (e *entry) member(namespace string) *Member {
	if i, found := e.findMember(namespace); found {
		return e.members[i]
	}
	return nil
}

// serves reports whether service is one of the member's services.
func (t *Table) serves(service string, m *Member) bool {
	if m.Subdomain == service {
		return true
	}
	s := t.entries[service].service(m.Namespace)
	return s != nil && s.Selector.Selects(m.Labels)
}
