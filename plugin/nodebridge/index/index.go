// Package index follows the API server, and keeps a compact record of each Service, member and Node.
package index

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"example.com/nodebridge/plugin/nodebridge/callers"
	"example.com/nodebridge/plugin/nodebridge/names"
)

// HoldTime is how long a deleted member keeps its place in a clash, so that a restart does not
// hand its name to another namespace.
const HoldTime = 5 * time.Minute

// Index is the cluster as nodebridge sees it. It is safe for concurrent use.
//
// Invariants: records are immutable, so readers keep them after the lock is gone. The table holds
// just the records of the namespaces that are shown. A namespace is listed only while it holds a
// record or matches namespace_labels. The lock is held for one event, never for a whole list.
type Index struct {
	// Callers has a lock of its own, so pods' queries never wait for a change of names.
	Callers callers.Table

	filter  Filter
	watches []*watcher

	mu         sync.RWMutex
	table      *names.Table
	namespaces map[string]*namespace
	nodes      map[string]*callers.Node
	held       []hold // oldest first
	clusterID  string
	clusterDNS map[string][]netip.Addr // by Service name
}

type namespace struct {
	services map[string]*names.Service
	members  map[string]*member
	matched  bool // by namespace_labels
}

type hold struct {
	member *member
	until  time.Time
}

type key = types.NamespacedName

func newIndex(filter Filter) *Index {
	return &Index{
		filter:     filter,
		table:      names.NewTable(),
		namespaces: map[string]*namespace{},
		nodes:      map[string]*callers.Node{},
		clusterDNS: map[string][]netip.Addr{},
	}
}

// Read lends the table to read, which must be quick and must not keep it.
func (ix *Index) Read(read func(*names.Table)) {
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	read(ix.table)
}

// NodeAddrs gives the addresses of the node that runs a member.
func (ix *Index) NodeAddrs(m *names.Member) []netip.Addr {
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	if node := ix.nodes[m.Node]; node != nil {
		if addrs := node.Reachable(); len(addrs) > 0 {
			return addrs
		}
	}
	return m.HostAddrs
}

// ClusterID is the same in all replicas of one cluster, and empty until Services are listed.
func (ix *Index) ClusterID() string {
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	return ix.clusterID
}

// IsClusterDNS reports whether addr belongs to the cluster DNS Service.
func (ix *Index) IsClusterDNS(addr netip.Addr) bool {
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	for _, addrs := range ix.clusterDNS {
		if slices.Contains(addrs, addr) {
			return true
		}
	}
	return false
}

// noteCluster learns from the Services that describe the cluster itself, even from hidden ones.
func (ix *Index) noteCluster(s *corev1.Service) {
	ix.mu.Lock()
	defer ix.mu.Unlock()
	if isAPIServer(s) {
		ix.clusterID = string(s.UID)
	} else if isClusterDNS(s) {
		ix.clusterDNS[s.Name] = newService(s).Addrs
	}
}

// change edits one namespace under the lock. The table is to be changed only if shown.
func (ix *Index) change(name string, edit func(ns *namespace, shown bool)) {
	ix.mu.Lock()
	defer ix.mu.Unlock()
	ns := ix.namespaces[name]
	if ns == nil {
		ns = &namespace{services: map[string]*names.Service{}, members: map[string]*member{}}
		ix.namespaces[name] = ns
	}
	edit(ns, ns.matched || ix.filter.NamespaceLabels == nil)
	if len(ns.services)+len(ns.members) == 0 && !ns.matched {
		delete(ix.namespaces, name)
	}
}

// setService stores a Service, or removes it if s is nil.
func (ix *Index) setService(k key, s *names.Service) {
	ix.change(k.Namespace, func(ns *namespace, shown bool) {
		if s == nil {
			delete(ns.services, k.Name)
			ix.table.DeleteService(k.Namespace, k.Name)
			return
		}
		ns.services[s.Name] = s
		if shown {
			ix.table.PutService(s)
		}
	})
}

// setMember stores a member, or removes it with no hold if m is nil.
func (ix *Index) setMember(k key, m *member) {
	ix.change(k.Namespace, func(ns *namespace, shown bool) { ix.storeMember(ns, shown, k, m) })
}

func (ix *Index) storeMember(ns *namespace, shown bool, k key, m *member) {
	if m == nil {
		delete(ns.members, k.Name)
		ix.table.DeleteMember(k.Namespace, k.Name)
		return
	}
	ns.members[m.Name] = m
	if shown {
		ix.table.PutMember(&m.Member)
	}
}

// holdMember takes a deleted member's addresses, and keeps its place. With a uid it leaves a
// newer pod of the same name alone.
func (ix *Index) holdMember(k key, uid types.UID, now time.Time) {
	ix.change(k.Namespace, func(ns *namespace, shown bool) {
		m := ns.members[k.Name]
		if m == nil || m.Gone || uid != "" && uid != m.uid {
			return
		}
		gone := *m
		gone.Gone, gone.Addrs = true, nil
		ix.storeMember(ns, shown, k, &gone)
		ix.held = append(ix.held, hold{&gone, now.Add(HoldTime)})
	})
}

// releaseHolds ends the holds that have run out.
func (ix *Index) releaseHolds(now time.Time) {
	for m := ix.popHold(now); m != nil; m = ix.popHold(now) {
		ix.change(m.Namespace, func(ns *namespace, shown bool) {
			if ns.members[m.Name] == m {
				ix.storeMember(ns, shown, key{Namespace: m.Namespace, Name: m.Name}, nil)
			}
		})
	}
}

func (ix *Index) popHold(now time.Time) *member {
	ix.mu.Lock()
	defer ix.mu.Unlock()
	if len(ix.held) == 0 || ix.held[0].until.After(now) {
		return nil
	}
	m := ix.held[0].member
	ix.held[0] = hold{}
	ix.held = ix.held[1:]
	return m
}

// setMatched shows or hides all of a namespace, as it starts or stops matching namespace_labels.
func (ix *Index) setMatched(name string, matched bool) {
	ix.change(name, func(ns *namespace, _ bool) {
		if ns.matched == matched {
			return
		}
		ns.matched = matched
		for _, s := range ns.services {
			if matched {
				ix.table.PutService(s)
			} else {
				ix.table.DeleteService(name, s.Name)
			}
		}
		for _, m := range ns.members {
			if matched {
				ix.table.PutMember(&m.Member)
			} else {
				ix.table.DeleteMember(name, m.Name)
			}
		}
	})
}

// setNode stores a Node, or removes it if node is nil.
func (ix *Index) setNode(k key, node *callers.Node) {
	ix.mu.Lock()
	defer ix.mu.Unlock()
	before := ix.nodes[k.Name]
	ix.Callers.Replace(before, node)
	hosts := func(n *callers.Node, change func(string)) {
		change(n.Name)
		if n.Hostname != "" {
			change(n.Hostname)
		}
	}
	if before != nil {
		hosts(before, ix.table.RemoveHost)
		delete(ix.nodes, k.Name)
	}
	if node != nil {
		hosts(node, ix.table.AddHost)
		ix.nodes[node.Name] = node
	}
}
