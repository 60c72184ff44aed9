package harness

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
)

// Client asks one server from one source address, with EDNS and with no retry.
type Client struct {
	From   string
	Server netip.AddrPort
	TCP    bool
}

// Query makes a query from a question such as "redis" or "redis AAAA".
func Query(question string) *dns.Msg {
	name, qtype, typed := strings.Cut(question, " ")
	if !typed {
		qtype = "A"
	}
	return new(dns.Msg).SetQuestion(dns.Fqdn(name), dns.StringToType[qtype]).SetEdns0(1232, false)
}

// Exchange sends a query.
func (c Client) Exchange(query *dns.Msg) (*dns.Msg, error) {
	client := dns.Client{Timeout: 6 * time.Second, Dialer: &net.Dialer{LocalAddr: &net.UDPAddr{IP: net.ParseIP(c.From)}}}
	if c.TCP {
		client.Net, client.Dialer.LocalAddr = "tcp", &net.TCPAddr{IP: net.ParseIP(c.From)}
	}
	reply, _, err := client.Exchange(query, c.Server.String())
	return reply, err
}

// Ask gives the Summary of the reply to a question, or the error.
func (c Client) Ask(question string) string {
	reply, err := c.Exchange(Query(question))
	if err != nil {
		return "error: " + err.Error()
	}
	return Summary(reply)
}

// Summary gives a reply's sorted record data, or "NODATA", or its code.
func Summary(reply *dns.Msg) string {
	if reply.Rcode != dns.RcodeSuccess {
		return dns.RcodeToString[reply.Rcode]
	}
	if len(reply.Answer) == 0 {
		return "NODATA"
	}
	var data []string
	for _, rr := range reply.Answer {
		if txt, ok := rr.(*dns.TXT); ok {
			data = append(data, strings.Join(txt.Txt, " "))
		} else {
			data = append(data, strings.TrimPrefix(rr.String(), rr.Header().String()))
		}
	}
	slices.Sort(data)
	return strings.Join(data, ", ")
}

// ExtendedError gives a reply's Extended DNS Error as "code: text", or nothing.
func ExtendedError(reply *dns.Msg) string {
	if opt := reply.IsEdns0(); opt != nil {
		for _, option := range opt.Option {
			if ede, ok := option.(*dns.EDNS0_EDE); ok {
				return fmt.Sprintf("%s: %s", dns.ExtendedErrorCodeToString[ede.InfoCode], ede.ExtraText)
			}
		}
	}
	return ""
}
