package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"

	"example.com/nodebridge/internal/resolvconf"
)

// Host is all that wiring sees of a machine.
type Host struct {
	Root     Root
	Name     func() string
	OwnAddrs func() []netip.Addr
	Resolved Resolved

	// wired is the file that we last wrote, which /etc/resolv.conf may since have stopped leading to.
	wired string
}

// Resolved is systemd-resolved, and the link through which we configure it.
type Resolved interface {
	Running(ctx context.Context) bool
	// Attached reports whether the link is there, with these settings.
	Attached(ctx context.Context, s Settings) bool
	// Attach makes the link, calls listen once that has its address, and then hands it to the daemon.
	Attach(ctx context.Context, s Settings, listen func() error) error
	HasLink() bool
	// Detach deletes the link, if there is one. The daemon then forgets all about it.
	Detach() error
}

// Open gives the machine that we run on, with its files under root.
func Open(root Root) *Host {
	return &Host{Root: root, Name: hostname, OwnAddrs: ownAddrs, Resolved: &resolved{root: root}}
}

func hostname() string {
	name, _ := os.Hostname() // then it has no domain to keep
	return name
}

func ownAddrs() (own []netip.Addr) {
	addrs, _ := net.InterfaceAddrs() // then the relay's own loop probe is what is left
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			own = append(own, prefix.Addr().Unmap())
		}
	}
	return own
}

// Wired reports whether the plan leaves nothing to do.
func (h *Host) Wired(ctx context.Context, p Plan, s Settings) bool {
	return !p.Edit.Pending() && !p.Uplink.Pending() && h.Resolved.HasLink() == p.Link && (!p.Link || h.Resolved.Attached(ctx, s))
}

// Wire carries out a plan. It calls listen for an address of the relay before it sends anything there.
func (h *Host) Wire(ctx context.Context, p Plan, s Settings, listen func(netip.Addr) error) error {
	if p.Loopback {
		if err := listen(LoopbackAddr); err != nil {
			return err
		}
	}
	if h.wired != "" && h.wired != p.Edit.Path {
		if err := h.unwireFile(h.wired); err != nil {
			return err
		}
	}
	h.wired = p.Edit.Path
	// The files come first, as the daemon may rewrite them when the link changes.
	for _, edit := range []Edit{p.Edit, p.Uplink} {
		if err := h.Root.apply(edit); err != nil {
			return err
		}
	}
	if !p.Link {
		return h.Resolved.Detach()
	}
	return h.Resolved.Attach(ctx, s, func() error { return listen(LinkAddr) })
}

// Removals gives the edits that take our lines out of the files that have any.
func (h *Host) Removals() (edits []Edit, err error) {
	for _, file := range h.files() {
		edit, err := h.removal(file)
		if err != nil {
			return nil, err
		}
		if edit.Pending() && !slices.Contains(edits, edit) {
			edits = append(edits, edit)
		}
	}
	return edits, nil
}

// files are those that may hold lines of ours. systemd-resolved can be slow to drop the relay's
// address from its own, and stock CoreDNS must not inherit that.
func (h *Host) files() []string {
	return []string{resolvConf, cmp.Or(h.wired, resolvConf), uplinkFile}
}

func (h *Host) removal(name string) (Edit, error) {
	file, err := h.Root.resolve(name)
	if errors.Is(err, syscall.ELOOP) {
		return Edit{}, nil
	}
	// What is not a small regular file holds no line of ours.
	if info, err := os.Stat(h.Root.Join(file)); errors.Is(err, fs.ErrNotExist) || err == nil && (!info.Mode().IsRegular() || info.Size() > resolvconf.MaxSize) {
		return Edit{}, nil
	}
	before, err := h.Root.Read(file)
	if err != nil {
		return Edit{}, err
	}
	after, err := removeLines(before)
	if err != nil {
		return Edit{}, fmt.Errorf("%s: %w", file, err)
	}
	return Edit{Path: file, Before: before, After: after}, nil
}

// Unwire removes our lines and our link, whatever the host's mechanism is by now.
func (h *Host) Unwire() error {
	var errs []error
	for _, file := range h.files() {
		errs = append(errs, h.unwireFile(file))
	}
	return errors.Join(append(errs, h.Resolved.Detach())...)
}

func (h *Host) unwireFile(name string) (err error) {
	const tries = 10
	for range tries {
		var edit Edit
		if edit, err = h.removal(name); err == nil {
			err = h.Root.apply(edit)
		}
		if !errors.Is(err, ErrChanged) {
			break
		}
	}
	return err
}
