package relay

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	// probeInterval bounds how long a cluster that is back goes unnoticed.
	probeInterval = 2 * time.Second
	// probeGap bounds the probes that a flood of slow queries can cause.
	probeGap = 50 * time.Millisecond
	// The cluster is silent when it ignores this many probes, sent a step apart. Each has a port of
	// its own, so that kube-proxy may pick another replica.
	probeTries = 4
	baseStep   = 75 * time.Millisecond
	// probeTimeout is longer than all the steps, so that a slow link's reply still counts.
	probeTimeout = 2 * time.Second
	// queryTimeout ends a query just before a resolver's usual five seconds run out.
	queryTimeout = 4500 * time.Millisecond
	// queryTries is how often a query is sent, at doubling intervals, in case one replica is dead.
	queryTries = 4
	// foreignMemory keeps a mix of replicas from flipping our view with each probe.
	foreignMemory = 10 * time.Second
)

var errSilent = errors.New("cluster DNS does not answer")

// cluster is the path to cluster DNS. While that is silent, queries fail at once: a resolver tries
// the suffix for outside names too, and those must not wait.
type cluster struct {
	addr   netip.AddrPort
	suffix string
	logf   func(format string, args ...any)
	kick   chan struct{}
	work   sync.WaitGroup

	mu      sync.Mutex
	silent  chan struct{} // closed while it is
	trip    time.Duration
	foreign time.Time // when a server that is not nodebridge last answered
}

func (c *cluster) state() (silent <-chan struct{}, step time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.silent, baseStep + c.trip
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// monitor probes at intervals, and when a query is slow.
func (c *cluster) monitor(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.kick:
			time.Sleep(probeGap)
		case <-time.After(probeInterval):
		}
		c.probe(ctx)
	}
}

// probe asks for a name that nodebridge answers from memory, so slow upstreams do not count against it.
func (c *cluster) probe(ctx context.Context) {
	_, step := c.state()
	heard := make(chan struct{}, probeTries)
	for range probeTries {
		c.work.Go(func() {
			start := time.Now()
			reply, err := send(ctx, new(dns.Msg).SetQuestion("_caller."+c.suffix, dns.TypeTXT), "udp", c.addr, probeTimeout)
			if err == nil {
				c.heard(reply, time.Since(start))
				heard <- struct{}{}
			}
		})
		select {
		case <-heard:
			return
		case <-ctx.Done():
			return
		case <-time.After(step):
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !closed(c.silent) && len(heard) == 0 {
		close(c.silent)
		c.logf("cluster DNS %s does not answer: cluster names fail at once until it does", c.addr.Addr())
	}
}

func (c *cluster) heard(reply *dns.Msg, trip time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if closed(c.silent) {
		c.silent = make(chan struct{})
		c.logf("cluster DNS %s answers", c.addr.Addr())
	}
	c.trip = trip
	if reply.Rcode == dns.RcodeNameError {
		c.foreign = time.Now()
	}
}

func (c *cluster) isForeign() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.foreign) < foreignMemory
}

// exchange waits for a slow answer for as long as probes are answered.
func (c *cluster) exchange(ctx context.Context, query *dns.Msg, network string) (*dns.Msg, error) {
	silent, step := c.state()
	if closed(silent) {
		return nil, errSilent
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	replies := make(chan *dns.Msg, queryTries)
	for try := 0; ; try++ {
		if try < queryTries {
			attempt := query.Copy()
			go func() {
				if reply, err := send(ctx, attempt, network, c.addr, queryTimeout); err == nil {
					replies <- reply
				}
			}()
		}
		select {
		case reply := <-replies:
			return reply, nil
		case <-silent:
			return nil, errSilent
		case <-ctx.Done():
			return nil, errSilent
		case <-time.After(step << try):
		}
		select {
		case c.kick <- struct{}{}:
		default:
		}
	}
}

// send makes one exchange, under an ID of its own, and ends with ctx.
func send(ctx context.Context, query *dns.Msg, network string, addr netip.AddrPort, timeout time.Duration) (*dns.Msg, error) {
	client := dns.Client{Net: network, Timeout: timeout}
	conn, err := client.DialContext(ctx, addr.String())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	query.Id = dns.Id()
	reply, _, err := client.ExchangeWithConnContext(ctx, query, conn)
	return reply, err
}
