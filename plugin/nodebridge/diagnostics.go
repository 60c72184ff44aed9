package nodebridge

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/miekg/dns"

	"example.com/nodebridge/plugin/nodebridge/callers"
	"example.com/nodebridge/plugin/nodebridge/names"
)

// callerReply answers _caller.<suffix>.
func (h *handler) callerReply(w dns.ResponseWriter, r *dns.Msg) *dns.Msg {
	source := callers.Source(w.RemoteAddr())
	isNode, reason := h.callers().IsNode(source, h.Nodes), h.callers().Why(source, h.Nodes)
	switch {
	case isNode || h.cluster == nil:
	case h.cluster.NodesForbidden():
		reason += "; CoreDNS may not list Nodes, so grant that right or add the address to nodes"
	case !h.cluster.Synced():
		reason += "; the cluster has not been read yet"
	}
	reply := h.texts(r, []string{"address=" + source.String(), "node=" + strconv.FormatBool(isNode), "reason=" + reason})
	for _, rr := range reply.Answer {
		rr.Header().Ttl = 0 // a cache on the way must not give it to another caller
	}
	return counted(&names.Name{Ask: names.AskCaller}, names.NoForm, resultOf(reply), reply)
}

// upstreamsReply answers _upstreams.<suffix>.
func (h *handler) upstreamsReply(r *dns.Msg) *dns.Msg {
	var records [][]string
	if h.forwarder != nil {
		for _, s := range h.forwarder.Status() {
			records = append(records, []string{"address=" + s.Address, "source=" + s.Source,
				"role=" + s.Role.String(), "state=" + s.State.String(), "reason=" + s.Reason})
		}
	}
	reply := h.texts(r, records...)
	return counted(&names.Name{Ask: names.AskUpstreams}, names.NoForm, resultOf(reply), reply)
}

// nodeReply answers _node.<member>.
func (h *handler) nodeReply(r *dns.Msg, m *names.Member) *dns.Msg {
	if r.Question[0].Qtype == dns.TypeTXT && m.Node != "" {
		return h.texts(r, []string{m.Node})
	}
	return h.addresses(r, h.cluster.NodeAddrs(m))
}

// whyReply answers _why.<name>.
func (h *handler) whyReply(ctx context.Context, w dns.ResponseWriter, r *dns.Msg, n *names.Name) *dns.Msg {
	text, m := h.describe(n), h.resolve(n)
	if m.Outcome != names.Miss && m.Outcome != names.Host {
		switch h.askOutside(ctx, w, n) {
		case existsOutside:
			text += "; but the name exists outside the cluster, and that wins: " + wayAround(n, m)
		case undecided:
			if !n.Bare() {
				text += "; but no upstream can tell whether it exists outside, so it fails: " + wayAround(n, m)
			}
		}
	}
	if s := m.Service; m.Outcome == names.Found && s != nil && !h.surelyExists(n, s) {
		query := new(dns.Msg).SetQuestion(r.Question[0].Name, dns.TypeCNAME)
		if h.askKubernetes(ctx, w, query, h.fullName(n, s)).Rcode == dns.RcodeNameError {
			text += "; but it has no ready endpoint or no such port, so the answer is NXDOMAIN"
		}
	}
	reply := h.texts(r, []string{text})
	return counted(n, m.Form, resultOf(reply), reply)
}

// wayAround says how to reach an object whose short name the outside world has a say in.
func wayAround(n *names.Name, m names.Meaning) string {
	var labels []string
	if m.Member != nil {
		labels = []string{m.Member.Name, cmp.Or(m.Member.Subdomain, "SERVICE")}
	} else {
		labels = []string{m.Service.Name}
	}
	namespace := m.Namespace()
	if m.Outcome == names.Clash {
		namespace = "NAMESPACE"
	}
	return fmt.Sprintf("use %s.%s.svc, or add `claim %s`", strings.Join(labels, "."), namespace, n.LastLabel())
}
