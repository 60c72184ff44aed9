package integration

import (
	"fmt"
	"strings"
	"testing"

	"example.com/nodebridge/test/harness"
)

func TestALoopAtTheStart(t *testing.T) {
	t.Parallel()
	stock := newServer(t)
	_ = stock.Start(t.Context(), corefile{stock: true, plugins: "forward . " + resolver(t, harness.Relays(stock.Addr)).Addr.String()}.String(), harness.Stock) // it may exit first
	t.Cleanup(stock.Kill)
	eventually(t, "stock CoreDNS exits", true, stock.Exited)
	contains(t, "stock's log", stock.Log(), "Loop")

	s := newServer(t)
	looping := resolver(t, harness.Relays(s.Addr))
	s.launch(t, corefile{cluster: shared, nodebridge: "upstream " + looping.Addr.String()})
	s.awaitState(t, looping, "looping")
	reply := s.pod.reply(t, fresh())
	contains(t, "the reply", harness.Summary(reply)+" "+harness.ExtendedError(reply), "SERVFAIL", "looping")
	s.node.expect(t, answers{"glusterfs-server": "10.96.1.1"})
	eventually(t, "ready", true, s.Ready)
	expectUnasked(t, looping)

	looping.Set(knows(firstIP))
	s.pod.awaitFresh(t, firstIP)
}

func TestALoopThatBeginsLater(t *testing.T) {
	t.Parallel()
	up := resolver(t, knows(firstIP))
	s := serve(t, corefile{nodebridge: fmt.Sprintf("upstream %s; fallback %s", up.Addr, resolver(t, knows(fallbackIP)).Addr)})
	s.pod.expectFresh(t, 1, firstIP)
	up.Set(harness.Relays(s.Addr))
	caught := fresh()
	s.pod.expect(t, answers{caught: fallbackIP})
	s.pod.expectFresh(t, 5, fallbackIP)
	if sent := len(up.Seen(caught + ".")); sent > 2 {
		t.Errorf("the query multiplied to %d", sent)
	}
	s.awaitMetric(t, 1, "loops_total")
	if lines := strings.Count(s.Log(), "is looping: "); lines != 1 {
		t.Errorf("the loop was logged %d times", lines)
	}
}

func TestALoopForOneZone(t *testing.T) {
	t.Parallel()
	up := resolver(t, knows(firstIP))
	s := serve(t, corefile{nodebridge: fmt.Sprintf("upstream %s %s", up.Addr, resolver(t, knows(secondIP)).Addr)})
	up.Set(knows(firstIP).Except("zone.example.com", harness.Relays(s.Addr)))
	s.pod.expect(t, answers{"www.zone.example.com": secondIP, fresh(): firstIP})
	if sent := len(up.Seen("zone.example.com.")); sent > 2 {
		t.Errorf("the query multiplied to %d", sent)
	}
}

func TestALoopThroughASecondReplica(t *testing.T) {
	t.Parallel()
	up := resolver(t, knows(firstIP))
	fallback := resolver(t, knows(fallbackIP)).Addr.String()
	a := serve(t, corefile{cluster: shared, nodebridge: fmt.Sprintf("upstream %s; fallback %s", up.Addr, fallback)})
	b := serve(t, corefile{cluster: shared, nodebridge: fmt.Sprintf("upstream %s; fallback %s", up.Addr, fallback)})
	up.Set(harness.Relays(b.Addr)) // so a's probe never comes back to a itself
	caught := fresh()
	a.pod.expect(t, answers{caught: fallbackIP})
	if sent := len(up.Seen(caught + ".")); sent > 4 {
		t.Errorf("the query multiplied to %d", sent)
	}
	for _, s := range []*server{a, b} {
		s.awaitState(t, up, "looping")
		s.pod.expectFresh(t, 3, fallbackIP)
	}
}

func TestAnotherClusterIsNoLoop(t *testing.T) {
	t.Parallel()
	root := resolver(t, knows(firstIP))
	other := serve(t, corefile{cluster: ownCluster(t), nodebridge: "upstream " + root.Addr.String()})
	before := len(root.Seen("nodebridge-loop-probe."))
	s := serve(t, corefile{cluster: shared, nodebridge: "upstream " + other.Addr.String()})
	if len(root.Seen("nodebridge-loop-probe.")) == before {
		t.Error("our loop probe did not get through the other cluster")
	}
	s.pod.expectFresh(t, 3, firstIP)
	s.awaitMetric(t, 0, "loops_total")
}
