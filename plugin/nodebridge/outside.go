package nodebridge

import (
	"context"
	"net"
	"time"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/pkg/dnsutil"
	"github.com/coredns/coredns/plugin/pkg/response"
	"github.com/miekg/dns"

	"example.com/nodebridge/plugin/nodebridge/callers"
	"example.com/nodebridge/plugin/nodebridge/names"
	"example.com/nodebridge/plugin/nodebridge/upstream"
)

const (
	// bareWait is how long the site gets to show that it has a bare name, before we answer.
	bareWait = time.Second
	// dottedWait ends before a resolver's usual five seconds, so that our error reaches it.
	dottedWait = 4 * time.Second
)

var asItStands = []string{""}

// askOutside says whether the outside world has a name that we would answer.
func (h *handler) askOutside(ctx context.Context, w dns.ResponseWriter, n *names.Name) verdict {
	var site []string
	if h.forwarder != nil {
		site = h.forwarder.SiteDomains()
	}
	if !h.Contested(n, site) {
		return absentOutside
	}
	domains := asItStands
	if n.Bare() {
		domains = site
	}

	now, result := time.Now(), absentOutside
	var pending []*memory
	for _, domain := range domains {
		key := outsideName{n.Short, domain}
		m := h.cluster.verdicts.recall(key, now)
		v, due := m.check(now)
		if due {
			go h.cluster.verdicts.refresh(m, h.outsideQuery(ctx, w, key.String(), site))
		}
		switch {
		case v == existsOutside:
			return v
		case v == undecided && n.Bare() && now.Sub(m.since) >= bareWait:
			result = undecided
		case v == undecided:
			pending = append(pending, m)
		}
	}
	for _, m := range pending {
		deadline := now.Add(dottedWait)
		if n.Bare() {
			deadline = m.since.Add(bareWait) // only the first queries wait for a site that is away
		}
		if v := m.await(ctx, deadline); v == existsOutside {
			return v
		} else if v == undecided {
			result = v
		}
	}
	return result
}

// outsideQuery prepares a question to the rest of the chain, which may outlive the client's query.
// It goes around `cache`, which does not remember whether a fallback gave an answer.
func (h *handler) outsideQuery(ctx context.Context, w dns.ResponseWriter, name string, site []string) lookup {
	server := ctx.Value(dnsserver.Key{})
	writer := &detachedWriter{local: w.LocalAddr(), remote: &net.UDPAddr{IP: callers.Source(w.RemoteAddr()).AsSlice()}}
	return func(ctx context.Context) (verdict, time.Duration) {
		if _, valid := dns.IsDomainName(name); !valid {
			return absentOutside, maxVerdictAge // too long to exist
		}
		var role upstream.Role
		ctx = context.WithValue(markPassed(context.WithValue(ctx, dnsserver.Key{}, server)), roleKey{}, &role)
		_, _ = plugin.NextOrFailure(pluginName, h.uncached, ctx, writer, new(dns.Msg).SetQuestion(name, dns.TypeA))

		reply := writer.msg
		if reply == nil {
			return undecided, 0
		}
		kind, _ := response.Typify(reply, time.Now())
		switch ttl := dnsutil.MinimalTTL(reply, kind); {
		case reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError && len(reply.Answer) > 0:
			return existsOutside, ttl // a CNAME that leads nowhere is still theirs
		case reply.Rcode == dns.RcodeNameError && (role != upstream.Fallback || !names.Private(name, site)):
			return absentOutside, ttl
		}
		return undecided, 0
	}
}

// detachedWriter takes a reply for which no client waits.
type detachedWriter struct {
	local, remote net.Addr
	msg           *dns.Msg
}

func (w *detachedWriter) LocalAddr() net.Addr  { return w.local }
func (w *detachedWriter) RemoteAddr() net.Addr { return w.remote }
func (w *detachedWriter) Close() error         { return nil }
func (w *detachedWriter) TsigStatus() error    { return nil }
func (w *detachedWriter) TsigTimersOnly(bool)  {}
func (w *detachedWriter) Hijack()              {}

func (w *detachedWriter) WriteMsg(m *dns.Msg) error {
	w.msg = m
	return nil
}

func (w *detachedWriter) Write(wire []byte) (int, error) {
	m := new(dns.Msg)
	if err := m.Unpack(wire); err != nil {
		return 0, err
	}
	return len(wire), w.WriteMsg(m)
}
