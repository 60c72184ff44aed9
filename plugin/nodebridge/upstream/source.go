package upstream

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
)

const (
	dnsPort = 53
	tlsPort = 853
)

// Endpoint is a server to send queries to.
type Endpoint struct {
	Addr netip.AddrPort
	TLS  bool
	// ServerName is the name that a TLS server must prove. Without it, that is its address.
	ServerName string
}

func (e Endpoint) String() string {
	switch {
	case !e.TLS:
		return e.Addr.String()
	case e.ServerName == "":
		return "tls://" + e.Addr.String()
	case e.Addr.Addr().Is6():
		return fmt.Sprintf("tls://[%s%%%s]:%d", e.Addr.Addr(), e.ServerName, e.Addr.Port())
	}
	return fmt.Sprintf("tls://%s%%%s:%d", e.Addr.Addr(), e.ServerName, e.Addr.Port())
}

// Source is an argument of `upstream` or `fallback`: a resolv.conf file, or else one server.
type Source struct {
	Path string
	Endpoint
}

func (s Source) String() string {
	if s.Path != "" {
		return s.Path
	}
	return s.Endpoint.String()
}

var errSource = errors.New("write IP, IP:port, [IPv6]:port, tls://IP[%servername][:port], or a file's path such as /etc/resolv.conf")

// ParseSource reads a SOURCE. Its error says what to write.
func ParseSource(text string) (Source, error) {
	var e Endpoint
	var err error
	switch scheme, rest, hasScheme := strings.Cut(text, "://"); {
	case !hasScheme:
		if e.Addr, err = parseAddrPort(text, dnsPort); err != nil && isPath(text) {
			return Source{Path: text}, nil
		}
	case scheme == "dns":
		e.Addr, err = parseAddrPort(rest, dnsPort)
	case scheme == "tls":
		e.TLS = true
		rest, e.ServerName = cutServerName(rest)
		e.Addr, err = parseAddrPort(rest, tlsPort)
	default:
		err = errSource
	}
	if err != nil {
		return Source{}, errSource
	}
	if ip := e.Addr.Addr(); ip.IsUnspecified() || ip.IsMulticast() || e.Addr.Port() == 0 {
		return Source{}, errors.New("no server can be there; write a server's own address and port")
	}
	return Source{Endpoint: e}, nil
}

// isPath tells a file from a mistyped address or a host name, which must not pass as a missing file.
func isPath(text string) bool {
	if _, err := netip.ParsePrefix(text); err == nil {
		return false
	}
	if strings.Contains(text, "/") || strings.HasSuffix(text, ".conf") {
		return true
	}
	_, err := os.Stat(text)
	return err == nil
}

func cutServerName(text string) (addr, name string) {
	before, after, found := strings.Cut(text, "%")
	if !found {
		return text, ""
	}
	end := strings.IndexAny(after, ":]")
	if end < 0 {
		return before, after
	}
	if after[end] == ':' && strings.Contains(before, ":") && !strings.HasPrefix(before, "[") {
		before = "[" + before + "]"
	}
	return before + after[end:], after[:end]
}

func parseAddrPort(text string, port int) (netip.AddrPort, error) {
	if ip, err := netip.ParseAddr(text); err == nil && !strings.Contains(ip.Zone(), "/") {
		return netip.AddrPortFrom(ip.Unmap(), uint16(port)), nil
	}
	if strings.HasSuffix(text, "]") {
		text += ":" + strconv.Itoa(port)
	}
	addr, err := netip.ParseAddrPort(text)
	return netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port()), err
}
