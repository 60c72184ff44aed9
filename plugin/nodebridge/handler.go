package nodebridge

import (
	"context"
	"strings"

	"github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"

	"example.com/nodebridge/plugin/nodebridge/callers"
	"example.com/nodebridge/plugin/nodebridge/names"
)

// handler is the names half of the plugin. It stands before `cache`.
type handler struct {
	*block
	next     plugin.Handler
	uncached plugin.Handler // the rest of the chain, without `cache`
}

// Name implements plugin.Handler.
func (h *handler) Name() string { return pluginName }

// ServeDNS implements plugin.Handler.
func (h *handler) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	var reply *dns.Msg
	if h.forwarder != nil {
		reply = h.forwarder.Echo(r)
	}
	if reply == nil && isLookup(r) && h.OwnsSuffix() {
		if h.callers().IsNode(callers.Source(w.RemoteAddr()), h.Nodes) && !hasPassed(ctx) {
			if reply = h.answerNode(ctx, w, r); reply == nil {
				ctx = markPassed(ctx)
			}
		} else {
			reply = h.answerPod(ctx, w, r)
		}
	}
	if reply == nil {
		rcode, err := passOn(ctx, h.next, w, r)
		if !h.isStranded(rcode, err) {
			return rcode, err
		}
		reply = strandedReply(r)
	}
	_ = w.WriteMsg(reply) // a client that has left is no error of ours
	return dns.RcodeSuccess, nil
}

func isLookup(r *dns.Msg) bool {
	q := r.Question[0]
	return r.Opcode == dns.OpcodeQuery && q.Qclass == dns.ClassINET && q.Qtype != dns.TypeAXFR && q.Qtype != dns.TypeIXFR
}

var noNodes callers.Table

func (b *block) callers() *callers.Table {
	if b.cluster == nil {
		return &noNodes
	}
	return &b.cluster.Callers
}

// answerNode gives a node's reply, or nil if the name is not ours.
func (h *handler) answerNode(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) *dns.Msg {
	n := h.Parse(r.Question[0].Name)
	switch {
	case n.Ask == names.AskCaller:
		return h.callerReply(w, r)
	case n.Ask == names.AskUpstreams:
		return h.upstreamsReply(r)
	case h.cluster == nil || isAboutTopLevel(&n, r.Question[0].Qtype):
		return nil
	case !h.cluster.Synced():
		if n.Reserved() || n.Bare() && n.Short != "localhost" {
			return counted(&n, names.NoForm, resultNotReady, notReady(r))
		}
		return nil
	case n.Ask == names.AskWhy:
		return h.whyReply(ctx, w, r, &n)
	}

	m := h.resolve(&n)
	if m.Outcome == names.Miss || m.Outcome == names.Host || n.Full() && m.Member == nil {
		return h.miss(r, &n, names.NoForm, resultNXDomain)
	}
	switch h.askOutside(ctx, w, &n) {
	case existsOutside:
		return h.miss(r, &n, m.Form, resultOutside)
	case undecided:
		if !n.Bare() {
			return counted(&n, m.Form, resultUndecided, undecidedReply(r, &n, m))
		}
	}
	return h.answer(ctx, w, r, &n, m)
}

// answerPod gives the reply for any other caller: nil, but for a few names.
func (h *handler) answerPod(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) *dns.Msg {
	name := r.Question[0].Name
	if rest, suffixed := names.Cut(name, h.Suffix); suffixed {
		if strings.EqualFold(rest, "_caller.") && !hasPassed(ctx) {
			return h.callerReply(w, r)
		}
		if h.cluster != nil && !names.Under(h.Suffix, h.Zone()) { // or else kubernetes says the same
			return h.negative(r, dns.RcodeNameError)
		}
		return nil
	}
	if h.MembersForPods && h.cluster != nil && h.cluster.Synced() {
		if n := h.Parse(name); n.Full() && n.Ask == names.AskRecords {
			if m := h.resolve(&n); m.Member != nil {
				return h.answer(ctx, w, r, &n, m)
			}
		}
	}
	return nil
}

func (h *handler) resolve(n *names.Name) (m names.Meaning) {
	h.cluster.Read(func(t *names.Table) { m = h.Resolve(t, n) })
	return m
}

// miss is NXDOMAIN where nobody else can have the name, and otherwise leaves it to the chain.
func (h *handler) miss(r *dns.Msg, n *names.Name, form names.Form, result result) *dns.Msg {
	if n.Reserved() {
		return counted(n, form, result, h.negative(r, dns.RcodeNameError))
	}
	if result == resultOutside {
		counted(n, form, result, nil)
	}
	return nil
}

// isAboutTopLevel reports whether a resolver is asking about a top-level domain, as a validating
// one does, and not for a Service that happens to be called dev or app.
func isAboutTopLevel(n *names.Name, qtype uint16) bool {
	switch qtype {
	case dns.TypeNS, dns.TypeSOA, dns.TypeDS, dns.TypeDNSKEY:
		return n.Bare() && !n.Suffixed && names.TopLevel(n.Short)
	}
	return false
}
