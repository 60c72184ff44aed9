package upstream

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/miekg/dns"
)

// attemptTimeout is how long a live server gets for one query, as with `forward`.
const attemptTimeout = 2 * time.Second

var errLost = errors.New("it went silent or loops")

// Role tells upstreams from fallbacks.
type Role uint8

// The roles of a server.
const (
	Upstream Role = iota
	Fallback
)

func (r Role) String() string { return [...]string{"upstream", "fallback"}[r] }

// server is one upstream or fallback, with its health.
type server struct {
	Endpoint
	role      Role
	forwarder *Forwarder
	transport *transport
	metrics   *serverMetrics
	kick      chan struct{} // asks the monitor for an examination
	stop      context.CancelFunc

	mu        sync.Mutex
	health    health
	lost      chan struct{} // closed while the server is not awake
	examined  chan struct{} // closed when the next examination to begin has ended
	loopCheck time.Time     // when the last loop probe was sent
}

func newServer(f *Forwarder, e Endpoint, role Role) *server {
	return &server{
		Endpoint: e, role: role, forwarder: f, transport: newTransport(e), metrics: newServerMetrics(f.options.Label, e, role),
		kick: make(chan struct{}, 1), lost: make(chan struct{}), examined: make(chan struct{}),
	}
}

func (s *server) snapshot() health {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.health
	h.trips = []time.Duration{h.roundTrip()}
	return h
}

func (s *server) state() State {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.health.state
}

func (s *server) observe(e event, reason string) {
	s.mu.Lock()
	wasAwake := s.health.state.awake()
	changed := s.health.observe(e, reason, time.Now())
	state := s.health.state
	if wasAwake && !state.awake() {
		close(s.lost)
	} else if !wasAwake && state.awake() {
		s.lost = make(chan struct{})
	}
	s.mu.Unlock()

	if changed {
		if state == Looping {
			s.metrics.loops.Inc()
		}
		s.forwarder.stateChanged(s, state, reason)
	}
	if wasAwake && !state.awake() {
		s.examine() // so that the monitor takes up the quicker pace
	}
}

// examine asks for an examination. The channel closes when one that began after this call has ended.
func (s *server) examine() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case s.kick <- struct{}{}:
	default:
	}
	return s.examined
}

// suspect has the server examined, unless it is answering others and was lately checked for a loop.
func (s *server) suspect() {
	now := time.Now()
	s.mu.Lock()
	due := s.health.state.awake() && (s.health.quiet(now) || now.Sub(s.loopCheck) >= loopProbeGap)
	s.mu.Unlock()
	if due {
		s.examine()
	}
}

// ask sends a client's query. It gives up as soon as an awake server is found silent or looping.
func (s *server) ask(ctx context.Context, q *query, deadline time.Time) (*dns.Msg, error) {
	s.mu.Lock()
	awake, lost, patience := s.health.state.awake(), s.lost, s.health.patience()
	s.mu.Unlock()

	if awake {
		var cancel context.CancelCauseFunc
		ctx, cancel = context.WithCancelCause(ctx)
		defer cancel(nil)
		// Only a slow query pays for a goroutine.
		defer time.AfterFunc(patience, func() { s.watchOver(ctx, cancel, lost, patience) }).Stop()
	}

	start := time.Now()
	deadline = earlier(deadline, start.Add(attemptTimeout))
	reply, err := s.transport.exchange(ctx, q, deadline)
	if err != nil && q.stream && !s.TLS && ctx.Err() == nil && !os.IsTimeout(err) {
		reply, err = s.askOverUDP(ctx, q, deadline, err)
	}
	s.metrics.count(reply, err, time.Since(start))

	if err == nil {
		s.observe(replied, "it answered a query")
	}
	if err != nil || sendsOn(reply) {
		s.suspect()
	}
	return reply, err
}

// askOverUDP serves a TCP client from a server that refuses TCP, if the whole answer fits.
func (s *server) askOverUDP(ctx context.Context, q *query, deadline time.Time, tcpErr error) (*dns.Msg, error) {
	udp := *q
	udp.stream = false
	if reply, err := s.transport.exchange(ctx, &udp, deadline); err == nil && !reply.Truncated {
		return reply, nil
	}
	return nil, tcpErr
}

// watchOver tells a slow server from a dead one, for as long as a query waits.
func (s *server) watchOver(ctx context.Context, cancel context.CancelCauseFunc, lost <-chan struct{}, patience time.Duration) {
	tick := time.NewTicker(2 * patience)
	defer tick.Stop()
	for {
		s.suspect()
		select {
		case <-lost:
			cancel(errLost)
			return
		case <-ctx.Done():
			return
		case <-tick.C:
		}
	}
}

// sendsOn reports whether another server might do better than this reply.
func sendsOn(reply *dns.Msg) bool {
	return reply.Rcode == dns.RcodeServerFailure || reply.Rcode == dns.RcodeRefused
}
