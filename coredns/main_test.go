package main

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

func TestThePacerTellsAPassingPeakFromGrowth(t *testing.T) {
	const mib = 1 << 20
	start := time.Now()
	p := newPacer(start)
	for _, step := range []struct {
		what                  string
		second                int
		live, afterCollection float64
		want                  int
	}{
		{"a small heap gets room", 1, 8, 8, 300},
		{"the first list gets Go's pace", 5, 30, 30, goPercent},
		{"and is measured", 15, 40, 40, 110},
		{"but it goes on", 16, 45, 45, goPercent},
		{"and on", 28, 150, 100, goPercent},
		{"until it is the usual", 31, 150, 100, 110},
		{"steady", 100, 100, 100, 110},
		{"a relist gets no more room", 105, 200, 200, minPercent},
		{"nor does its stale figure", 115, 200, 100, 110},
		{"the cluster has grown", 130, 200, 200, 110},
		{"and shrunk", 145, 50, 50, 110},
	} {
		live := step.live
		got := p.percent(start.Add(time.Duration(step.second)*time.Second), func() float64 { return live * mib }, func() { live = step.afterCollection })
		if got != step.want {
			t.Errorf("%s: got GOGC %d, want %d", step.what, got, step.want)
		}
	}
}

// This fails if a new Go release no longer sizes stacks as startWithLargeStacks expects.
func TestGoroutinesStartWithLargeStacks(t *testing.T) {
	for range 50 { // as in a server
		go func() { <-t.Context().Done() }()
	}
	startWithLargeStacks()
	sample := []metrics.Sample{{Name: "/gc/stack/starting-size:bytes"}}
	for range 100 {
		runtime.GC()
		if metrics.Read(sample); sample[0].Value.Uint64() == 32<<10 {
			return
		}
	}
	t.Errorf("goroutines start with %d bytes", sample[0].Value.Uint64())
}
