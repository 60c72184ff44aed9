package upstream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/miekg/dns"
)

const (
	// A server is silent when it ignores a whole burst. With one packet in ten lost, that happens
	// to a live one once in ten million bursts. A stall of our own process costs only one step.
	burstSize = 6
	burstStep = 20 * time.Millisecond
	// firstWindow is how long a server gets whose round trip we do not know yet.
	firstWindow = 500 * time.Millisecond
	// examinationGap and loopProbeGap bound the probes that a flood of bad queries can cause.
	examinationGap = 25 * time.Millisecond
	loopProbeGap   = time.Second
)

// healthProbe asks what every resolver has in its cache, as `forward` does.
var healthProbe = newProbe(".", dns.TypeNS)

func newProbe(name string, qtype uint16) *query {
	m := new(dns.Msg).SetQuestion(name, qtype)
	wire, _ := m.Pack() // our own names are valid
	return &query{question: m.Question[0], wire: wire, size: dns.MinMsgSize, probe: true}
}

// monitor examines the server now, when asked to, and at its state's interval, until ctx ends.
func (s *server) monitor(ctx context.Context) {
	var probes sync.WaitGroup
	defer s.transport.close()
	defer probes.Wait()
	for first := true; ; first = false {
		s.mu.Lock()
		done := s.examined
		s.examined = make(chan struct{})
		select {
		case <-s.kick:
		default:
		}
		s.mu.Unlock()

		s.examination(ctx, &probes, first)
		close(done)
		s.transport.expire(time.Now().Add(-idleTime))

		h := s.snapshot()
		rest := h.interval()
		if first && h.state == Healthy {
			rest = 0 // the first probe may have missed the server's cache, so measure again
		}
		if !sleep(ctx, examinationGap, nil) || !sleep(ctx, rest, s.kick) {
			return
		}
	}
}

// examination ends when the server's state is known. Its probes live on, so a late reply counts.
func (s *server) examination(ctx context.Context, probes *sync.WaitGroup, first bool) {
	began, h := time.Now(), s.snapshot()
	settled, looked := make(chan struct{}), make(chan struct{})
	settle := sync.OnceFunc(func() { close(settled) })
	probeHealth := func() {
		probes.Go(func() {
			if s.probeHealth(ctx) {
				settle()
			}
		})
	}
	probeLoop := sync.OnceFunc(func() {
		s.mu.Lock()
		s.loopCheck = began
		s.mu.Unlock()
		probes.Go(func() {
			if s.probeLoop(ctx) {
				settle()
			}
			close(looked)
		})
	})

	s.mu.Lock()
	loopDue := began.Sub(s.loopCheck) >= loopProbeGap
	s.mu.Unlock()
	if loopDue || !h.state.awake() {
		probeLoop()
	}
	if h.state == Looping {
		return
	}
	probeHealth()
	if h.state == Silent {
		return
	}

	step, window := max(burstStep, h.roundTrip()), 2*h.roundTrip()
	if first {
		window = firstWindow
		defer sleep(ctx, burstSize*burstStep, looked) // a loop that is there at the start meets no query
	}
	for i := 1; sleep(ctx, step, settled) && !isClosed(settled); i++ {
		if i == burstSize {
			if sleep(ctx, window, settled) && !isClosed(settled) && s.snapshot().heard.Before(began) {
				s.observe(unreachable, fmt.Sprintf("no reply to %d probes", burstSize+1))
			}
			return
		}
		probeLoop() // a loop swallows the health probe, and looks like silence
		probeHealth()
	}
}

// probeHealth reports whether it has settled the server's state.
func (s *server) probeHealth(ctx context.Context) bool {
	start := time.Now()
	reply, err := s.transport.exchange(ctx, healthProbe, start.Add(attemptTimeout))
	if err != nil {
		if ctx.Err() != nil || !isRefusal(err) {
			return false
		}
		s.observe(unreachable, cause(err))
		return true
	}
	s.mu.Lock()
	s.health.measure(time.Since(start))
	s.mu.Unlock()
	if sendsOn(reply) {
		s.observe(probeFailed, "it answers probes with "+dns.RcodeToString[reply.Rcode])
	} else {
		s.observe(probePassed, "it answers probes")
	}
	return true
}

// probeLoop reports whether it has found a loop.
func (s *server) probeLoop(ctx context.Context) bool {
	reply, err := s.transport.exchange(ctx, s.forwarder.newLoopProbe(), time.Now().Add(attemptTimeout))
	switch {
	case err != nil:
		return false
	case isEcho(reply):
		s.observe(echoed, "it sends our queries back to us")
		return true
	}
	s.observe(notEchoed, "it passes our queries on")
	return false
}

// isRefusal tells an error that speaks of the server from one that may be bad luck, or our own.
func isRefusal(err error) bool {
	return !os.IsTimeout(err) && !errors.Is(err, errStray) && !outOfResources(err)
}

// cause drops the socket's addresses from an error, as they differ each time.
func cause(err error) string {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err = op.Err
	}
	if call, ok := errors.AsType[*os.SyscallError](err); ok {
		err = call.Err
	}
	return err.Error()
}

// sleep waits for d or for wake, and reports whether ctx still lives.
func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func outOfResources(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOBUFS)
}
