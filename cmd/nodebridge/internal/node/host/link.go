package host

import (
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/vishvananda/netlink"
)

// The link is one end of a veth pair, since every kernel that runs pods has those and some lack
// dummy links. No packet crosses it.
const (
	LinkName = "nodebridge0"
	peerName = "nodebridge1"
)

func findLink() netlink.Link {
	link, err := netlink.LinkByName(LinkName)
	if err != nil || link.Type() != "veth" {
		return nil
	}
	return link
}

// linkIsUp reports whether the link has all that systemd-resolved wants of one: a carrier and an address.
func linkIsUp() (index int32, ok bool) {
	link := findLink()
	if link == nil || link.Attrs().OperState != netlink.OperUp {
		return 0, false
	}
	addrs, _ := netlink.AddrList(link, 0)
	return int32(link.Attrs().Index), slices.ContainsFunc(addrs, func(a netlink.Addr) bool { return a.IP.Equal(LinkAddr.AsSlice()) })
}

func makeLink() (int32, error) {
	if index, ok := linkIsUp(); ok {
		return index, nil
	}
	var err error
	if findLink() == nil {
		veth := netlink.NewVeth(netlink.NewLinkAttrs())
		veth.Name, veth.PeerName = LinkName, peerName
		err = netlink.LinkAdd(veth)
	}
	link := findLink()
	if link == nil {
		return 0, fmt.Errorf("add link %s: %w; this needs CAP_NET_ADMIN", LinkName, err)
	}
	peer, err := netlink.LinkByName(peerName)
	if err == nil {
		addr := &netlink.Addr{IPNet: &net.IPNet{IP: LinkAddr.AsSlice(), Mask: net.CIDRMask(32, 32)}}
		err = errors.Join(netlink.AddrReplace(link, addr), netlink.LinkSetUp(peer), netlink.LinkSetUp(link))
	}
	if err != nil {
		return 0, fmt.Errorf("set up link %s: %w", LinkName, err)
	}
	return int32(link.Attrs().Index), nil
}

func deleteLink() error {
	if link := findLink(); link != nil {
		if err := netlink.LinkDel(link); err != nil {
			return fmt.Errorf("delete link %s: %w", LinkName, err)
		}
	}
	return nil
}
