package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// limitPercent of a container's memory is Go's. The rest is for the program's code and the kernel's buffers.
const limitPercent = 85

// paceCollector bounds the peak of memory. GOGC and GOMEMLIMIT still have the last word.
func paceCollector() {
	// Go does not look at a container's limit, and would be killed with half of its heap garbage.
	if limit, err := memlimit.FromCgroup(); err == nil && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(int64(limit / 100 * limitPercent))
	}
	if os.Getenv("GOGC") != "" {
		return
	}
	go func() {
		p, ceiling := newPacer(time.Now()), debug.SetMemoryLimit(-1)
		percent, limit := 0, ceiling
		for now := range time.Tick(100 * time.Millisecond) {
			// Either setter stops the world, so only changes go to them.
			next := p.pace(now, liveHeap, runtime.GC)
			if next.percent != percent {
				percent = next.percent
				debug.SetGCPercent(percent)
			}
			want := ceiling
			if next.heapLimit > 0 && os.Getenv("GOMEMLIMIT") == "" {
				want = min(int64(next.heapLimit+outsideHeap()), ceiling)
			}
			if want != limit {
				limit = want
				debug.SetMemoryLimit(limit)
			}
		}
	}()
}

func liveHeap() float64 { return sum("/gc/heap/live:bytes") }

// outsideHeap is measured anew each time, as the stacks of waiting queries can be most of it.
func outsideHeap() float64 {
	const class = "/memory/classes/"
	return sum(class+"total:bytes") -
		sum(class+"heap/objects:bytes", class+"heap/unused:bytes", class+"heap/free:bytes", class+"heap/released:bytes")
}

func sum(names ...string) (total float64) {
	samples := make([]metrics.Sample, len(names))
	for i, name := range names {
		samples[i].Name = name
	}
	metrics.Read(samples)
	for _, sample := range samples {
		total += float64(sample.Value.Uint64())
	}
	return total
}

const (
	// growth is a little over Go's 2, which keeps a large cluster's rate near a small one's. More
	// would raise the peak of a relist.
	growth = 2.25
	// minGoal spares a small heap from being collected many times a second.
	minGoal = 32 << 20
	// minPercent is the least room to grow, which bounds the collector's share of the CPU.
	minPercent = 15
	// goPercent, Go's own, takes its place while the heap is still finding its size. A long first
	// list is no passing peak, and minPercent would add half to the CPU that it takes.
	goPercent = 100
	// A live heap that has been out of the band for settleTime is no longer a passing one.
	band       = 1.25
	settleTime = 15 * time.Second
)

// pacer lets the heap grow in proportion to what is usually live, and not to what is live just now.
// A relist nearly doubles the live heap for a few seconds, and Go would double that again.
type pacer struct {
	usual    float64
	usualAt  time.Time // when it was measured
	steadyAt time.Time // when the live heap was last near it
}

func newPacer(now time.Time) *pacer { return &pacer{usualAt: now, steadyAt: now} }

func (p *pacer) near(live float64) bool { return live < p.usual*band && live > p.usual/band }

type pace struct {
	percent int // as GOGC
	// heapLimit is set during a passing peak. Only under a limit does Go count the gaps in its heap
	// and give free pages back at once; a relist would otherwise add up to 40 MiB of them.
	heapLimit float64
}

// pace gives the collector's settings from now on.
func (p *pacer) pace(now time.Time, liveHeap func() float64, collect func()) pace {
	live := liveHeap()
	if p.near(live) {
		p.steadyAt = now
	} else if now.Sub(p.steadyAt) >= settleTime {
		collect() // an idle server's figure may still be from the peak
		live = liveHeap()
		if !p.near(live) {
			p.usual, p.usualAt = live, now
		}
		p.steadyAt = now
	}
	percent := int(100*max(p.usual*growth, minGoal)/max(live, 1<<20)) - 100
	if p.steadyAt.Sub(p.usualAt) < settleTime {
		return pace{percent: max(percent, goPercent)}
	}
	next := pace{percent: max(percent, minPercent)}
	if live > max(p.usual*band, minGoal) {
		next.heapLimit = live * float64(100+next.percent) / 100
	}
	return next
}
