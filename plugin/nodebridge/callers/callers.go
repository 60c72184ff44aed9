// Package callers tells which source addresses are nodes.
package callers

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
)

// Table maps addresses to the Nodes that have them. The zero Table is empty and ready for concurrent use.
type Table struct {
	mu sync.RWMutex
	// Sorted by name. An address has several Nodes while a new one takes an old one's place.
	owners map[netip.Addr][]*Node
}

// Replace swaps one version of a Node for another in one step. Either may be nil.
func (t *Table) Replace(before, after *Node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.owners == nil {
		t.owners = map[netip.Addr][]*Node{}
	}
	if before != nil {
		for _, a := range before.Addrs {
			t.owners[a.IP] = slices.DeleteFunc(t.owners[a.IP], func(n *Node) bool { return n == before })
			if len(t.owners[a.IP]) == 0 {
				delete(t.owners, a.IP)
			}
		}
	}
	if after != nil {
		for _, a := range after.Addrs {
			i, _ := slices.BinarySearchFunc(t.owners[a.IP], after.Name, func(n *Node, name string) int { return strings.Compare(n.Name, name) })
			t.owners[a.IP] = slices.Insert(t.owners[a.IP], i, after)
		}
	}
}

// Ranges is the `nodes` option.
type Ranges []netip.Prefix

func (r Ranges) find(ip netip.Addr) (netip.Prefix, bool) {
	for _, prefix := range r {
		if prefix.Contains(ip) {
			return prefix, true
		}
	}
	return netip.Prefix{}, false
}

func (r Ranges) admit(n *Node) bool {
	return len(r) == 0 || slices.ContainsFunc(n.Addrs, func(a Address) bool {
		_, ok := r.find(a.IP)
		return ok
	})
}

// IsNode reports whether a caller counts as a node. It does not allocate.
func (t *Table) IsNode(ip netip.Addr, ranges Ranges) bool {
	if _, ok := ranges.find(ip); ok {
		return true
	}
	_, admitted := t.owner(ip, ranges)
	return admitted
}

// Why gives the reason for what IsNode reports.
func (t *Table) Why(ip netip.Addr, ranges Ranges) string {
	if prefix, ok := ranges.find(ip); ok {
		return fmt.Sprintf("it is in nodes %s", prefix)
	}
	node, admitted := t.owner(ip, ranges)
	switch {
	case node == nil && len(ranges) > 0:
		return "it is not in nodes, and no known Node has it"
	case node == nil:
		return "no known Node has it"
	case !admitted:
		return fmt.Sprintf("Node %s has it, but has no address in nodes", node.Name)
	}
	i := slices.IndexFunc(node.Addrs, func(a Address) bool { return a.IP == ip })
	return fmt.Sprintf("it is %s of Node %s", node.Addrs[i].Origin, node.Name)
}

func (t *Table) owner(ip netip.Addr, ranges Ranges) (node *Node, admitted bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, node = range t.owners[ip] {
		if ranges.admit(node) {
			return node, true
		}
	}
	return node, false
}

// LeftOut names, in order, the Nodes that do not count under ranges, and reports whether that is all of them.
func (t *Table) LeftOut(ranges Ranges) (names []string, all bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	all = len(t.owners) > 0
	for _, nodes := range t.owners {
		for _, node := range nodes {
			if ranges.admit(node) {
				all = false
			} else {
				names = append(names, node.Name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names), all
}

// Source gives a query's source address in the form that a Table holds, or the zero Addr.
func Source(remote net.Addr) netip.Addr {
	var ip net.IP
	switch a := remote.(type) {
	case *net.UDPAddr:
		ip = a.IP
	case *net.TCPAddr:
		ip = a.IP
	case interface{ Unwrap() net.Addr }: // the proxyproto plugin's addresses
		return Source(a.Unwrap())
	}
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}
