package check

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/miekg/dns"
)

const (
	// askTimeout is for each of two tries.
	askTimeout = 1500 * time.Millisecond
	// lookupTimeout outlasts mDNS and one silent nameserver.
	lookupTimeout = 20 * time.Second
)

var errNotFound = errors.New("not found")

func ask(ctx context.Context, network string, server netip.AddrPort, name string, qtype uint16) (reply *dns.Msg, err error) {
	client := dns.Client{Net: network, Timeout: askTimeout}
	for range 2 {
		query := new(dns.Msg).SetQuestion(dns.Fqdn(name), qtype).SetEdns0(dns.DefaultMsgSize, false)
		if reply, _, err = client.ExchangeContext(ctx, query, server.String()); !os.IsTimeout(err) {
			break
		}
	}
	return reply, err
}

func addresses(ctx context.Context, server netip.AddrPort, name string) (addrs []netip.Addr) {
	for _, qtype := range []uint16{dns.TypeA, dns.TypeAAAA} {
		reply, err := ask(ctx, "udp", server, name, qtype)
		if err != nil {
			continue
		}
		for _, rr := range reply.Answer {
			if rr.Header().Rrtype != qtype {
				continue
			}
			if addr, err := netip.ParseAddr(dns.Field(rr, 1)); err == nil {
				addrs = append(addrs, addr)
			}
		}
	}
	return addrs
}

// pairs reads key=value strings. The library has escaped any byte that is not printable.
func pairs(reply *dns.Msg) map[string]string {
	values := map[string]string{}
	for _, rr := range reply.Answer {
		if txt, ok := rr.(*dns.TXT); ok {
			for _, pair := range txt.Txt {
				key, value, _ := strings.Cut(pair, "=")
				values[key] = value
			}
		}
	}
	return values
}

func cause(err error) string {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	} else if os.IsTimeout(err) {
		return "no reply"
	}
	return err.Error()
}

// HostLookup asks the C library through getent, as a static program cannot load its name services.
// On a host without getent it uses Go's resolver, as the kubelet and containerd then do.
func HostLookup(ctx context.Context, name string) (addrs []netip.Addr, err error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	out, err := exec.CommandContext(ctx, "getent", "ahosts", name).Output()
	if errors.Is(err, exec.ErrNotFound) {
		addrs, err = net.DefaultResolver.LookupNetIP(ctx, "ip", name)
		for i := range addrs {
			addrs[i] = addrs[i].Unmap()
		}
		return addrs, err
	}
	for line := range strings.Lines(string(out)) {
		field, _, _ := strings.Cut(line, " ")
		if addr, err := netip.ParseAddr(field); err == nil {
			addrs = append(addrs, addr.Unmap())
		}
	}
	if len(addrs) == 0 {
		return nil, errors.Join(errNotFound, ctx.Err())
	}
	return addrs, nil
}
