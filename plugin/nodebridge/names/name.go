// Package names decides what a name means to a node: its forms, its clashes, and when the
// outside world has a say. It does no I/O, and both the plugin and `nodebridge explain` use it.
package names

import "strings"

// Ask is what a question wants to know.
type Ask uint8

// The things that can be asked.
const (
	AskRecords   Ask = iota // the name's own records
	AskNode                 // _node.<member>
	AskWhy                  // _why.<name>
	AskCaller               // _caller.<suffix>
	AskUpstreams            // _upstreams.<suffix>
)

const (
	svc       = "svc"
	maxLabels = 4 // member.service.namespace.svc
)

// Name is a question's name, taken apart.
type Name struct {
	Ask Ask
	// Short is what is left without the prefixes, the suffix and the zone: "redis.team-a".
	Short string
	// Port is the "_port._tcp." of an SRV name.
	Port string
	// Zone is the cluster zone of a full name, and empty for any other.
	Zone string
	// Suffixed tells that the name was asked under the suffix.
	Suffixed bool

	labels [maxLabels]string
	count  int // 0 if Short has no form
}

// Parse takes a fully qualified name apart. It allocates only for a name with capitals.
func (r *Rules) Parse(fqdn string) Name {
	var n Name
	rest := strings.ToLower(fqdn)
	if rest, n.Suffixed = Cut(rest, r.Suffix); !n.Suffixed {
		rest, n.Zone = r.cutZone(rest)
	}
	rest = strings.TrimSuffix(rest, ".")

	if strings.HasPrefix(rest, "_") {
		rest = n.cutPrefix(rest)
	}
	n.setShort(rest)
	return n
}

func (r *Rules) cutZone(name string) (rest, zone string) {
	for _, zone := range r.Zones {
		if rest, ok := Cut(name, zone); ok {
			return rest, zone
		}
	}
	return name, ""
}

func (n *Name) cutPrefix(name string) string {
	first, rest, more := strings.Cut(name, ".")
	switch {
	case name == "_caller" && n.Suffixed:
		n.Ask = AskCaller
		return ""
	case name == "_upstreams" && n.Suffixed:
		n.Ask = AskUpstreams
		return ""
	case first == "_node" && more:
		n.Ask = AskNode
		return rest
	case first == "_why" && more:
		n.Ask = AskWhy
		name = rest
		_, rest, _ = strings.Cut(name, ".")
	}
	if _, base, ok := strings.Cut(rest, "."); ok && strings.HasPrefix(name, "_") && strings.HasPrefix(rest, "_") {
		n.Port = name[:len(name)-len(base)]
		return base
	}
	return name
}

func (n *Name) setShort(short string) {
	n.Short, n.count = short, 0
	// No object's name needs an escape, and an escape can hide a dot.
	if short == "" || strings.Contains(n.Port, `\`) || strings.Contains(short, `\`) {
		return
	}
	count := 0
	for more := true; more; count++ {
		if count == maxLabels {
			return
		}
		n.labels[count], short, more = strings.Cut(short, ".")
	}
	n.count = count
}

// Full reports whether the name lies in the cluster zone, and not under the suffix.
func (n *Name) Full() bool { return n.Zone != "" }

// Bare reports whether the name is a short name of one label.
func (n *Name) Bare() bool { return n.count == 1 && !n.Full() }

// Reserved reports whether nobody else can have the name, so that a miss is NXDOMAIN.
func (n *Name) Reserved() bool { return n.Suffixed || !n.Full() && n.endsInSvc() }

func (n *Name) endsInSvc() bool {
	rest, ok := Cut(n.Short, svc)
	return ok && rest != ""
}

// LastLabel is the last label of the short name.
func (n *Name) LastLabel() string { return lastLabel(n.Short) }

func lastLabel(name string) string {
	name = strings.TrimSuffix(name, ".")
	return name[strings.LastIndexByte(name, '.')+1:]
}

// Cut removes domain from the end of name, in any letter case, and reports whether it was there.
// What is left keeps its final dot.
func Cut(name, domain string) (rest string, found bool) {
	at := len(name) - len(domain)
	if at < 0 || at > 0 && name[at-1] != '.' || !strings.EqualFold(name[at:], domain) {
		return name, false
	}
	rest = name[:at]
	if at > 0 {
		label := rest[:at-1]
		if backslashes := len(label) - len(strings.TrimRight(label, `\`)); backslashes%2 == 1 {
			return name, false
		}
	}
	return rest, true
}

// Under reports whether name is domain, or lies below it.
func Under(name, domain string) bool {
	_, ok := Cut(name, domain)
	return ok
}
