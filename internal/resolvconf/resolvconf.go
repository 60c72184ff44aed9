// Package resolvconf reads resolv.conf files as people and programs really write them.
package resolvconf

import (
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/miekg/dns"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the size of the largest file that Read takes. Real ones hold about 1 KiB.
const MaxSize = 64 << 10

// Nameserver is one nameserver line.
type Nameserver struct {
	Line int
	Text string
	// Addr is invalid if Text is no address.
	Addr netip.Addr
}

// File is what a resolv.conf says.
type File struct {
	Nameservers []Nameserver
	// Search holds the search domains, in lower case and fully qualified.
	Search []string
}

// Read gives a file's bytes. It never blocks on a pipe or a device.
func Read(path string) ([]byte, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	data, err := io.ReadAll(io.LimitReader(f, MaxSize+1))
	if len(data) > MaxSize {
		return nil, fmt.Errorf("%s is larger than %d KiB, so it is no resolv.conf", path, MaxSize>>10)
	}
	return data, err
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Parse never fails: a bad line costs only that line.
func Parse(data []byte) File {
	// Windows editors write a byte-order mark, and some write UTF-16.
	if decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data); err == nil {
		data = decoded
	}
	var f File
	for i, line := range strings.Split(lineEnds.Replace(string(data)), "\n") {
		if comment := strings.IndexAny(line, "#;\x1a"); comment >= 0 {
			line = line[:comment]
		}
		fields := strings.Fields(line)
		if len(fields) == 0 {
			continue
		}
		switch keyword, args := strings.ToLower(fields[0]), fields[1:]; keyword {
		case "nameserver":
			server := Nameserver{Line: i + 1}
			if len(args) > 0 {
				server.Text, server.Addr = args[0], parseAddr(args[0])
			}
			f.Nameservers = append(f.Nameservers, server)
		case "search", "domain": // as in glibc, the last such line wins
			if len(args) > 0 {
				f.Search = domains(args)
			}
		}
	}
	return f
}

func domains(args []string) (list []string) {
	for _, arg := range args {
		domain := dns.CanonicalName(arg)
		if _, ok := dns.IsDomainName(domain); ok && domain != "." && !slices.Contains(list, domain) {
			list = append(list, domain)
		}
	}
	return list
}

// parseAddr also knows loopback in the spellings that glibc takes, such as 127.1 and 0x7f000001.
// Other addresses in such spellings stay invalid: nobody who writes 010.0.0.1 means 8.0.0.1.
func parseAddr(text string) netip.Addr {
	if addr, err := netip.ParseAddr(text); err == nil {
		return addr.Unmap()
	}
	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	if strings.EqualFold(text, "localhost") {
		return loopback
	}
	parts := strings.Split(text, ".")
	var value uint64
	for i, part := range parts {
		bits := 8
		if i == len(parts)-1 {
			bits = 32 - 8*i
		}
		n, err := strconv.ParseUint(part, 0, bits)
		if err != nil || len(parts) > 4 {
			return netip.Addr{}
		}
		value = value<<bits | n
	}
	if value>>24 != 127 {
		return netip.Addr{}
	}
	return netip.AddrFrom4([4]byte{127, byte(value >> 16), byte(value >> 8), byte(value)})
}
