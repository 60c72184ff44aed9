package main

// startWithLargeStacks spares each query the growing of its stack.
//
// Every UDP query gets a new goroutine. On the way down the chain Go doubles its 2 KiB stack two or
// three times, and copies every frame each time. But Go starts goroutines with the average stack size
// that its last collection saw, and one parked goroutine with 512 KiB of frames lifts the average of
// a server's fifty or so to what a query needs. The frames have no pointers for the collector to scan.
func startWithLargeStacks() { go park(8, make(chan int)) }

// park recurses, as the compiler would move one frame of that size to the heap.
func park(frames int, never <-chan int) byte {
	var frame [64 << 10]byte
	if frames > 1 {
		return frame[park(frames-1, never)]
	}
	return frame[<-never]
}
