package config

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"example.com/nodebridge/plugin/nodebridge/names"
	"example.com/nodebridge/plugin/nodebridge/upstream"
)

type arity uint8

const (
	none arity = iota
	one
	list
)

type option struct {
	arity   arity
	example string
	set     func(c *Config, value string) error // called once for each value
}

var options = map[string]option{
	"nodes":            {list, "nodes 192.168.0.0/24", addNodes},
	"namespaces":       {list, "namespaces storage", func(c *Config, v string) error { return addLabel(&c.Namespaces, v) }},
	"prefer":           {list, "prefer storage", func(c *Config, v string) error { return addLabel(&c.Prefer, v) }},
	"claim":            {list, "claim prod", func(c *Config, v string) error { return addLabel(&c.Claim, strings.Trim(v, ".")) }},
	"members_for_pods": {none, "members_for_pods", nil},
	"suffix":           {one, "suffix nodebridge.cluster.local", setSuffix},
	"ttl":              {one, "ttl 5", setTTL},
	"upstream":         {list, "upstream /etc/resolv.conf", func(c *Config, v string) error { return addSource(&c.Upstreams, v) }},
	"fallback":         {list, "fallback 192.0.2.53", func(c *Config, v string) error { return addSource(&c.Fallbacks, v) }},
	"max_concurrent":   {one, "max_concurrent 1000", setMaxConcurrent},
}

func (c *Config) parseDirective(uses []stanza) error {
	s := uses[0]
	switch {
	case len(uses) > 1:
		return c.errorf(uses[1].head, "nodebridge is already on line %d of this block; merge the two", s.head[0].Line)
	case len(s.head) > 1:
		return c.errorf(s.head, "nodebridge takes no arguments, but has %q; put options in braces, one on each line", s.head[1].Text)
	case s.nested != nil:
		return c.errorf(s.nested, "nodebridge has no nested blocks; write each option and its values on one line")
	}
	c.seen[Directive] = s.head
	for _, l := range s.body {
		if err := c.parseOption(l); err != nil {
			return err
		}
	}
	c.MembersForPods = c.has("members_for_pods")
	slices.Sort(c.Namespaces)
	return nil
}

func (c *Config) parseOption(l line) error {
	name, args := l.keyword(), l.args()
	o, known := options[name]
	switch {
	case !known:
		return c.errorf(l, "unknown option %q; use one of %s", name, strings.Join(slices.Sorted(maps.Keys(options)), ", "))
	case o.arity == none && len(args) > 0:
		return c.errorf(l, "%s takes no value, but has %q; write it alone, or delete the line", name, args[0])
	case o.arity != none && len(args) == 0:
		return c.errorf(l, "%s needs a value, as in %q", name, o.example)
	case o.arity == one && len(args) > 1:
		return c.errorf(l, "%s takes one value, but also has %q; write it as in %q", name, args[1], o.example)
	case o.arity == one && c.has(name):
		return c.errorf(l, "%s is already set on line %d; delete one of the two", name, c.seen[name][0].Line)
	}
	for _, arg := range args {
		if err := o.set(c, arg); err != nil {
			if strings.Contains(arg, ",") {
				err = errors.New("separate values with spaces, not commas")
			}
			return c.errorf(l, "%s %q: %v", name, arg, err)
		}
	}
	if !c.has(name) {
		c.seen[name] = l
	}
	return nil
}

func addNodes(c *Config, value string) error {
	prefix, err := netip.ParsePrefix(value)
	if ip, ipErr := netip.ParseAddr(value); ipErr == nil {
		prefix, err = ip.Prefix(ip.BitLen())
	}
	if err != nil {
		return errors.New("write a CIDR such as 192.168.0.0/24 or fd00::/64, or one address")
	}
	if prefix.Addr().Is4In6() && prefix.Bits() >= 96 {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	c.Nodes = append(c.Nodes, prefix.Masked())
	return nil
}

func addLabel(to *[]string, value string) error {
	value = strings.ToLower(value)
	if len(validation.IsDNS1123Label(value)) > 0 {
		return errors.New("write one label of up to 63 letters, digits and hyphens, with no dots")
	}
	if !slices.Contains(*to, value) {
		*to = append(*to, value)
	}
	return nil
}

// maxSuffix leaves room in a name's 253 characters for one whole label.
const maxSuffix = 189

func setSuffix(c *Config, value string) error {
	value = strings.ToLower(strings.Trim(value, "."))
	labels := strings.Split(value, ".")
	if len(value) > maxSuffix || slices.ContainsFunc(labels, func(l string) bool { return len(validation.IsDNS1123Label(l)) > 0 }) {
		return fmt.Errorf("write a domain name of up to %d characters, such as nodebridge.cluster.local", maxSuffix)
	}
	if len(labels) == 1 && (value == "svc" || names.TopLevel(value)) {
		return fmt.Errorf("it would hide every name that ends in .%s; use one below it, such as nodebridge.%[1]s", value)
	}
	c.Suffix = value + "."
	return nil
}

func setTTL(c *Config, value string) error {
	n, err := strconv.ParseUint(value, 10, 32)
	if err != nil || n > maxTTL {
		return fmt.Errorf("write whole seconds from 0 to %d", maxTTL)
	}
	c.TTL = uint32(n)
	return nil
}

func setMaxConcurrent(c *Config, value string) error {
	n, err := strconv.Atoi(value)
	if err != nil || n < 1 || n > maxMaxConcurrent {
		return fmt.Errorf("write a number from 1 to %d", maxMaxConcurrent)
	}
	c.MaxConcurrent = n
	return nil
}

func addSource(to *[]upstream.Source, value string) error {
	source, err := upstream.ParseSource(value)
	if err != nil {
		return err
	}
	if len(*to) == upstream.MaxServers {
		return fmt.Errorf("at most %d sources are allowed; delete some", upstream.MaxServers)
	}
	*to = append(*to, source)
	return nil
}
