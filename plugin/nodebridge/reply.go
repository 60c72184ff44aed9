package nodebridge

import (
	"net/netip"
	"strings"

	"github.com/miekg/dns"

	"example.com/nodebridge/plugin/nodebridge/names"
)

// addressReply has room for the usual reply, so that all of it is one allocation.
type addressReply struct {
	msg      dns.Msg
	question [1]dns.Question
	answer   [1]dns.RR
	a        dns.A
	ip       [4]byte
}

// addresses answers an A or AAAA question. For any other type it gives NODATA.
func (b *block) addresses(r *dns.Msg, addrs []netip.Addr) *dns.Msg {
	q := r.Question[0]
	header := b.header(q.Name, q.Qtype)
	space := &addressReply{question: [1]dns.Question{q}}
	m := &space.msg
	m.MsgHdr = dns.MsgHdr{Id: r.Id, Response: true, Authoritative: true, RecursionDesired: r.RecursionDesired, CheckingDisabled: r.CheckingDisabled}
	m.Question, m.Answer = space.question[:], space.answer[:0]
	for _, addr := range addrs {
		switch {
		case q.Qtype == dns.TypeA && addr.Is4() && len(m.Answer) == 0:
			space.ip = addr.As4()
			space.a = dns.A{Hdr: header, A: space.ip[:]}
			m.Answer = append(m.Answer, &space.a)
		case q.Qtype == dns.TypeA && addr.Is4():
			m.Answer = append(m.Answer, &dns.A{Hdr: header, A: addr.AsSlice()})
		case q.Qtype == dns.TypeAAAA && addr.Is6():
			m.Answer = append(m.Answer, &dns.AAAA{Hdr: header, AAAA: addr.AsSlice()})
		}
	}
	if len(m.Answer) == 0 {
		m.Ns = []dns.RR{b.soa(q.Name)}
	}
	return m
}

func (b *block) header(name string, rrtype uint16) dns.RR_Header {
	return dns.RR_Header{Name: name, Rrtype: rrtype, Class: dns.ClassINET, Ttl: b.TTL}
}

// negative gives NXDOMAIN, or NODATA for RcodeSuccess.
func (b *block) negative(r *dns.Msg, rcode int) *dns.Msg {
	m := b.addresses(r, nil)
	m.Rcode = rcode
	return m
}

// soa stands above the name, or else resolvers would not cache the denial.
func (b *block) soa(name string) dns.RR {
	owner := b.Zone()
	if !names.Under(name, owner) {
		start, _ := dns.PrevLabel(name, 1)
		if owner = name[start:]; names.Under(name, b.Suffix) {
			owner = b.Suffix
		}
	}
	return &dns.SOA{Hdr: b.header(owner, dns.TypeSOA), Ns: "ns.dns." + b.Zone(), Mbox: "hostmaster." + b.Zone(),
		Serial: 1, Refresh: 7200, Retry: 1800, Expire: 86400, Minttl: b.TTL}
}

// texts answers a TXT question with one record for each list of strings. Any other type gets NODATA.
func (b *block) texts(r *dns.Msg, records ...[]string) *dns.Msg {
	m := b.negative(r, dns.RcodeSuccess)
	q := r.Question[0]
	if q.Qtype != dns.TypeTXT {
		return m
	}
	for _, record := range records {
		txt := &dns.TXT{Hdr: b.header(q.Name, dns.TypeTXT)}
		for _, text := range record {
			txt.Txt = append(txt.Txt, txtStrings(text)...)
		}
		m.Answer, m.Ns = append(m.Answer, txt), nil
	}
	return m
}

// txtStrings cuts text into a TXT record's strings. miekg/dns reads a backslash in them as an escape.
func txtStrings(text string) (parts []string) {
	for ; text != ""; text = text[min(len(text), 255):] {
		parts = append(parts, strings.ReplaceAll(text[:min(len(text), 255)], `\`, `\\`))
	}
	return parts
}

// withError adds an Extended DNS Error, if the client speaks EDNS. Truncation cannot shorten an
// OPT record, so the text is cut to what fits.
func withError(r, m *dns.Msg, code uint16, text string) *dns.Msg {
	asked := r.IsEdns0()
	if asked == nil {
		return m
	}
	ede := &dns.EDNS0_EDE{InfoCode: code}
	opt := m.SetEdns0(asked.UDPSize(), asked.Do()).IsEdns0()
	opt.Option = []dns.EDNS0{ede}
	room := max(int(asked.UDPSize()), dns.MinMsgSize) - m.Len()
	ede.ExtraText = text[:max(min(len(text), room), 0)]
	return m
}

func serverFailure(r *dns.Msg, code uint16, text string) *dns.Msg {
	return withError(r, new(dns.Msg).SetRcode(r, dns.RcodeServerFailure), code, text)
}

func notReady(r *dns.Msg) *dns.Msg {
	return serverFailure(r, dns.ExtendedErrorCodeNotReady, "nodebridge has not yet read the cluster from the API server")
}
