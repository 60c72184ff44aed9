// Command demo shows nodebridge against a real API server, on loopback.
package main

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"golang.org/x/term"

	"example.com/nodebridge/test/controlplane"
	"example.com/nodebridge/test/harness"
	"example.com/nodebridge/test/proc"
	"example.com/nodebridge/test/scenario"
)

const (
	nodeAddr = "127.0.0.1"
	podAddr  = "127.0.0.2"

	corefile = `.:{port} {
    bind 127.0.0.1
    ready {ready}
    nodebridge {
        nodes %s
        upstream %q
        fallback %s
    }
    kubernetes cluster.local {
        kubeconfig %q
    }
    cache 30
    loop
}
`
)

var questions = []struct{ name, situation string }{
	{"glusterfs-server", "a Service by its bare name"},
	{"glusterfs-server-0", "a StatefulSet pod by its bare name"},
	{"gluster.storage", "a headless Service"},
	{"redis", "in two namespaces: never a guess"},
	{"redis.team-a", "one of the two"},
	{"redis.team-a.svc.cluster.local", "a full name, as ever"},
	{"rethink-0.rethink-headless", "under a Service that selects it"},
	{"orphan-0.missing.default.svc.cluster.local", "its serviceName names no Service"},
	{"quorum-0", "running, and not Ready"},
	{"_node.db-0 TXT", "the node that runs a pod"},
	{"www.example.test", "outside, with a loopback resolv.conf"},
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	err := run(ctx)
	interrupted := ctx.Err() != nil
	stop()
	if err != nil && !interrupted {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	fmt.Println("Starting etcd, kube-apiserver and CoreDNS with nodebridge, all on loopback...")
	cp, err := controlplane.Start(ctx)
	if err != nil {
		return err
	}
	defer cp.Stop()
	if err := scenario.Load(ctx, cp.Client); err != nil {
		return err
	}

	site := &harness.Resolver{Addr: netip.AddrPortFrom(netip.MustParseAddr(nodeAddr), proc.FreePort())}
	site.Set(harness.Answers("192.0.2.80", "example.test"))
	if err := site.Listen(); err != nil {
		return err
	}
	defer site.Close()

	dir := filepath.Dir(cp.Kubeconfig(controlplane.Admin)) // deleted with the control plane
	resolvConf := filepath.Join(dir, "resolv.conf")
	if err := os.WriteFile(resolvConf, []byte("nameserver 127.0.0.53\n"), 0o600); err != nil {
		return err
	}
	server := harness.NewCoreDNS(dir)
	if err := server.Start(ctx, fmt.Sprintf(corefile, nodeAddr, resolvConf, site.Addr, cp.Kubeconfig(controlplane.Nodebridge)), harness.Ours); err != nil {
		return err
	}
	defer server.Kill()
	if err := server.Await(ctx, time.Minute, server.Ready); err != nil {
		return err
	}

	if err := show(server.Addr); err != nil {
		return err
	}
	dig := fmt.Sprintf("dig @%s -p %d", nodeAddr, server.Addr.Port())
	fmt.Printf("\nAsk as a node:  %s glusterfs-server\nAsk as a pod:   %[1]s -b %s glusterfs-server\n", dig, podAddr)
	if !term.IsTerminal(int(os.Stdin.Fd())) || !term.IsTerminal(int(os.Stdout.Fd())) {
		fmt.Println("There is no terminal, so the demo ends here.")
		return nil
	}
	fmt.Printf("The cluster:    export KUBECONFIG=%s\nServing until Ctrl-C.\n", cp.Kubeconfig(controlplane.Admin))
	<-ctx.Done()
	return nil
}

func show(server netip.AddrPort) error {
	node, pod := harness.Client{From: nodeAddr, Server: server}, harness.Client{From: podAddr, Server: server}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nQUESTION\tA NODE GETS\tA POD GETS\tSITUATION")
	for _, q := range questions {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", q.name, node.Ask(q.name), pod.Ask(q.name), q.situation)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	fmt.Println("\n_why.redis TXT\n  " + node.Ask("_why.redis TXT"))
	fmt.Println("\nStock CoreDNS exits when it inherits \"nameserver 127.0.0.53\". Here, _upstreams.nodebridge.cluster.local TXT")
	fmt.Println("  " + strings.ReplaceAll(node.Ask("_upstreams.nodebridge.cluster.local TXT"), ", address=", "\n  address="))
	return nil
}
