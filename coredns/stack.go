package main

import "runtime"

// ballast makes new stacks 32 KiB on an idle server, and still the 16 KiB that a query needs when
// the queries in flight have tripled the number of goroutines.
const ballast = 26 << 10

// startWithLargeStacks spares each query the growing of its stack. Call it once the server runs.
//
// Every UDP query gets a new goroutine. On the way down the chain Go doubles its 2 KiB stack two or
// three times, and copies every frame each time. But Go starts goroutines with the average stack size
// that its last collection saw, so we park one with a frame of ballast for each that there is. The
// frames have no pointers for the collector to scan.
func startWithLargeStacks() { go park(runtime.NumGoroutine(), make(chan int)) }

func park(frames int, never <-chan int) byte {
	var frame [ballast]byte
	if frames > 1 {
		return frame[park(frames-1, never)]
	}
	return frame[<-never]
}
