package config

import (
	"slices"
	"strings"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/pkg/dnsutil"
	"k8s.io/apimachinery/pkg/labels"

	"example.com/nodebridge/plugin/nodebridge/index"
)

// Kubernetes is what nodebridge takes from the kubernetes plugin's options. That plugin exports
// only some of them, so they are read from the Corefile.
type Kubernetes struct {
	Filter index.Filter
	// Connection is the text of the options that say which API server to use.
	Connection string
	// IgnoreEmpty tells that a Service with no endpoints has no name.
	IgnoreEmpty bool
}

// parseKubernetes leaves it to that plugin to report most mistakes in its options.
func (c *Config) parseKubernetes(uses []stanza, blockZones []string) error {
	if len(uses) == 0 {
		c.Zones = []string{DefaultZone}
		return nil
	}
	s, k := uses[0], new(Kubernetes)
	var multicluster []string
	for _, l := range s.body {
		var err error
		switch args := l.args(); l.keyword() {
		case "namespaces":
			k.Filter.Namespaces = append(k.Filter.Namespaces, args...)
		case "labels":
			k.Filter.Labels, err = labels.Parse(strings.Join(args, " "))
		case "namespace_labels":
			k.Filter.NamespaceLabels, err = labels.Parse(strings.Join(args, " "))
		case "ignore":
			k.IgnoreEmpty = slices.Contains(args, "empty_service")
		case "multicluster":
			multicluster = plugin.OriginsFromArgsOrServerBlock(args, nil)
		case "kubeconfig", "endpoint", "tls":
			k.Connection += l.String() + "\n"
		}
		if err != nil {
			return c.errorf(l, "%q: %v; write a label selector such as app=web", l, err)
		}
	}
	slices.Sort(k.Filter.Namespaces)

	c.Kubernetes = k
	c.Zones = slices.DeleteFunc(plugin.OriginsFromArgsOrServerBlock(s.head.args(), blockZones), func(zone string) bool {
		return dnsutil.IsReverse(zone) > 0 || zone == "in-addr.arpa." || zone == "ip6.arpa." || slices.Contains(multicluster, zone)
	})
	if len(c.Zones) == 0 || slices.Contains(c.Zones, ".") {
		return c.errorf(s.head, "%q names no cluster zone; write one, as in \"kubernetes cluster.local in-addr.arpa ip6.arpa\"", s.head)
	}
	return nil
}
