package harness

import (
	"errors"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
)

// Behaviour is how a Resolver treats a query. A nil reply is a lost packet.
type Behaviour func(query *dns.Msg, tcp bool) *dns.Msg

// Resolver is an upstream on real sockets, whose behaviour a test changes as it runs.
type Resolver struct {
	Addr netip.AddrPort

	mu        sync.Mutex
	behaviour Behaviour
	seen      []Seen
	servers   []*dns.Server
}

// Seen is a query that a Resolver got.
type Seen struct {
	Query *dns.Msg
	From  net.Addr
}

// Listen serves UDP and TCP at Addr, until Close.
func (r *Resolver) Listen() error {
	udp, err := net.ListenPacket("udp", r.Addr.String())
	if err != nil {
		return err
	}
	tcp, err := net.Listen("tcp", r.Addr.String())
	if err != nil {
		return errors.Join(err, udp.Close())
	}
	r.Serve(&dns.Server{PacketConn: udp})
	r.Serve(&dns.Server{Listener: tcp})
	return nil
}

// Serve answers on a server's socket, until Close.
func (r *Resolver) Serve(server *dns.Server) {
	started := make(chan struct{})
	server.Handler, server.NotifyStartedFunc = r, func() { close(started) }
	go func() { _ = server.ActivateAndServe() }() // it ends with Close
	<-started
	r.servers = append(r.servers, server)
}

// Close closes the sockets, so that queries are refused.
func (r *Resolver) Close() {
	for _, server := range r.servers {
		_ = server.Shutdown()
	}
	r.servers = nil
}

// Set changes the behaviour.
func (r *Resolver) Set(b Behaviour) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.behaviour = b
}

// Seen gives the queries so far for names that end in suffix.
func (r *Resolver) Seen(suffix string) (list []Seen) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.seen {
		if strings.HasSuffix(strings.ToLower(s.Query.Question[0].Name), suffix) {
			list = append(list, s)
		}
	}
	return list
}

// ServeDNS implements dns.Handler.
func (r *Resolver) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	r.mu.Lock()
	r.seen = append(r.seen, Seen{query.Copy(), w.RemoteAddr()})
	behaviour := r.behaviour
	r.mu.Unlock()
	_, tcp := w.RemoteAddr().(*net.TCPAddr)
	if reply := behaviour(query, tcp); reply != nil {
		_ = w.WriteMsg(reply)
	}
}

// Answers gives address for the names under any of the domains, and NXDOMAIN for others.
func Answers(address string, domains ...string) Behaviour {
	return func(query *dns.Msg, _ bool) *dns.Msg {
		q := query.Question[0]
		reply := new(dns.Msg).SetRcode(query, dns.RcodeNameError)
		reply.RecursionAvailable = true
		for _, domain := range domains {
			if dns.IsSubDomain(dns.Fqdn(domain), q.Name) {
				reply.Rcode = dns.RcodeSuccess
			}
		}
		header := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET, Ttl: 5}
		switch {
		case q.Name == "." && q.Qtype == dns.TypeNS:
			reply.Rcode, reply.Answer = dns.RcodeSuccess, []dns.RR{&dns.NS{Hdr: header, Ns: "root.invalid."}}
		case reply.Rcode == dns.RcodeSuccess && q.Qtype == dns.TypeA:
			reply.Answer = []dns.RR{&dns.A{Hdr: header, A: net.ParseIP(address)}}
		default:
			header.Name, header.Rrtype = ".", dns.TypeSOA
			reply.Ns = []dns.RR{&dns.SOA{Hdr: header, Ns: "root.invalid.", Mbox: "root.invalid.", Minttl: 5}}
		}
		return reply
	}
}

// Silent answers nothing.
func Silent(*dns.Msg, bool) *dns.Msg { return nil }

// Fails answers everything with one code.
func Fails(rcode int) Behaviour {
	return func(query *dns.Msg, _ bool) *dns.Msg { return new(dns.Msg).SetRcode(query, rcode) }
}

// Relays passes each query on to the next of the servers in turn, as a node's dnsmasq would.
func Relays(servers ...netip.AddrPort) Behaviour {
	var turn atomic.Uint32
	return func(query *dns.Msg, tcp bool) *dns.Msg {
		reply, _ := Client{Server: servers[int(turn.Add(1))%len(servers)], TCP: tcp}.Exchange(query)
		return reply
	}
}

// Except behaves as other for the names under domain.
func (b Behaviour) Except(domain string, other Behaviour) Behaviour {
	return func(query *dns.Msg, tcp bool) *dns.Msg {
		if dns.IsSubDomain(dns.Fqdn(domain), query.Question[0].Name) {
			return other(query, tcp)
		}
		return b(query, tcp)
	}
}

// After behaves as b, late.
func (b Behaviour) After(delay time.Duration) Behaviour {
	return func(query *dns.Msg, tcp bool) *dns.Msg {
		time.Sleep(delay)
		return b(query, tcp)
	}
}
