// Package upstream forwards queries: it reads the sources, judges each server's health, finds
// loops, and tries the servers in order. It knows nothing of Kubernetes.
package upstream

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// pollInterval is how often files are read. A change counts once it is read twice, which skips
// the empty moment in a rewrite. Polling also sees through bind mounts and swapped symlinks.
const pollInterval = time.Second

// Logger takes the decisions and the changes of state.
type Logger interface {
	Infof(format string, args ...any)
	Warningf(format string, args ...any)
}

// Cluster is the group of replicas that a Forwarder belongs to.
type Cluster interface {
	// ClusterID is the same for all replicas, or empty while it is not known.
	ClusterID() string
	IsClusterDNS(netip.Addr) bool
}

// Options configure a Forwarder.
type Options struct {
	Upstreams, Fallbacks []Source
	// Listeners are where our own queries come in.
	Listeners []netip.AddrPort
	// InCluster tells the cluster's search domains from the site's. It may be nil.
	InCluster func(string) bool
	// Cluster may be nil.
	Cluster Cluster
	// Label is the metrics' server label.
	Label string
	Log   Logger
}

// Forwarder sends queries to the first server that can answer. It is safe for concurrent use,
// and outlives Corefile reloads.
type Forwarder struct {
	options   Options
	label     string // in loop probes, while the cluster is unknown
	roster    atomic.Pointer[roster]
	flights   flights
	failovers prometheus.Counter

	stop context.CancelFunc
	wg   sync.WaitGroup

	logMu    sync.Mutex
	unusable bool // as last logged
}

// roster is a plan with its servers. It is immutable.
type roster struct {
	plan
	servers []*server // upstreams, then fallbacks
	split   int       // the index of the first fallback
}

// Start reads the sources and examines their servers, which takes under a second. Stop ends it.
func Start(options Options) *Forwarder {
	ctx, stop := context.WithCancel(context.Background())
	f := &Forwarder{options: options, label: randomLabel(), stop: stop, failovers: newFailovers(options.Label)}
	f.roster.Store(new(roster))
	f.adopt(ctx, f.readSources())
	f.wg.Go(func() { f.poll(ctx) })
	return f
}

// Stop ends all background work. Queries that come later are still forwarded.
func (f *Forwarder) Stop() {
	f.stop()
	f.wg.Wait()
}

func (f *Forwarder) poll(ctx context.Context) {
	last := f.roster.Load().plan
	for sleep(ctx, pollInterval, nil) {
		next := f.readSources()
		if next.equal(last) && !next.equal(f.roster.Load().plan) {
			f.adopt(ctx, next)
		}
		last = next
	}
}

// adopt switches to a plan. Servers that stay keep their health, and new ones are examined first.
func (f *Forwarder) adopt(ctx context.Context, p plan) {
	old, next := f.roster.Load(), &roster{plan: p}
	var examined []<-chan struct{}
	for _, e := range p.entries {
		if e.skipped != "" {
			continue
		}
		s := old.find(e)
		if s == nil {
			s = newServer(f, e.Endpoint, e.role)
			examined = append(examined, s.examine())
			var monitorCtx context.Context
			monitorCtx, s.stop = context.WithCancel(ctx)
			f.wg.Go(func() { s.monitor(monitorCtx) })
		}
		if next.servers = append(next.servers, s); e.role == Upstream {
			next.split++
		}
	}
	for _, done := range examined {
		<-done // an examination is bounded
	}

	f.logMu.Lock()
	f.roster.Store(next)
	f.options.Log.Infof("forwarding: %s", next.describe())
	f.logUsable(next)
	f.logMu.Unlock()

	for _, s := range old.servers {
		if !slices.Contains(next.servers, s) {
			s.stop()
		}
	}
}

func (r *roster) find(e entry) *server {
	for _, s := range r.servers {
		if s.Endpoint == e.Endpoint && s.role == e.role {
			return s
		}
	}
	return nil
}

func (f *Forwarder) stateChanged(s *server, state State, reason string) {
	f.logMu.Lock()
	defer f.logMu.Unlock()
	r := f.roster.Load()
	if !slices.Contains(r.servers, s) {
		return // its first state is part of adopt's line
	}
	logf := f.options.Log.Warningf
	if state == Healthy {
		logf = f.options.Log.Infof
	}
	logf("%s %s is %s: %s", s.role, s.Endpoint, state, reason)
	f.logUsable(r)
}

// logUsable tells when the last usable server goes, and the first comes back. `nodebridge install` reads these lines.
func (f *Forwarder) logUsable(r *roster) {
	unusable := count(r.servers, State.awake) == 0
	if unusable && !f.unusable {
		f.options.Log.Warningf("no usable upstream, so outside names fail; mend one, or add `fallback ADDRESS` to nodebridge: %s", r.describe())
	} else if !unusable && f.unusable {
		f.options.Log.Infof("an upstream is usable again")
	}
	f.unusable = unusable
}

func count(servers []*server, test func(State) bool) (n int) {
	for _, s := range servers {
		if test(s.state()) {
			n++
		}
	}
	return n
}

// Stranded reports whether every source is skipped or looping, so that no query can be sent.
func (f *Forwarder) Stranded() bool {
	return count(f.roster.Load().servers, func(s State) bool { return s != Looping }) == 0
}

// SiteDomains gives the site search domains. The caller must not change them.
func (f *Forwarder) SiteDomains() []string { return f.roster.Load().search }

// Status is what became of one entry of a source.
type Status struct {
	// Address is empty if the entry speaks of a whole file.
	Address, Source string
	Role            Role
	State           State
	Reason          string
}

// Status reports on every entry, in the order of use.
func (f *Forwarder) Status() []Status { return f.roster.Load().status() }

func (r *roster) status() (list []Status) {
	for _, e := range r.entries {
		status := Status{Address: e.text, Source: e.source, Role: e.role, State: Skipped, Reason: e.skipped}
		if e.skipped == "" {
			h := r.find(e).snapshot()
			status.State, status.Reason = h.state, h.reason
		}
		list = append(list, status)
	}
	return list
}

func (r *roster) describe() string {
	var parts []string
	for _, s := range r.status() {
		what := s.Source
		if s.Address != "" {
			what = s.Address + " from " + s.Source
		}
		parts = append(parts, fmt.Sprintf("%s %s is %s (%s)", s.Role, what, s.State, s.Reason))
	}
	if len(r.search) > 0 {
		parts = append(parts, fmt.Sprintf("site search domains %+q", r.search))
	}
	return strings.Join(parts, "; ")
}
