// Command coredns is all of stock CoreDNS, with the nodebridge plugin.
package main

import (
	"log"
	"sync"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	_ "github.com/coredns/coredns/core/plugin"
	"github.com/coredns/coredns/coremain"

	"example.com/nodebridge/internal/version"
	"example.com/nodebridge/plugin/nodebridge"
)

func main() {
	if err := dnsserver.SetDirectives(nodebridge.InsertDirective(dnsserver.Directives)); err != nil {
		log.Fatal(err)
	}
	caddy.AppVersion += "+nodebridge-" + version.Version
	once := sync.OnceFunc(startWithLargeStacks)
	caddy.RegisterEventHook("nodebridge-stacks", func(event caddy.EventName, _ any) error {
		if event == caddy.InstanceStartupEvent {
			once()
		}
		return nil
	})
	paceCollector()
	coremain.Run()
}
