package upstream

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/miekg/dns"
)

// A loop probe is a TXT query for NONCE.OWNER.nodebridge-loop-probe, sent through a server. Every
// replica answers its own cluster's probes, so that answer proves a loop wherever it closes. Another
// cluster's probes are forwarded like any name. Resolvers answer .test and .invalid themselves,
// which is why the top-level domain is made up.
const (
	probeDomain = ".nodebridge-loop-probe."
	echoText    = "nodebridge loop"
)

func randomLabel() string { return strings.ToLower(rand.Text()) }

// clusterLabel is empty without a cluster. It is a hash, as probes travel to public servers.
func (f *Forwarder) clusterLabel() string {
	if f.options.Cluster == nil || f.options.Cluster.ClusterID() == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(f.options.Cluster.ClusterID()))
	return hex.EncodeToString(sum[:12])
}

func (f *Forwarder) newLoopProbe() *query {
	owner := f.clusterLabel()
	if owner == "" {
		owner = f.label
	}
	return newProbe(randomLabel()+"."+owner+probeDomain, dns.TypeTXT)
}

// Echo gives the answer to one of our own loop probes, and nil for any other query.
func (f *Forwarder) Echo(r *dns.Msg) *dns.Msg {
	q := r.Question[0]
	at := len(q.Name) - len(probeDomain)
	if at < 0 || !strings.EqualFold(q.Name[at:], probeDomain) {
		return nil
	}
	owner := strings.ToLower(q.Name[strings.LastIndexByte(q.Name[:at], '.')+1 : at])
	if owner == "" || owner != f.label && owner != f.clusterLabel() {
		return nil
	}
	m := new(dns.Msg).SetReply(r)
	m.RecursionAvailable = true
	if q.Qtype == dns.TypeTXT {
		m.Answer = []dns.RR{&dns.TXT{Hdr: dns.RR_Header{Name: q.Name, Rrtype: dns.TypeTXT, Class: dns.ClassINET}, Txt: []string{echoText}}}
	}
	return m
}

func isEcho(reply *dns.Msg) bool {
	for _, rr := range reply.Answer {
		if txt, ok := rr.(*dns.TXT); ok && len(txt.Txt) == 1 && txt.Txt[0] == echoText {
			return true
		}
	}
	return false
}

// IsLoopPluginProbe reports whether q is the `loop` plugin's HINFO query for two random numbers.
// Forwarded into a loop, it would make that plugin end the process.
func IsLoopPluginProbe(q dns.Question) bool {
	if q.Qtype != dns.TypeHINFO {
		return false
	}
	labels := strings.SplitN(q.Name, ".", 3)
	return len(labels) == 3 && labels[1] != "" && strings.Trim(labels[0]+labels[1], "0123456789") == ""
}
