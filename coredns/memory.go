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
		p, current := newPacer(time.Now()), 0
		for now := range time.Tick(100 * time.Millisecond) {
			if percent := p.percent(now, liveHeap, runtime.GC); percent != current {
				debug.SetGCPercent(percent)
				current = percent
			}
		}
	}()
}

func liveHeap() float64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64())
}

const (
	// growth is a little over Go's 2, which keeps a large cluster's rate near a small one's. More
	// would raise the peak of a relist.
	growth = 2.1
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

// percent gives the GOGC to use from now on.
func (p *pacer) percent(now time.Time, liveHeap func() float64, collect func()) int {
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
	goal, least := max(p.usual*growth, minGoal), minPercent
	if p.steadyAt.Sub(p.usualAt) < settleTime {
		least = goPercent
	}
	return max(int(100*goal/max(live, 1<<20))-100, least)
}
