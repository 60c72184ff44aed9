// Command stock is CoreDNS without nodebridge: the peer of the differential tests and benchmarks.
package main

import (
	_ "github.com/coredns/coredns/core/plugin"
	"github.com/coredns/coredns/coremain"
)

func main() { coremain.Run() }
