package upstream

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/miekg/dns"
)

const (
	// queryTimeout ends a query just before a resolver's usual five seconds run out.
	queryTimeout = 4500 * time.Millisecond
	// stagger is each silent server's head start over the next, so that order still counts.
	stagger = 200 * time.Millisecond
)

// The errors of Exchange that are no server's fault.
var (
	ErrStranded = errors.New("no usable upstream: every source is skipped or looping")
	ErrBadQuery = errors.New("the query cannot be packed")
)

// Reply is a server's reply. The caller owns Msg.
type Reply struct {
	Msg  *dns.Msg
	From Endpoint
	Role Role
}

// Exchange forwards r, over TCP if stream is set. It returns within five seconds.
func (f *Forwarder) Exchange(ctx context.Context, r *dns.Msg, stream bool) (Reply, error) {
	wire, err := r.Pack()
	if err != nil {
		return Reply{}, fmt.Errorf("%w: %w", ErrBadQuery, err)
	}
	q := &query{question: r.Question[0], wire: wire, size: dns.MinMsgSize, stream: stream}
	if opt := r.IsEdns0(); opt != nil {
		q.size = max(q.size, int(opt.UDPSize()))
	}
	reply, err := f.flights.share(ctx, r, q, f.resolve)
	if err == nil {
		reply.Msg.Id, reply.Msg.Question[0] = r.Id, r.Question[0]
	}
	return reply, err
}

// walk is one query's way through the servers.
type walk struct {
	*Forwarder
	query    *query
	deadline time.Time
	asked    int
	slow     bool  // a live server took too long in this round
	reply    Reply // the last; final once a step has returned true
	err      error
}

func (f *Forwarder) resolve(ctx context.Context, q *query) (Reply, error) {
	w := walk{Forwarder: f, query: q, deadline: time.Now().Add(queryTimeout), err: ErrStranded}
	for {
		r := f.roster.Load()
		upstreams, fallbacks := r.servers[:r.split], r.servers[r.split:]
		w.slow = false
		if w.try(ctx, upstreams) || count(fallbacks, State.awake) > 0 && !w.anyLives(ctx, upstreams) && w.try(ctx, fallbacks) {
			return w.reply, nil
		}
		// Go round again for a lost packet, or for a server that woke up meanwhile.
		if w.reply.Msg == nil && w.more(ctx) && count(r.servers, State.awake) == 0 {
			w.trySilent(ctx, r.servers)
		} else if w.reply.Msg == nil && w.more(ctx) && w.slow {
			continue
		}
		if w.reply.Msg == nil {
			return Reply{}, w.err
		}
		return w.reply, nil
	}
}

func (w *walk) more(ctx context.Context) bool {
	return ctx.Err() == nil && time.Now().Before(w.deadline)
}

// try asks each awake server in turn, and reports whether one gave a final reply.
func (w *walk) try(ctx context.Context, servers []*server) bool {
	for _, s := range servers {
		if !s.state().awake() {
			continue
		}
		if w.asked++; w.asked > 1 {
			if !w.more(ctx) {
				return false
			}
			w.failovers.Inc()
		}
		if msg, err := s.ask(ctx, w.query, w.deadline); w.note(s, msg, err) {
			return true
		}
	}
	return false
}

func (w *walk) note(s *server, msg *dns.Msg, err error) (final bool) {
	if err != nil {
		w.err = fmt.Errorf("%s %s: %s", s.role, s.Endpoint, cause(err))
		w.slow = w.slow || os.IsTimeout(err)
		return false
	}
	w.reply = Reply{Msg: msg, From: s.Endpoint, Role: s.role}
	return !sendsOn(msg)
}

// anyLives reports whether an upstream passes a probe sent now. While one does, a query that the
// upstreams could not answer stays away from the fallbacks: it may be for an internal name.
func (w *walk) anyLives(ctx context.Context, upstreams []*server) bool {
	for _, s := range upstreams {
		if s.state() == Healthy {
			sleep(ctx, time.Until(w.deadline), s.examine())
		}
		if s.state() == Healthy {
			return true
		}
	}
	return false
}

// trySilent is the last resort: our probes may be wrong, or out of date.
func (w *walk) trySilent(ctx context.Context, servers []*server) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	servers = slices.DeleteFunc(slices.Clone(servers), func(s *server) bool { return s.state() == Looping })
	type result struct {
		server *server
		msg    *dns.Msg
		err    error
	}
	results := make(chan result, len(servers))
	q, deadline := w.query, w.deadline
	for started, ended := 0, 0; ended < len(servers); {
		var next <-chan time.Time
		if started < len(servers) {
			s := servers[started]
			started++
			next = time.After(stagger)
			go func() {
				msg, err := s.ask(ctx, q, deadline)
				results <- result{s, msg, err}
			}()
		}
		select {
		case r := <-results: // ask has a deadline
			if ended++; w.note(r.server, r.msg, r.err) {
				return
			}
		case <-next:
		}
	}
	if len(servers) == 0 {
		w.err = ErrStranded
	}
}
