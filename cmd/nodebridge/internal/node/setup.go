package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"example.com/nodebridge/cmd/nodebridge/internal/node/host"
	"example.com/nodebridge/cmd/nodebridge/internal/usage"
)

const (
	// agentPatience is for an agent to wire a host, or to unwire it and end. Each takes under a second as a rule.
	agentPatience = 20 * time.Second
	agentPoll     = 50 * time.Millisecond
)

func setupCommand() *cobra.Command {
	var (
		t      target
		dryRun bool
	)
	cmd := &cobra.Command{
		Use:   "setup",
		Short: "Wire this host's resolver to the cluster",
		Long: `Finds out how this host resolves names, and starts an agent in the background that wires it
until the next reboot. It knows a plain resolv.conf, systemd-resolved, and dnsmasq run by
NetworkManager. On any other host it changes nothing, and says what to do by hand.

To wire all nodes for good, use: nodebridge install --node-agent`,
		Example: "  nodebridge node setup --dry-run\n  sudo nodebridge node setup",
		Args:    usage.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			h, settings, err := t.load()
			if err != nil {
				return err
			}
			return setup(cmd.Context(), cmd.OutOrStdout(), h, settings, dryRun)
		},
	}
	t.addClusterFlags(cmd)
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show the change, and make none")
	return cmd
}

func setup(ctx context.Context, out io.Writer, h *host.Host, s host.Settings, dryRun bool) error {
	plan, err := h.Plan(ctx, s)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "Found %s.\n", plan.Found())
	printEdit(out, plan.Edit)
	printEdit(out, plan.Uplink)
	if plan.Link && !h.Resolved.Attached(ctx, s) {
		fmt.Fprintf(out, "systemd-resolved:\n  + link %s, with server %s, search domain %s, routes for %s and svc, and no default route\n",
			host.LinkName, host.LinkAddr, s.Suffix, s.Zone)
	}
	for _, warning := range plan.Warnings {
		fmt.Fprintf(out, "Note: %s.\n", warning)
	}
	if dryRun {
		fmt.Fprintf(out, "An agent would relay the cluster's names to %s. This was a dry run: nothing was changed.\n", s.ClusterDNS)
		return nil
	}

	_, running, err := lockHolder(h.Root)
	if err != nil {
		return err
	}
	var exited <-chan error
	current, err := readStatus(h.Root)
	keep := running && err == nil && current.Settings == s
	if !keep {
		if err := stopAgent(ctx, h.Root); err != nil {
			return err
		}
		if exited, err = startAgent(h.Root, s); err != nil {
			return err
		}
	}
	if err := awaitWiring(ctx, h, s, exited); err != nil {
		return err
	}
	if keep {
		fmt.Fprintln(out, "This host is wired already, and its agent runs.")
	} else {
		fmt.Fprintf(out, "Wired to %s until the next reboot. The agent logs to %s. Next: nodebridge node check\n", s.ClusterDNS, logFile)
	}
	return nil
}

// printEdit shows the lines that go and come. We never reorder any, so that is the whole change.
func printEdit(out io.Writer, e host.Edit) {
	if !e.Pending() {
		return
	}
	fmt.Fprintf(out, "%s:\n", e.Path)
	lines := func(text string) []string { return strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") }
	only := func(sign, text, other string) {
		others := lines(other)
		for _, line := range lines(text) {
			if i := slices.Index(others, line); i >= 0 {
				others = slices.Delete(others, i, i+1)
			} else {
				quoted := fmt.Sprintf("%q", line)
				fmt.Fprintf(out, "  %s %s\n", sign, quoted[1:len(quoted)-1])
			}
		}
	}
	only("-", e.Before, e.After)
	only("+", e.After, e.Before)
}

// startAgent starts an agent that outlives us and our terminal.
func startAgent(root host.Root, s host.Settings) (exited <-chan error, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if err := removeStatus(root); err != nil {
		return nil, err
	}
	log, err := os.OpenFile(root.Join(logFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(self, "node", "agent", "--cluster-dns="+s.ClusterDNS.String(), "--zone="+s.Zone, "--suffix="+s.Suffix)
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start the agent: %w", err)
	}
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	return done, nil
}

func awaitWiring(ctx context.Context, h *host.Host, s host.Settings, exited <-chan error) error {
	ctx, cancel := context.WithTimeout(ctx, agentPatience)
	defer cancel()
	for {
		if _, err := readStatus(h.Root); err == nil {
			// systemd-resolved writes its files a moment after it has answered.
			if plan, err := h.Plan(ctx, s); err == nil && h.Wired(ctx, plan, s) && !plan.AwaitsDaemon {
				return nil
			}
		}
		select {
		case err := <-exited:
			said, _ := h.Root.Read(logFile)
			return fmt.Errorf("the agent gave up (%w), and the host is not wired:\n%s", err, strings.TrimSpace(said))
		case <-ctx.Done():
			return errors.New("the agent runs, but has not wired the host; see its pod's log or " + logFile + ", and `nodebridge node check`")
		case <-time.After(agentPoll):
		}
	}
}
