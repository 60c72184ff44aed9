package upstream

import (
	"slices"
	"time"
)

// State is what we believe of a server.
type State uint8

// The states of a server.
const (
	// Healthy servers answer probes.
	Healthy State = iota
	// Failing servers answer probes with an error. They are still asked in their turn, as they
	// may know their own domains, but they no longer keep a query from the fallbacks.
	Failing
	// Silent servers are asked only when no other is left.
	Silent
	// Looping servers send our queries back to us, and are never asked.
	Looping
	// Skipped marks a source's entry that is no server of ours.
	Skipped
)

func (s State) String() string {
	return [...]string{"healthy", "failing", "silent", "looping", "skipped"}[s]
}

// awake reports whether a server in this state is asked in its turn.
func (s State) awake() bool { return s == Healthy || s == Failing }

// event is something learned about a server.
type event uint8

const (
	replied     event = iota // to a client's query, whatever it said
	probePassed              // the health probe
	probeFailed              // the health probe, with SERVFAIL or REFUSED
	unreachable              // no reply to a burst of probes, or the port is closed
	echoed                   // the loop probe came back to us
	notEchoed                // the loop probe was answered by somebody else
)

const (
	// basePatience is how long a query waits, on top of the round trip, before we probe its server.
	basePatience = 40 * time.Millisecond
	// loopClearance is how many loop probes in a row must get through. One can by luck, where a
	// server spreads its queries over us and others.
	loopClearance = 2
	// The time between probes: rare while all is well, and short enough otherwise that a server
	// is back within five seconds.
	calmInterval    = 10 * time.Second
	troubleInterval = time.Second
)

// health is the state machine of one server. It does no I/O and reads no clock: time comes with
// each event. The zero value is a healthy server of which nothing is known.
type health struct {
	state  State
	reason string
	heard  time.Time // the last reply of any kind
	clear  int       // loop probes in a row that got through
	trips  []time.Duration
}

// observe applies an event, and reports whether the state changed.
func (h *health) observe(e event, reason string, now time.Time) bool {
	before := h.state
	if e != unreachable {
		h.heard = now
	}
	next := before
	switch {
	case e == echoed:
		next, h.clear = Looping, 0
	case before == Looping:
		// Other replies prove nothing: they may be our own, from the far side of the loop.
		if e == notEchoed {
			if h.clear++; h.clear == loopClearance {
				next = Healthy
			}
		}
	case e == unreachable:
		next = Silent
	case e == probeFailed:
		next = Failing
	case e == probePassed, before == Silent:
		next = Healthy
	}
	if next != before || h.reason == "" && e != notEchoed {
		h.state, h.reason = next, reason
	}
	return next != before
}

// measure notes a health probe's round trip.
func (h *health) measure(trip time.Duration) {
	h.trips = append(h.trips[max(len(h.trips)-2, 0):], trip)
}

// roundTrip is the least of the last three, as one slow probe says nothing of the path.
func (h *health) roundTrip() time.Duration {
	if len(h.trips) == 0 {
		return 0
	}
	return slices.Min(h.trips)
}

func (h *health) patience() time.Duration { return basePatience + 2*h.roundTrip() }

// quiet reports whether nothing has been heard for longer than a reply should take.
func (h *health) quiet(now time.Time) bool { return now.Sub(h.heard) >= h.patience() }

func (h *health) interval() time.Duration {
	if h.state == Healthy {
		return calmInterval
	}
	return troubleInterval
}
