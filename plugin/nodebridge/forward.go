package nodebridge

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/metadata"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"example.com/nodebridge/plugin/nodebridge/upstream"
)

const forwardName = pluginName + "_upstream"

// forwardHandler is the forwarding half of the plugin. It stands after `forward`, and ends the chain.
type forwardHandler struct {
	*block
	inFlight atomic.Int64
}

// roleKey may hold an *upstream.Role, in which to note who answered.
type roleKey struct{}

// Name implements plugin.Handler.
func (h *forwardHandler) Name() string { return forwardName }

// ServeDNS implements plugin.Handler.
func (h *forwardHandler) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	if upstream.IsLoopPluginProbe(r.Question[0]) {
		_ = w.WriteMsg(new(dns.Msg).SetRcode(r, dns.RcodeNameError))
		return dns.RcodeSuccess, nil
	}
	defer h.inFlight.Add(-1)
	if h.inFlight.Add(1) > int64(h.MaxConcurrent) {
		rejects.Inc()
		return dns.RcodeRefused, plugin.Error(pluginName, fmt.Errorf("more than %d queries are being forwarded; raise max_concurrent if that is normal", h.MaxConcurrent))
	}

	state := request.Request{W: w, Req: r}
	reply, err := h.forwarder.Exchange(ctx, r, state.Proto() == "tcp")
	switch {
	case errors.Is(err, upstream.ErrStranded):
		return dns.RcodeServerFailure, nil // see isStranded
	case errors.Is(err, upstream.ErrBadQuery):
		return dns.RcodeFormatError, plugin.Error(pluginName, err)
	case err != nil:
		return dns.RcodeServerFailure, plugin.Error(pluginName, err)
	}
	if role, ok := ctx.Value(roleKey{}).(*upstream.Role); ok {
		*role = reply.Role
	}
	// Under forward's label, so that log formats work unchanged.
	metadata.SetValueFunc(ctx, "forward/upstream", reply.From.Addr.String)
	_ = w.WriteMsg(reply.Msg)
	return dns.RcodeSuccess, nil
}

// isStranded recognises the forwarding half's failure when it has no server. That half writes
// nothing and gives no error, so `cache` keeps nothing, and the names half writes the reply: `cache`
// would strip its Extended DNS Error.
func (b *block) isStranded(rcode int, err error) bool {
	return rcode == dns.RcodeServerFailure && err == nil && b.forwarder != nil && b.forwarder.Stranded()
}

func strandedReply(r *dns.Msg) *dns.Msg {
	return serverFailure(r, dns.ExtendedErrorCodeNoReachableAuthority,
		"nodebridge has "+upstream.ErrStranded.Error()+"; see its log, and mend the source or add a fallback")
}
