package nodebridge

import (
	"context"
	"hash/maphash"
	"slices"
	"sync/atomic"
	"time"

	"github.com/coredns/coredns/plugin/kubernetes"
	"github.com/coredns/coredns/plugin/pkg/fall"
	"github.com/coredns/coredns/plugin/pkg/nonwriter"
	"github.com/miekg/dns"

	"example.com/nodebridge/plugin/nodebridge/names"
)

// answer gives the reply for a name that is ours.
func (h *handler) answer(ctx context.Context, w dns.ResponseWriter, r *dns.Msg, n *names.Name, m names.Meaning) *dns.Msg {
	qtype := r.Question[0].Qtype
	isAddress := qtype == dns.TypeA || qtype == dns.TypeAAAA

	var reply *dns.Msg
	switch {
	case m.Outcome == names.Clash:
		return counted(n, m.Form, resultClash, h.clashReply(r, n))
	case m.Outcome == names.Held && n.Full() && n.Ask == names.AskRecords:
		// No clash is possible here, and the name may now be some other pod's.
		reply = h.askKubernetes(ctx, w, r, n.Short+"."+n.Zone)
	case m.Outcome == names.Held:
		return counted(n, m.Form, resultHeld, withError(r, h.negative(r, dns.RcodeNameError), dns.ExtendedErrorCodeOther, h.describe(n)))
	case n.Ask == names.AskNode:
		reply = h.nodeReply(r, m.Member)
	case m.Service != nil:
		reply = h.serviceReply(ctx, w, r, n, m.Service, isAddress)
	case n.Full() && !isAddress:
		reply = h.existing(r, h.askKubernetes(ctx, w, r, n.Short+"."+n.Zone))
	default:
		reply = h.addresses(r, m.Member.Addrs)
	}
	return counted(n, m.Form, resultOf(reply), reply)
}

func (h *handler) serviceReply(ctx context.Context, w dns.ResponseWriter, r *dns.Msg, n *names.Name, s *names.Service, isAddress bool) *dns.Msg {
	// The kubernetes plugin has the endpoints and ports, so we need no second copy of them.
	certain := h.surelyExists(n, s)
	if certain && isAddress {
		return h.addresses(r, s.Addrs)
	}
	reply := h.askKubernetes(ctx, w, r, h.fullName(n, s))
	if certain {
		return h.existing(r, reply)
	}
	return reply
}

// surelyExists reports whether a Service's name exists whatever its endpoints and ports.
func (h *handler) surelyExists(n *names.Name, s *names.Service) bool {
	return len(s.Addrs) > 0 && n.Port == "" && !h.Kubernetes.IgnoreEmpty
}

func (h *handler) fullName(n *names.Name, s *names.Service) string {
	return n.Port + s.Name + "." + s.Namespace + ".svc." + h.Zone()
}

// existing turns a denial into NODATA, for a name that we know to exist.
func (h *handler) existing(r, reply *dns.Msg) *dns.Msg {
	if reply.Rcode == dns.RcodeNameError {
		return h.negative(r, dns.RcodeSuccess)
	}
	return reply
}

// askKubernetes asks that plugin itself for a full name, as the chain has `cache` in it, and puts
// its records under the name that was asked.
func (h *handler) askKubernetes(ctx context.Context, w dns.ResponseWriter, r *dns.Msg, full string) *dns.Msg {
	query := r.Copy()
	query.Question[0].Name = full
	recorder := nonwriter.New(w)
	_, _ = h.cluster.synced(h.kubernetes).ServeDNS(markPassed(ctx), recorder, query) // no reply is the error
	reply := recorder.Msg
	switch {
	case reply == nil || reply.Rcode == dns.RcodeServerFailure:
		return notReady(r)
	case len(reply.Answer) == 0:
		return h.negative(r, reply.Rcode)
	}
	reply.Question[0] = r.Question[0]
	for i, rr := range slices.Concat(reply.Answer, reply.Extra) {
		header := rr.Header()
		if h.InCluster(header.Name) { // an ExternalName's outside target keeps its own
			header.Ttl = h.TTL
		}
		if header.Name == full && i < len(reply.Answer) {
			header.Name = r.Question[0].Name
		}
	}
	return reply
}

// withoutFallthrough copies k, so that a miss of ours is never forwarded under its full name.
func withoutFallthrough(k *kubernetes.Kubernetes) *kubernetes.Kubernetes {
	own := *k
	own.Fall, own.Next = fall.Zero, nil
	return &own
}

func (h *handler) describe(n *names.Name) (text string) {
	h.cluster.Read(func(t *names.Table) { text = h.Describe(t, n) })
	return text
}

func (h *handler) clashReply(r *dns.Msg, n *names.Name) *dns.Msg {
	reply, logIt := h.negative(r, dns.RcodeNameError), clashLog.due(n.Short, time.Now())
	if !logIt && r.IsEdns0() == nil {
		return reply
	}
	text := h.describe(n)
	if logIt {
		log.Warningf("clash: %s, or settle it with prefer", text)
	}
	return withError(r, reply, dns.ExtendedErrorCodeOther, text)
}

// undecidedReply is for a name that may belong to the outside world, when nobody can tell.
func undecidedReply(r *dns.Msg, n *names.Name, m names.Meaning) *dns.Msg {
	return serverFailure(r, dns.ExtendedErrorCodeNoReachableAuthority, "no upstream can tell whether "+n.Short+" exists outside; "+wayAround(n, m))
}

// logLimit lets each name through once a minute, in constant memory. Names share its slots, which
// bounds the lines as well.
type logLimit struct {
	seed  maphash.Seed
	slots [64]atomic.Int64 // when each may log again, in Unix seconds
}

var clashLog = logLimit{seed: maphash.MakeSeed()}

func (l *logLimit) due(name string, now time.Time) bool {
	slot := &l.slots[maphash.String(l.seed, name)%uint64(len(l.slots))]
	next := slot.Load()
	return now.Unix() >= next && slot.CompareAndSwap(next, now.Add(time.Minute).Unix())
}
