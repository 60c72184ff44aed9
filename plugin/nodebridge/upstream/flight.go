package upstream

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"
)

// flights lets equal queries share one exchange. That is what keeps a loop from multiplying a
// query, even one that no probe can see: the copy that comes back waits for its original.
type flights struct {
	mu     sync.Mutex
	active map[flightKey]*flight
}

// flightKey holds all of a query that can change its answer.
type flightKey struct {
	dns.Question
	header       dns.MsgHdr
	size         int
	stream, edns bool
	do           bool
	options      string
}

type flight struct {
	done  chan struct{} // made by the first to join
	reply Reply
	err   error
}

// keyFor reports false for a query that is too particular to share, such as a signed one.
func keyFor(r *dns.Msg, q *query) (flightKey, bool) {
	key := flightKey{Question: q.question, header: r.MsgHdr, size: q.size, stream: q.stream}
	key.Name, key.header.Id = strings.ToLower(key.Name), 0
	records := len(r.Answer) + len(r.Ns) + len(r.Extra)
	if opt := r.IsEdns0(); opt != nil {
		records--
		key.edns, key.do = true, opt.Do()
		for _, o := range opt.Option {
			if !perHop(o) {
				key.options += o.String() + "\n"
			}
		}
	}
	return key, records == 0
}

func perHop(o dns.EDNS0) bool {
	return o.Option() == dns.EDNS0COOKIE || o.Option() == dns.EDNS0PADDING || o.Option() == dns.EDNS0TCPKEEPALIVE
}

func (fs *flights) share(ctx context.Context, r *dns.Msg, q *query, resolve func(context.Context, *query) (Reply, error)) (Reply, error) {
	key, ok := keyFor(r, q)
	if !ok {
		return resolve(ctx, q)
	}
	fs.mu.Lock()
	if f := fs.active[key]; f != nil {
		if f.done == nil {
			f.done = make(chan struct{})
		}
		fs.mu.Unlock()
		return f.join(ctx)
	}
	if fs.active == nil {
		fs.active = map[flightKey]*flight{}
	}
	f := &flight{err: context.Canceled}
	fs.active[key] = f
	fs.mu.Unlock()

	defer fs.land(key, f)
	// Others may depend on this exchange, so it outlives a client that hangs up.
	f.reply, f.err = resolve(context.WithoutCancel(ctx), q)
	return f.reply, f.err
}

func (fs *flights) land(key flightKey, f *flight) {
	fs.mu.Lock()
	delete(fs.active, key)
	fs.mu.Unlock()
	if f.done == nil {
		return
	}
	if f.err == nil {
		f.reply.Msg = f.reply.Msg.Copy() // the first caller's plugins will change theirs
		if opt := f.reply.Msg.IsEdns0(); opt != nil {
			opt.Option = slices.DeleteFunc(opt.Option, perHop)
		}
	}
	close(f.done)
}

// join waits no longer than the exchange, which has a deadline.
func (f *flight) join(ctx context.Context) (Reply, error) {
	select {
	case <-ctx.Done():
		return Reply{}, ctx.Err()
	case <-f.done:
	}
	reply := f.reply
	if f.err == nil {
		reply.Msg = reply.Msg.Copy()
	}
	return reply, f.err
}
