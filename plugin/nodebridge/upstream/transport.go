package upstream

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	// resendAfter is when a query goes out once more over UDP. Most slow answers come sooner.
	resendAfter = 300 * time.Millisecond
	// strayGrace is how long the right reply may still come after one to another question.
	strayGrace = 150 * time.Millisecond
	// A UDP socket is retired early, so that a forger who has found its port gains little.
	maxUDPUses = 64
	maxIdle    = 256
	idleTime   = 10 * time.Second
	// minBuffer takes the replies of servers that ignore the size that we offer.
	minBuffer = 2048
)

var errStray = errors.New("its reply was to another question")

// query is a question ready for the wire. Attempts share it, and never change it.
type query struct {
	question dns.Question
	wire     []byte
	size     int // of the largest UDP reply that the client takes
	stream   bool
	probe    bool
}

// isTransfer reports whether more messages may follow the first, and keep the connection busy.
func (q *query) isTransfer() bool {
	return q.question.Qtype == dns.TypeAXFR || q.question.Qtype == dns.TypeIXFR
}

// transport exchanges messages with one server, and keeps its idle connections.
//
// CoreDNS's proxy package cannot serve here: it has no way to give up a read when the server is
// found dead, or to send a query again on the same socket.
type transport struct {
	endpoint Endpoint
	tls      *tls.Config

	mu       sync.Mutex
	udp, tcp []*conn // idle; the last used is last
	closed   bool
}

type conn struct {
	net.Conn
	buf      []byte
	uses     int
	lastUsed time.Time
}

func newTransport(e Endpoint) *transport {
	t := &transport{endpoint: e}
	if e.TLS {
		t.tls = &tls.Config{ServerName: e.ServerName, MinVersion: tls.VersionTLS12, ClientSessionCache: tls.NewLRUClientSessionCache(4)}
	}
	return t
}

// exchange asks until the deadline, or until ctx ends.
func (t *transport) exchange(ctx context.Context, q *query, deadline time.Time) (*dns.Msg, error) {
	stream := q.stream || t.tls != nil
	if c := t.take(stream); c != nil {
		reply, err := t.use(ctx, c, stream, q, deadline)
		if err == nil || !stream || ctx.Err() != nil || errors.Is(err, errStray) || os.IsTimeout(err) {
			return reply, err
		}
		// The server closed the connection while it lay idle.
	}
	c, err := t.dial(ctx, stream, deadline)
	if err != nil {
		return nil, err
	}
	return t.use(ctx, c, stream, q, deadline)
}

func (t *transport) dial(ctx context.Context, stream bool, deadline time.Time) (*conn, error) {
	var c net.Conn
	var err error
	switch dialer := (&net.Dialer{Deadline: deadline}); {
	case t.tls != nil:
		c, err = (&tls.Dialer{NetDialer: dialer, Config: t.tls}).DialContext(ctx, "tcp", t.endpoint.Addr.String())
	case stream:
		c, err = dialer.DialContext(ctx, "tcp", t.endpoint.Addr.String())
	default:
		c, err = net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(t.endpoint.Addr))
	}
	if err != nil {
		return nil, err
	}
	return &conn{Conn: c}, nil
}

func (t *transport) use(ctx context.Context, c *conn, stream bool, q *query, deadline time.Time) (reply *dns.Msg, err error) {
	wire := slices.Clone(q.wire)
	_, _ = rand.Read(wire[:2]) // the ID; crypto/rand cannot fail

	stop := context.AfterFunc(ctx, func() { _ = c.Close() })
	if stream {
		reply, err = c.askStream(q, wire, deadline)
	} else {
		reply, err = c.askUDP(q, wire, deadline)
	}
	switch open := stop(); {
	case !open && err != nil:
		return nil, context.Cause(ctx)
	case open && err == nil && !q.isTransfer():
		t.put(c, stream)
	default:
		_ = c.Close()
	}
	return reply, err
}

func (c *conn) askStream(q *query, wire []byte, deadline time.Time) (*dns.Msg, error) {
	_ = c.SetDeadline(deadline)
	framed := dns.Conn{Conn: c.Conn}
	if _, err := framed.Write(wire); err != nil {
		return nil, err
	}
	for {
		data, err := framed.ReadMsgHeader(nil)
		if err != nil {
			return nil, err
		}
		if !sameID(data, wire) {
			continue // left over from an earlier exchange
		}
		if reply := q.match(data, false); reply != nil {
			return reply, nil
		}
		return nil, errStray
	}
}

func (c *conn) askUDP(q *query, wire []byte, deadline time.Time) (*dns.Msg, error) {
	if size := max(q.size+1, minBuffer); len(c.buf) < size {
		c.buf = make([]byte, size)
	}
	wake, stray := deadline, false
	if !q.probe { // probes come in bursts anyway
		wake = earlier(deadline, time.Now().Add(resendAfter))
	}
	for {
		_ = c.SetDeadline(wake)
		if _, err := c.Write(wire); err != nil {
			return nil, err
		}
		n, err := c.Read(c.buf)
		for ; err == nil; n, err = c.Read(c.buf) {
			if !sameID(c.buf[:n], wire) {
				continue // late, or forged
			}
			if reply := q.match(c.buf[:n], n == len(c.buf)); reply != nil {
				return reply, nil
			}
			if !stray {
				stray = true
				_ = c.SetDeadline(earlier(deadline, time.Now().Add(strayGrace)))
			}
		}
		if stray {
			return nil, errStray
		}
		if !os.IsTimeout(err) || wake.Equal(deadline) {
			return nil, err
		}
		wake, c.uses = deadline, maxUDPUses // a second reply may come, so nobody else gets this socket
	}
}

func sameID(reply, query []byte) bool {
	return len(reply) >= 2 && binary.BigEndian.Uint16(reply) == binary.BigEndian.Uint16(query)
}

// match gives the message in data if it replies to q. One that was cut off tells the client to use TCP.
func (q *query) match(data []byte, cut bool) *dns.Msg {
	reply := new(dns.Msg)
	err := reply.Unpack(data)
	if cut || err != nil && reply.Truncated {
		reply.Truncated, reply.Answer, reply.Ns, reply.Extra = true, nil, nil, nil
	} else if err != nil {
		return nil
	}
	// Some servers leave the question out of an error.
	if len(reply.Question) == 0 && len(reply.Answer) == 0 && (reply.Truncated || !answered(reply)) {
		reply.Question = []dns.Question{q.question}
	}
	if !reply.Response || len(reply.Question) != 1 {
		return nil
	}
	got := reply.Question[0]
	if got.Qtype != q.question.Qtype || got.Qclass != q.question.Qclass || !strings.EqualFold(got.Name, q.question.Name) {
		return nil
	}
	return reply
}

func answered(m *dns.Msg) bool { return m.Rcode == dns.RcodeSuccess || m.Rcode == dns.RcodeNameError }

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func (t *transport) idle(stream bool) *[]*conn {
	if stream {
		return &t.tcp
	}
	return &t.udp
}

func (t *transport) take(stream bool) *conn {
	t.mu.Lock()
	defer t.mu.Unlock()
	idle := t.idle(stream)
	last := len(*idle) - 1
	if last < 0 {
		return nil
	}
	c := (*idle)[last]
	*idle = slices.Delete(*idle, last, last+1)
	return c
}

func (t *transport) put(c *conn, stream bool) {
	c.uses++
	c.lastUsed = time.Now()
	t.mu.Lock()
	idle := t.idle(stream)
	keep := !t.closed && len(*idle) < maxIdle && (stream || c.uses < maxUDPUses)
	if keep {
		*idle = append(*idle, c)
	}
	t.mu.Unlock()
	if !keep {
		_ = c.Close()
	}
}

// expire closes the connections that have been idle since before the given time.
func (t *transport) expire(before time.Time) {
	var old []*conn
	t.mu.Lock()
	for _, idle := range []*[]*conn{&t.udp, &t.tcp} {
		*idle = slices.DeleteFunc(*idle, func(c *conn) bool {
			if c.lastUsed.After(before) {
				return false
			}
			old = append(old, c)
			return true
		})
	}
	t.mu.Unlock()
	for _, c := range old {
		_ = c.Close() // a TLS goodbye can block, so not under the lock
	}
}

// close ends the reuse of connections. Exchanges still work.
func (t *transport) close() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	t.expire(time.Now())
}
