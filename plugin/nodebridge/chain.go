package nodebridge

import (
	"context"
	"fmt"
	"slices"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"
	"github.com/opentracing/opentracing-go"
)

// InsertDirective gives CoreDNS's list of directives with nodebridge in its place, for
// dnsserver.SetDirectives in a custom main.
func InsertDirective(directives []string) []string {
	directives = slices.DeleteFunc(slices.Clone(directives), func(d string) bool { return d == pluginName })
	return slices.Insert(directives, max(slices.Index(directives, "cache"), 0), pluginName)
}

// checkOrder refuses a build in which `cache` would share nodes' answers with pods, or `acl` would not see them.
func checkOrder(directives []string) error {
	const fix = "rebuild CoreDNS with nodebridge's line in plugin.cfg just above cache:cache"
	at := slices.Index(directives, pluginName)
	for i, other := range directives {
		if i < at && (other == "cache" || other == "kubernetes" || other == "forward") {
			return fmt.Errorf("nodebridge is compiled in after %s, where it cannot work; %s", other, fix)
		}
		if i > at && other == "acl" {
			return fmt.Errorf("nodebridge is compiled in before acl, which would not guard its answers; %s", fix)
		}
	}
	return nil
}

// addHandlers puts the names half in our own slot, and the forwarding half after `forward`.
func (b *block) addHandlers(c *caddy.Controller) {
	site := dnsserver.GetConfig(c)

	// A chain is built from its end, once for each socket, so this is set just before it is read.
	var uncached plugin.Handler
	site.AddPlugin(func(next plugin.Handler) plugin.Handler {
		h := &handler{block: b, next: next, uncached: next}
		if uncached != nil {
			h.uncached = uncached
		}
		return h
	})
	after(c, "cache", func() {
		site.AddPlugin(func(next plugin.Handler) plugin.Handler {
			if uncached = next; next == nil {
				uncached = endOfChain
			}
			return uncached
		})
	})

	if b.Forwards() {
		forward := &forwardHandler{block: b}
		last := "forward"
		if !slices.Contains(dnsserver.Directives, last) {
			last = dnsserver.Directives[len(dnsserver.Directives)-1]
		}
		after(c, last, func() { site.AddPlugin(func(plugin.Handler) plugin.Handler { return forward }) })
	}
}

var endOfChain = plugin.HandlerFunc(func(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	return plugin.NextOrFailure(pluginName, nil, ctx, w, r)
})

// later holds the steps that wait for another directive's slot. Caddy loads one Corefile at a time.
var later struct {
	context caddy.Context
	steps   map[string][]func()
	hooked  []string
}

// after runs step once the given directive has been set up in all blocks, whether it is used or not.
func after(c *caddy.Controller, directive string, step func()) {
	if later.context != c.Context() {
		later.context, later.steps = c.Context(), map[string][]func(){}
	}
	later.steps[directive] = append(later.steps[directive], step)
	if slices.Contains(later.hooked, directive) {
		return
	}
	later.hooked = append(later.hooked, directive)
	caddy.RegisterParsingCallback(c.ServerType(), directive, func(loading caddy.Context) error {
		if loading == later.context {
			for _, step := range later.steps[directive] {
				step()
			}
		}
		return nil
	})
}

// passOn calls the next plugin. NextOrFailure allocates a writer, which only tracing needs here.
func passOn(ctx context.Context, next plugin.Handler, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	if next == nil || opentracing.SpanFromContext(ctx) != nil {
		return plugin.NextOrFailure(pluginName, next, ctx, w, r)
	}
	return next.ServeDNS(ctx, w, r)
}

// A plugin that follows a CNAME enters the server again, with the client's address, from behind
// `cache`. A node's answer must not go that way, or it would be cached for pods.
type passedKey struct{}

func markPassed(ctx context.Context) context.Context {
	return context.WithValue(ctx, passedKey{}, passedKey{})
}

func hasPassed(ctx context.Context) bool { return ctx.Value(passedKey{}) != nil }

// markOtherBlocks guards against the same re-entry from blocks that have a cache and no nodebridge.
func markOtherBlocks(c *caddy.Controller, corefile []caddyfile.ServerBlock) {
	for i, block := range corefile {
		if len(block.Tokens["cache"]) > 0 && len(block.Tokens[pluginName]) == 0 {
			other := *c
			other.ServerBlockIndex = i
			dnsserver.GetConfig(&other).AddPlugin(func(next plugin.Handler) plugin.Handler { return marker{next} })
		}
	}
}

type marker struct{ next plugin.Handler }

func (marker) Name() string { return pluginName + "_marker" }

func (m marker) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	return passOn(markPassed(ctx), m.next, w, r)
}
