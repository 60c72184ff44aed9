package nodebridge

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
)

// generation is one loaded Corefile. The index and the forwarder belong to the process instead, and
// live for as long as any generation uses them, so a reload neither lists again nor forgets.
type generation struct {
	instance *caddy.Instance
	corefile []caddyfile.ServerBlock
	labels   []string

	// These are under running.mu.
	blocks []*block
	parts  map[string]part
}

// part is what outlives a reload. Its key holds all the options that it depends on.
type part interface{ Stop() }

var running struct {
	mu          sync.Mutex
	generations []*generation // oldest first
}

// hook ties the generation to its instance's life. Caddy calls OnShutdown both after a reload and
// before the lame-duck time, and never for a reload that failed. What tells these apart is whether
// Caddy still lists the instance.
func (g *generation) hook(c *caddy.Controller) {
	sweep := func() error {
		live := caddy.Instances()
		retire(func(other *generation) bool { return !slices.Contains(live, other.instance) })
		return nil
	}
	c.OnStartup(func() error {
		running.mu.Lock()
		g.parts, g.corefile = map[string]part{}, nil
		running.generations = append(running.generations, g)
		running.mu.Unlock()
		return sweep()
	})
	c.OnRestart(func() error {
		noteSynced()
		return nil
	})
	c.OnRestartFailed(sweep)
	c.OnShutdown(func() error {
		defer noteSynced()
		return sweep()
	})
	c.OnFinalShutdown(func() error {
		retire(func(other *generation) bool { return other == g })
		return nil
	})
}

// noteSynced has each cluster keep the newest kubernetes plugin that has synced, and drop the one before.
func noteSynced() {
	for _, b := range currentBlocks() {
		if b.cluster != nil {
			b.cluster.synced(b.kubernetes)
		}
	}
}

// retire drops the generations that have ended, and stops the parts that only they used.
func retire(ended func(*generation) bool) {
	unused := map[string]part{}
	running.mu.Lock()
	running.generations = slices.DeleteFunc(running.generations, func(g *generation) bool {
		if !ended(g) {
			return false
		}
		maps.Copy(unused, g.parts)
		return true
	})
	maps.DeleteFunc(unused, func(key string, _ part) bool { return findPart(key) != nil })
	running.mu.Unlock()
	for _, p := range unused {
		go p.Stop() // client-go can sit out a back-off before it notices
	}
}

func findPart(key string) part {
	for _, g := range running.generations {
		if p := g.parts[key]; p != nil {
			return p
		}
	}
	return nil
}

// share gives the running part with this key, or starts one.
func share[P part](g *generation, key string, start func() (P, error)) (P, error) {
	running.mu.Lock()
	p, found := findPart(key).(P)
	running.mu.Unlock()
	if !found {
		var err error
		if p, err = start(); err != nil {
			return p, err
		}
	}
	running.mu.Lock()
	defer running.mu.Unlock()
	g.parts[key] = p
	return p, nil
}

func (g *generation) add(b *block) {
	running.mu.Lock()
	defer running.mu.Unlock()
	g.blocks = append(g.blocks, b)
}

// isReload reports whether an older generation is still answering.
func (g *generation) isReload() bool {
	running.mu.Lock()
	defer running.mu.Unlock()
	return running.generations[0] != g
}

// newLabel makes a block's key unique, as views and `bind` let blocks share one.
func (g *generation) newLabel(key string) string {
	label := key
	for n := 2; slices.Contains(g.labels, label); n++ {
		label = fmt.Sprintf("%s#%d", key, n)
	}
	g.labels = append(g.labels, label)
	return label
}

// currentBlocks gives the newest block for each label.
func currentBlocks() map[string]*block {
	running.mu.Lock()
	defer running.mu.Unlock()
	blocks := map[string]*block{}
	for _, g := range running.generations {
		for _, b := range g.blocks {
			blocks[b.label] = b
		}
	}
	return blocks
}
