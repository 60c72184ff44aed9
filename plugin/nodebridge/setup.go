// Package nodebridge is a CoreDNS plugin. It lets Kubernetes nodes resolve Services by short names
// and StatefulSet pods by stable names, and it keeps outside names resolving when the inherited
// resolver is loopback, looping or dead.
package nodebridge

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"sync/atomic"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/kubernetes"
	clog "github.com/coredns/coredns/plugin/pkg/log"

	"example.com/nodebridge/plugin/nodebridge/config"
	"example.com/nodebridge/plugin/nodebridge/upstream"
)

const pluginName = config.Directive

var log = clog.NewWithPlugin(pluginName)

func init() {
	plugin.Register(pluginName, func(c *caddy.Controller) error {
		if err := setup(c); err != nil {
			return plugin.Error(pluginName, err)
		}
		return nil
	})
	dnsserver.EnableChaos[forwardName] = struct{}{} // as for `forward`
}

// block is one server block's nodebridge. All of the block's handlers share it.
type block struct {
	*config.Config
	label string // the metrics' server label

	// These are set by start, before the first query.
	cluster    *cluster               // nil without the kubernetes plugin
	kubernetes *kubernetes.Kubernetes // a copy that never falls through
	forwarder  *upstream.Forwarder    // nil without upstreams
	started    atomic.Bool            // `ready` asks sooner than that
}

func setup(c *caddy.Controller) error {
	gen, err := generationOf(c)
	if err != nil {
		return err
	}
	cfg, err := config.Parse(gen.instance.Caddyfile().Path(), gen.corefile[c.ServerBlockIndex])
	if err != nil {
		return err
	}
	if err := checkOrder(dnsserver.Directives); err != nil {
		return cfg.Errorf("%v", err)
	}
	for _, warning := range cfg.Warnings {
		log.Warning(warning)
	}

	b := &block{Config: cfg, label: gen.newLabel(c.ServerBlockKeys[0])}
	b.addHandlers(c)
	c.OnStartup(func() error {
		if err := b.start(gen, dnsserver.GetConfig(c)); err != nil {
			return plugin.Error(pluginName, err)
		}
		return nil
	})
	return nil
}

// generationOf gives the generation of the Corefile that c belongs to, and makes it on first use.
func generationOf(c *caddy.Controller) (*generation, error) {
	type key struct{}
	if gen, ok := c.Get(key{}).(*generation); ok {
		return gen, nil
	}
	// A controller shows only its own directive, and we need those of kubernetes and forward too.
	// So find its instance, which Caddy lists before set-up, and read the whole Corefile.
	gen := new(generation)
	c.Set(key{}, gen)
	for _, instance := range caddy.Instances() {
		instance.StorageMu.RLock()
		if instance.Storage[key{}] == gen {
			gen.instance = instance
		}
		instance.StorageMu.RUnlock()
	}
	if gen.instance == nil {
		return nil, errors.New("can be set up only by caddy.Start or a reload")
	}
	input := gen.instance.Caddyfile()
	var err error
	if gen.corefile, err = caddyfile.Parse(input.Path(), bytes.NewReader(input.Body()), nil); err != nil {
		return nil, err
	}
	gen.hook(c)
	markOtherBlocks(c, gen.corefile)
	return gen, nil
}

// start finds or starts the index and the forwarder. It runs once the chain is built.
func (b *block) start(gen *generation, site *dnsserver.Config) (err error) {
	clusterKey := ""
	if k, ok := site.Handler("kubernetes").(*kubernetes.Kubernetes); ok {
		b.kubernetes = withoutFallthrough(k)
		clusterKey = fmt.Sprint(b.Kubernetes.Connection, b.Kubernetes.Filter, b.Zones)
		b.cluster, err = share(gen, "cluster "+clusterKey, func() (*cluster, error) {
			return startCluster(k, b.Kubernetes.Filter, gen.isReload())
		})
		if err != nil {
			return err
		}
	}
	if b.Forwards() {
		options := upstream.Options{
			Upstreams: b.Upstreams, Fallbacks: b.Fallbacks, Listeners: listeners(site),
			InCluster: b.InCluster, Label: b.label, Log: log,
		}
		if b.cluster != nil {
			options.Cluster = b.cluster
		}
		key := fmt.Sprint("forwarder ", b.label, b.Upstreams, b.Fallbacks, options.Listeners, b.Suffix, clusterKey)
		b.forwarder, err = share(gen, key, func() (*upstream.Forwarder, error) { return upstream.Start(options), nil })
	}
	gen.add(b)
	b.started.Store(true)
	return err
}

func listeners(site *dnsserver.Config) (addrs []netip.AddrPort) {
	port, _ := strconv.ParseUint(site.Port, 10, 16)
	for _, host := range site.ListenHosts {
		if host == "" {
			host = net.IPv6unspecified.String()
		}
		if ip, err := netip.ParseAddr(host); err == nil {
			addrs = append(addrs, netip.AddrPortFrom(ip.Unmap(), uint16(port)))
		}
	}
	return addrs
}
