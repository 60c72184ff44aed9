package nodebridge

import (
	"context"
	"sync"
	"time"
)

// verdict is whether a name exists outside the cluster.
type verdict uint8

const (
	undecided verdict = iota
	existsOutside
	absentOutside
)

const (
	// maxVerdicts is room for every name of the largest cluster under two search domains, in about 10 MiB.
	maxVerdicts = 1 << 16
	// maxLookups keeps our own questions to a small part of max_concurrent's default.
	maxLookups    = 128
	lookupTimeout = 5 * time.Second
	// A verdict is checked again after its TTL, within these bounds. The upper one is kubeadm's `cache 30`.
	minVerdictAge = 5 * time.Second
	maxVerdictAge = 30 * time.Second
	// refreshGap stretches that age when there are thousands of verdicts, so that the site's resolver
	// gets about a hundred refreshes a second at most.
	refreshGap = 10 * time.Millisecond
	// undecidedAge is short, as queries fail for as long as it lasts.
	undecidedAge = time.Second
)

// outsideName is a short name under a search domain, or as it stands if that is empty.
type outsideName struct{ short, domain string }

func (n outsideName) String() string { return n.short + "." + n.domain }

// lookup asks the outside world, and says for how long the verdict holds.
type lookup func(context.Context) (verdict, time.Duration)

// verdicts remembers what the outside world said of the names that we would answer.
type verdicts struct {
	mu       sync.RWMutex
	memories map[outsideName]*memory
	lookups  chan struct{}
}

// memory is one name's verdict. Once decided it never goes back: the last one stands while upstreams are away.
type memory struct {
	since time.Time

	mu      sync.Mutex
	verdict verdict
	due     time.Time
	asking  chan struct{} // closed when the running lookup ends; nil if none runs
}

func newVerdicts() *verdicts {
	return &verdicts{memories: map[outsideName]*memory{}, lookups: make(chan struct{}, maxLookups)}
}

func (v *verdicts) recall(name outsideName, now time.Time) *memory {
	v.mu.RLock()
	m := v.memories[name]
	v.mu.RUnlock()
	if m != nil {
		return m
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if m = v.memories[name]; m == nil {
		for random := range v.memories {
			if len(v.memories) < maxVerdicts {
				break
			}
			delete(v.memories, random)
		}
		m = &memory{since: now}
		v.memories[name] = m
	}
	return m
}

func (v *verdicts) len() int {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return len(v.memories)
}

// check gives the verdict. If due is true, the caller must refresh it.
func (m *memory) check(now time.Time) (v verdict, due bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if due = m.asking == nil && !now.Before(m.due); due {
		m.asking = make(chan struct{})
	}
	return m.verdict, due
}

// await gives the verdict once the running lookup has ended, or at the deadline.
func (m *memory) await(ctx context.Context, deadline time.Time) verdict {
	m.mu.Lock()
	asking := m.asking
	m.mu.Unlock()
	if asking != nil {
		select {
		case <-asking:
		case <-ctx.Done():
		case <-time.After(time.Until(deadline)):
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.verdict
}

func (v *verdicts) refresh(m *memory, ask lookup) {
	result, ttl := undecided, time.Duration(0)
	defer func() {
		// The server shields a query from another plugin's panic, but not this goroutine.
		if failure := recover(); failure != nil {
			log.Errorf("recovered from a panic while asking about an outside name: %v", failure)
		}
		m.settle(result, max(min(ttl, maxVerdictAge), minVerdictAge, time.Duration(v.len())*refreshGap), time.Now())
	}()
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	select {
	case v.lookups <- struct{}{}:
		defer func() { <-v.lookups }()
		result, ttl = ask(ctx)
	case <-ctx.Done():
	}
}

func (m *memory) settle(v verdict, age time.Duration, now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if v != undecided {
		m.verdict = v
	}
	if m.due = now.Add(age); m.verdict == undecided {
		m.due = now.Add(undecidedAge)
	}
	close(m.asking)
	m.asking = nil
}
