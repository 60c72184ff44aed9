// Package relay is the DNS server that a wired node asks. It sends the cluster's names to cluster
// DNS and all others to the site's servers, and keeps a fault on one path from slowing the other.
package relay

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/miekg/dns"

	"example.com/nodebridge/plugin/nodebridge/upstream"
)

// maxInFlight bounds memory and sockets. Each path has its own, so the cluster's cannot starve the site's.
const maxInFlight = 500

// Options configure a Relay.
type Options struct {
	ClusterDNS   netip.AddrPort
	Zone, Suffix string
	Log          *log.Logger
}

// Relay serves on the addresses given to Listen.
type Relay struct {
	zone, suffix string
	log          *log.Logger
	cluster      *cluster
	site         atomic.Pointer[upstream.Forwarder]
	stop         context.CancelFunc

	clusterSlots, siteSlots chan struct{}

	mu          sync.Mutex
	siteServers []netip.AddrPort
	servers     map[netip.AddrPort][]*dns.Server
}

// Start returns once it has probed the cluster, which takes under a second.
func Start(o Options) *Relay {
	ctx, stop := context.WithCancel(context.Background())
	r := &Relay{
		zone: dns.Fqdn(o.Zone), suffix: dns.Fqdn(o.Suffix), log: o.Log, stop: stop,
		clusterSlots: make(chan struct{}, maxInFlight), siteSlots: make(chan struct{}, maxInFlight),
		servers: map[netip.AddrPort][]*dns.Server{},
	}
	r.cluster = &cluster{addr: o.ClusterDNS, suffix: r.suffix, logf: o.Log.Printf, kick: make(chan struct{}, 1), silent: make(chan struct{})}
	r.cluster.probe(ctx)
	r.cluster.work.Go(func() { r.cluster.monitor(ctx) })
	return r
}

// Foreign reports whether cluster DNS has lately answered as a server without nodebridge does.
func (r *Relay) Foreign() bool { return r.cluster.isForeign() }

// SetSite names the servers for outside names, in order. With none, such names are refused.
func (r *Relay) SetSite(servers []netip.AddrPort) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.Equal(servers, r.siteServers) {
		return
	}
	r.siteServers = servers
	var next *upstream.Forwarder
	if len(servers) > 0 {
		options := upstream.Options{Log: siteLog{r.log}}
		for _, addr := range servers[:min(len(servers), upstream.MaxServers)] {
			options.Upstreams = append(options.Upstreams, upstream.Source{Endpoint: upstream.Endpoint{Addr: addr}})
		}
		next = upstream.Start(options)
	}
	if old := r.site.Swap(next); old != nil {
		old.Stop()
	}
}

// siteLog passes on changes of a server's state. The forwarder's other lines speak of a Corefile.
type siteLog struct{ *log.Logger }

func (l siteLog) Infof(string, ...any)                {}
func (l siteLog) Warningf(format string, args ...any) { l.Printf(format, args...) }

// Listen serves UDP and TCP on addr, unless it does so already.
func (r *Relay) Listen(addr netip.AddrPort) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.servers[addr] != nil {
		return nil
	}
	// Package net sets no SO_REUSEADDR for UDP, so this fails if anything else would get our queries.
	packets, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(addr))
	if err != nil {
		return listenError(err)
	}
	streams, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(addr))
	if err != nil {
		packets.Close()
		return listenError(err)
	}
	r.servers[addr] = []*dns.Server{{PacketConn: packets, UDPSize: dns.DefaultMsgSize}, {Listener: streams}}
	for _, server := range r.servers[addr] {
		started := make(chan struct{})
		announce := sync.OnceFunc(func() { close(started) })
		server.Handler, server.NotifyStartedFunc = r, announce
		go func() {
			defer announce()
			// A socket that is open and unread would make resolvers wait; a closed one does not.
			if err := server.ActivateAndServe(); err != nil {
				r.log.Fatalf("serve %s: %v", addr, err)
			}
		}()
		<-started
	}
	return nil
}

func listenError(err error) error {
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("%w; `ss -lnup sport = :53` shows the DNS server that has it: bind that to its own addresses", err)
	}
	return fmt.Errorf("%w; the relay needs root, or CAP_NET_BIND_SERVICE", err)
}

// Stop answers the queries in flight, and closes the sockets.
func (r *Relay) Stop() {
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	var closing sync.WaitGroup
	r.mu.Lock()
	for _, servers := range r.servers {
		for _, server := range servers {
			closing.Go(func() { _ = server.ShutdownContext(ctx) }) // late queries are retried by their resolvers
		}
	}
	r.mu.Unlock()
	closing.Wait()
	r.SetSite(nil)
	r.stop()
	r.cluster.work.Wait()
}

// ServeDNS sends a query down one of the two paths.
func (r *Relay) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	if len(query.Question) != 1 {
		_ = w.WriteMsg(new(dns.Msg).SetRcode(query, dns.RcodeFormatError))
		return
	}
	network, size := w.LocalAddr().Network(), dns.MaxMsgSize
	if network == "udp" {
		size = dns.MinMsgSize
		if opt := query.IsEdns0(); opt != nil {
			size = int(opt.UDPSize())
		}
	}
	var reply *dns.Msg
	switch name := query.Question[0].Name; {
	case !fromThisHost(w):
		reply = failure(query, dns.RcodeRefused, dns.ExtendedErrorCodeProhibited, "the relay serves only its own node")
	case dns.IsSubDomain(r.zone, name), dns.IsSubDomain(r.suffix, name), dns.IsSubDomain("svc.", name):
		reply = limited(r.clusterSlots, query, network, r.askCluster)
	default:
		reply = limited(r.siteSlots, query, network, r.askSite)
	}
	reply.Id, reply.Question = query.Id, query.Question
	reply.Truncate(size)
	_ = w.WriteMsg(reply) // the client has gone
}

// fromThisHost keeps pods, which can reach the link's address, from passing as the node.
func fromThisHost(w dns.ResponseWriter) bool {
	remote, _ := netip.ParseAddrPort(w.RemoteAddr().String())
	local, _ := netip.ParseAddrPort(w.LocalAddr().String())
	return local.Addr().IsLoopback() || remote.Addr() == local.Addr()
}

func limited(slots chan struct{}, query *dns.Msg, network string, ask func(*dns.Msg, string) *dns.Msg) *dns.Msg {
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
		return ask(query, network)
	default:
		return failure(query, dns.RcodeRefused, dns.ExtendedErrorCodeOther, "too many queries in flight")
	}
}

func (r *Relay) askSite(query *dns.Msg, network string) *dns.Msg {
	site := r.site.Load()
	if site == nil {
		return failure(query, dns.RcodeRefused, dns.ExtendedErrorCodeNotSupported, "not a name of the cluster")
	}
	if echo := site.Echo(query); echo != nil {
		return echo
	}
	reply, err := site.Exchange(context.Background(), query, network == "tcp")
	if err != nil {
		return failure(query, dns.RcodeServerFailure, dns.ExtendedErrorCodeNoReachableAuthority, err.Error())
	}
	return reply.Msg
}

func (r *Relay) askCluster(query *dns.Msg, network string) *dns.Msg {
	name, sent := query.Question[0].Name, query.Copy()
	// A .svc form travels under the suffix: NodeLocal DNSCache would send it back to us as an outside name.
	moved := !dns.IsSubDomain(r.zone, name) && !dns.IsSubDomain(r.suffix, name)
	if moved {
		sent.Question[0].Name += r.suffix
		if _, ok := dns.IsDomainName(sent.Question[0].Name); !ok {
			return failure(query, dns.RcodeNameError, dns.ExtendedErrorCodeOther, "too long for a name of the cluster")
		}
	}
	reply, err := r.cluster.exchange(context.Background(), sent, network)
	switch {
	case err != nil && dns.IsSubDomain(r.suffix, name):
		// Only this code lets every resolver go on with its search. With no SOA, none remembers it.
		return failure(query, dns.RcodeNameError, dns.ExtendedErrorCodeNoReachableAuthority, err.Error())
	case err != nil:
		return failure(query, dns.RcodeServerFailure, dns.ExtendedErrorCodeNoReachableAuthority, err.Error())
	case moved:
		reply.Ns = nil // the SOA is not this name's
		for _, rr := range reply.Answer {
			if strings.EqualFold(rr.Header().Name, sent.Question[0].Name) {
				rr.Header().Name = name
			}
		}
	}
	// Go takes an empty answer from a server that does not recurse for a lame one, and asks the site.
	reply.RecursionAvailable = true
	return reply
}

func failure(query *dns.Msg, rcode int, code uint16, text string) *dns.Msg {
	m := new(dns.Msg).SetRcode(query, rcode)
	m.RecursionAvailable = true
	if opt := query.IsEdns0(); opt != nil {
		m.SetEdns0(dns.DefaultMsgSize, opt.Do())
		m.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_EDE{InfoCode: code, ExtraText: "nodebridge: " + text}}
	}
	return m
}
