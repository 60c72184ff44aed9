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
		want                  pace
	}{
		{"a small heap gets room", 1, 8, 8, pace{percent: 300}},
		{"the first list gets Go's pace", 5, 30, 30, pace{percent: goPercent}},
		{"and is measured", 15, 40, 40, pace{percent: 125}},
		{"but it goes on", 16, 48, 48, pace{percent: goPercent}},
		{"and on", 28, 150, 100, pace{percent: goPercent}},
		{"until it is the usual", 31, 150, 100, pace{percent: 125}},
		{"steady", 100, 100, 100, pace{percent: 125}},
		{"a relist gets no more room", 104, 150, 150, pace{50, 225 * mib}},
		{"but always some", 105, 200, 200, pace{minPercent, 230 * mib}},
		{"its stale figure is not kept", 115, 200, 100, pace{percent: 125}},
		{"the cluster has grown", 130, 200, 200, pace{percent: 125}},
		{"and shrunk", 145, 10, 10, pace{percent: 220}},
		{"steady again", 200, 10, 10, pace{percent: 220}},
		{"a small heap's peak needs no limit", 201, 20, 20, pace{percent: 60}},
	} {
		live := step.live
		got := p.pace(start.Add(time.Duration(step.second)*time.Second), func() float64 { return live * mib }, func() { live = step.afterCollection })
		if got != step.want {
			t.Errorf("%s: got %+v, want %+v", step.what, got, step.want)
		}
	}
}

// This fails if a new Go release renames the runtime's metrics.
func TestMemoryIsMeasured(t *testing.T) {
	const size = 64 << 20
	held := make([]byte, size)
	runtime.GC()
	if live, outside := liveHeap(), outsideHeap(); live < size || outside <= 0 || outside >= size {
		t.Errorf("with %d bytes held, %.0f are live and %.0f outside the heap", size, live, outside)
	}
	runtime.KeepAlive(held)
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
