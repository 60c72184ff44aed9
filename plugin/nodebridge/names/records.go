package names

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"unique"
)

// Service is what the naming rules need of a Service. It is never changed once it is in a Table.
type Service struct {
	Name, Namespace string
	// Addrs are the cluster IPs. Headless and ExternalName Services have none.
	Addrs    []netip.Addr
	Selector Labels
}

// Member is a StatefulSet's pod. It is never changed once it is in a Table.
type Member struct {
	Name, Namespace string
	Subdomain       string
	Node            string
	// Addrs is empty before the pod has an address, and after it has finished or gone.
	Addrs     []netip.Addr
	HostAddrs []netip.Addr
	Labels    Labels
	// Gone marks a deleted member that still keeps its place in a clash.
	Gone bool
}

// The labels that tell the members of one StatefulSet apart.
const (
	PodNameLabel  = "statefulset.kubernetes.io/pod-name"
	podIndexLabel = "apps.kubernetes.io/pod-index"
)

// Labels is a set of labels, or a selector that asks for all of them. The members of a
// StatefulSet share one string for all that they have in common, where a map would cost each
// of them more than the rest of its record.
type Labels struct {
	common         string // "\nkey=value\nkey=value\n"; neither can hold a newline
	podName, index string
}

// NewLabels packs a map of labels.
func NewLabels(set map[string]string) Labels {
	var l Labels
	var common []byte
	for _, key := range slices.Sorted(maps.Keys(set)) {
		switch value := set[key]; {
		case key == PodNameLabel && value != "":
			l.podName = value
		case key == podIndexLabel && value != "":
			l.index = Intern(value)
		default:
			common = append(common, "\n"+key+"="+value...)
		}
	}
	if len(common) > 0 {
		l.common = Intern(string(common) + "\n")
	}
	return l
}

// Selects reports whether l, as a Service's selector, picks a pod. An empty selector picks none.
func (l Labels) Selects(pod Labels) bool {
	if l == (Labels{}) || l.podName != "" && l.podName != pod.podName || l.index != "" && l.index != pod.index {
		return false
	}
	for rest := l.common; len(rest) > 1; {
		end := 1 + strings.IndexByte(rest[1:], '\n')
		if !strings.Contains(pod.common, rest[:end+1]) {
			return false
		}
		rest = rest[end:]
	}
	return true
}

// Intern returns s, sharing its memory with equal strings that were interned lately.
func Intern(s string) string { return unique.Make(s).Value() }
