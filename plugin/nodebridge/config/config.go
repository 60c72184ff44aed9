// Package config reads the nodebridge directive, and what it needs of the rest of its server block.
// It starts nothing, so the operator's tool uses it too.
package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/pkg/parse"

	"example.com/nodebridge/plugin/nodebridge/callers"
	"example.com/nodebridge/plugin/nodebridge/names"
	"example.com/nodebridge/plugin/nodebridge/upstream"
)

// Directive is the plugin's name in a Corefile.
const Directive = "nodebridge"

// The defaults and limits of the options.
const (
	DefaultZone          = "cluster.local."
	DefaultTTL           = 5
	DefaultMaxConcurrent = 1000
	maxTTL               = 3600
	maxMaxConcurrent     = 1_000_000
)

// Config is one server block's nodebridge.
type Config struct {
	names.Rules
	Nodes          callers.Ranges
	MembersForPods bool
	TTL            uint32

	Upstreams, Fallbacks []upstream.Source
	MaxConcurrent        int

	// Kubernetes is nil if the block has no such plugin.
	Kubernetes *Kubernetes
	// Warnings tell of what is valid, and surely not what was meant.
	Warnings []string

	file string
	seen map[string]line // the first line of the directive, and of each option
}

// Zone is the main cluster zone, fully qualified.
func (c *Config) Zone() string { return c.Zones[0] }

// Forwards reports whether nodebridge does the block's forwarding.
func (c *Config) Forwards() bool { return len(c.Upstreams) > 0 }

// OwnsSuffix reports whether names under the suffix are answered here. A plain forwarder passes
// them on, as a cluster may lie behind it.
func (c *Config) OwnsSuffix() bool { return c.Kubernetes != nil || len(c.Nodes) > 0 || c.has("suffix") }

func (c *Config) has(option string) bool { return c.seen[option] != nil }

// Load reads a whole Corefile, and gives a Config for each block that has nodebridge.
func Load(filename, text string) ([]*Config, error) {
	blocks, err := caddyfile.Parse(filename, strings.NewReader(text), nil)
	if err != nil {
		return nil, err
	}
	var configs []*Config
	for _, block := range blocks {
		if len(block.Tokens[Directive]) > 0 {
			c, err := Parse(filename, block)
			if err != nil {
				return nil, err
			}
			configs = append(configs, c)
		}
	}
	return configs, nil
}

// Parse reads one server block that has nodebridge.
func Parse(filename string, block caddyfile.ServerBlock) (*Config, error) {
	c := &Config{TTL: DefaultTTL, MaxConcurrent: DefaultMaxConcurrent, file: filename, seen: map[string]line{}}
	if err := c.parseDirective(stanzas(block.Tokens[Directive])); err != nil {
		return nil, err
	}
	zones := blockZones(block.Keys)
	if err := c.parseKubernetes(stanzas(block.Tokens["kubernetes"]), zones); err != nil {
		return nil, err
	}
	if err := c.checkSuffix(); err != nil {
		return nil, err
	}
	if err := c.checkForwarding(stanzas(block.Tokens["forward"])); err != nil {
		return nil, err
	}
	c.warn(zones)
	return c, nil
}

func blockZones(keys []string) (zones []string) {
	for _, key := range keys {
		_, host := parse.Transport(key)
		zones = append(zones, plugin.Host(host).NormalizeExact()...)
	}
	return zones
}

func (c *Config) checkSuffix() error {
	if c.Suffix == "" {
		c.Suffix = Directive + "." + c.Zone()
		return nil
	}
	for _, zone := range c.Zones {
		if names.Under(zone, c.Suffix) || names.Under(c.Suffix, "svc."+zone) || names.Under(c.Suffix, "pod."+zone) {
			return c.errorf(c.seen["suffix"], "suffix %q would hide names of the cluster zone; use one such as %s.%s", c.Suffix, Directive, zone)
		}
	}
	return nil
}

func (c *Config) checkForwarding(forwards []stanza) error {
	if len(c.Upstreams) == 0 && len(c.Fallbacks) > 0 {
		c.Upstreams = []upstream.Source{{Path: "/etc/resolv.conf"}}
	}
	for _, f := range forwards {
		if len(f.head) < 2 {
			continue // forward reports that itself
		}
		zones := plugin.Host(f.head[1].Text).NormalizeExact()
		if c.Forwards() && slices.Contains(zones, ".") {
			return c.errorf(f.head, "%q and nodebridge's upstream or fallback both forward every name; delete this forward line, and give its servers to upstream", f.head)
		}
	}
	return nil
}

func (c *Config) warn(zones []string) {
	warnf := func(at line, format string, args ...any) {
		c.Warnings = append(c.Warnings, c.errorf(at, format, args...).Error())
	}
	directive := c.seen[Directive]
	if c.has("max_concurrent") && !c.Forwards() {
		warnf(c.seen["max_concurrent"], "max_concurrent does nothing without upstream or fallback; add one, or delete this line")
	}
	if c.Kubernetes == nil {
		if !c.Forwards() {
			warnf(directive, "nodebridge has nothing to do in this block; add the kubernetes plugin for names, or upstream for forwarding")
		}
		for _, option := range []string{"namespaces", "prefer", "claim", "members_for_pods"} {
			if c.has(option) {
				warnf(c.seen[option], "%s does nothing without the kubernetes plugin; add it to this block, or delete this line", option)
			}
		}
		return
	}
	if !slices.Contains(zones, ".") {
		sees := "short names only under the suffix"
		if plugin.Zones(zones).Matches(c.Suffix) == "" {
			sees = "no short name"
		}
		warnf(directive, "this block serves %s, so it sees %s; move nodebridge and kubernetes to the block for \".\"", strings.Join(zones, " "), sees)
	}
	for _, namespace := range c.Prefer {
		if excludes(c.Namespaces, namespace) || excludes(c.Kubernetes.Filter.Namespaces, namespace) {
			warnf(c.seen["prefer"], "prefer %s does nothing, as namespaces leaves it out; add it there, or delete it here", namespace)
		}
	}
	for _, namespace := range c.Namespaces {
		if excludes(c.Kubernetes.Filter.Namespaces, namespace) {
			warnf(c.seen["namespaces"], "namespace %s gives no names, as the kubernetes plugin hides it; add it to that plugin's namespaces", namespace)
		}
	}
}

func excludes(list []string, namespace string) bool {
	return len(list) > 0 && !slices.Contains(list, namespace)
}

// Errorf makes an error that names the directive's line.
func (c *Config) Errorf(format string, args ...any) error {
	return c.errorf(c.seen[Directive], format, args...)
}

func (c *Config) errorf(at line, format string, args ...any) error {
	file := at[0].File
	if file == "" {
		file = c.file
	}
	return fmt.Errorf("%s:%d: %s", file, at[0].Line, fmt.Sprintf(format, args...))
}
