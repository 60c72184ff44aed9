// Package node is the `nodebridge node` command, which wires one host's resolver to the cluster.
package node

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"strings"

	"github.com/miekg/dns"
	"github.com/spf13/cobra"

	"example.com/nodebridge/cmd/nodebridge/internal/node/check"
	"example.com/nodebridge/cmd/nodebridge/internal/node/host"
	"example.com/nodebridge/cmd/nodebridge/internal/usage"
)

const dnsPort = 53

// Command gives `node` and its subcommands. None of them needs a kubeconfig.
func Command() *cobra.Command {
	cmd := &cobra.Command{
		Use:        "node",
		Short:      "Wire this host's resolver to the cluster, test it, or unwire it",
		SuggestFor: []string{"setup", "check", "undo", "agent"},
		Args:       usage.NoArgs,
		RunE:       func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(setupCommand(), checkCommand(), undoCommand(), agentCommand())
	return cmd
}

// target holds the flags that say which host, and which cluster.
type target struct {
	root, clusterDNS, zone, suffix string
}

func (t *target) addClusterFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&t.clusterDNS, "cluster-dns", "", "the cluster DNS Service's `address` (default: the running agent's, or else the kubelet's)")
	cmd.Flags().StringVar(&t.zone, "zone", "", "the cluster's `domain` (default: as above, or else cluster.local)")
	cmd.Flags().StringVar(&t.suffix, "suffix", "", "the search `domain` for short names (default: the running agent's, or else nodebridge.ZONE)")
}

func (t *target) addRootFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&t.root, "root", "", "the `directory` under which a container has the host's /etc and /run")
}

func (t *target) open() (*host.Host, error) {
	if runtime.GOOS != "linux" {
		return nil, errors.New("run this on a Linux node of the cluster")
	}
	return host.Open(host.Root(t.root)), nil
}

// load fills in what the flags leave out. It never guesses an address.
func (t *target) load() (*host.Host, host.Settings, error) {
	h, err := t.open()
	if err != nil {
		return nil, host.Settings{}, err
	}
	address, zone, suffix := "", "", ""
	if last, err := readStatus(h.Root); err == nil {
		address, zone = last.ClusterDNS.String(), last.Zone
		if t.zone == "" {
			suffix = last.Suffix
		}
	} else {
		address, zone = h.KubeletDNS()
	}
	if address = cmp.Or(t.clusterDNS, address); address == "" {
		return nil, host.Settings{}, errors.New("found no kubelet here to learn the cluster DNS address from; " +
			"give --cluster-dns the address that `kubectl -n kube-system get service kube-dns` shows")
	}
	settings, err := host.ParseSettings(address, cmp.Or(t.zone, zone), cmp.Or(t.suffix, suffix))
	return h, settings, err
}

var hostName = regexp.MustCompile(`^[a-z0-9][a-z0-9_.-]*$`)

func checkCommand() *cobra.Command {
	var t target
	cmd := &cobra.Command{
		Use:   "check [NAME...]",
		Short: "Test that this host resolves cluster names, and say what to fix",
		Long: `Asks cluster DNS directly and through the host's own resolver, for the kubernetes Service
and for each NAME. It changes nothing, and needs neither root nor a kubeconfig.`,
		Example: "  nodebridge node check glusterfs-server",
		RunE: func(cmd *cobra.Command, args []string) error {
			names := make([]string, len(args))
			for i, arg := range args {
				names[i] = strings.ToLower(strings.TrimSuffix(strings.TrimSpace(arg), "."))
				if _, ok := dns.IsDomainName(names[i]); !ok || !hostName.MatchString(names[i]) {
					return fmt.Errorf("%q is not a host name; give one such as redis.team-a, with no port or path", arg)
				}
			}
			h, settings, err := t.load()
			if err != nil {
				return err
			}
			checker := check.Checker{Host: h, Settings: settings, Port: dnsPort, Lookup: check.HostLookup, Out: cmd.OutOrStdout()}
			if !checker.Run(cmd.Context(), names) {
				return errors.New("the check failed")
			}
			return nil
		},
	}
	t.addClusterFlags(cmd)
	return cmd
}
