package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"example.com/nodebridge/cmd/nodebridge/internal/node/host"
	"example.com/nodebridge/cmd/nodebridge/internal/usage"
)

var errInPod = errors.New("the nodebridge-agent DaemonSet wires this host, and would undo any change; " +
	"run `nodebridge uninstall`, or take just this node out with `kubectl label node NAME nodebridge/agent=off`")

func undoCommand() *cobra.Command {
	var (
		t      target
		dryRun bool
	)
	cmd := &cobra.Command{
		Use:   "undo",
		Short: "Unwire this host's resolver",
		Long:  "Stops the agent that setup started, and removes nodebridge's lines and link. Edits by others stay.",
		Args:  usage.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			h, err := t.open()
			if err != nil {
				return err
			}
			return undo(cmd.Context(), cmd.OutOrStdout(), h, dryRun)
		},
	}
	t.addRootFlag(cmd)
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show the change, and make none")
	return cmd
}

func undo(ctx context.Context, out io.Writer, h *host.Host, dryRun bool) error {
	edits, err := h.Removals()
	if err != nil {
		return err
	}
	linked := h.Resolved.HasLink()
	if !dryRun {
		if err := unwire(ctx, h); err != nil {
			return err
		}
	}
	for _, edit := range edits {
		printEdit(out, edit)
	}
	if linked {
		fmt.Fprintf(out, "systemd-resolved:\n  - link %s\n", host.LinkName)
	}
	switch {
	case !linked && len(edits) == 0:
		fmt.Fprintln(out, "This host is not wired: there is nothing to undo.")
	case dryRun:
		fmt.Fprintln(out, "This was a dry run: nothing was changed.")
	default:
		fmt.Fprintln(out, "Unwired.")
	}
	return nil
}

func unwire(ctx context.Context, h *host.Host) error {
	if err := stopAgent(ctx, h.Root); err != nil {
		return err
	}
	held, err := lock(h.Root)
	if err != nil {
		return err
	}
	defer held.Close()
	if err := h.Unwire(); err != nil {
		return err
	}
	_ = os.Remove(h.Root.Join(logFile)) // only setup makes one
	return removeStatus(h.Root)
}

// stopAgent ends the agent that has this host, if there is one, unless the DaemonSet runs it.
func stopAgent(ctx context.Context, root host.Root) error {
	pid, held, err := lockHolder(root)
	if err != nil || !held {
		return err
	}
	if current, _ := readStatus(root); current.InPod {
		return errInPod
	} else if pid <= 0 {
		return errLocked
	}
	if err := syscall.Kill(pid, syscall.SIGTERM); err != nil && !errors.Is(err, syscall.ESRCH) {
		return fmt.Errorf("stop the agent, process %d: %w", pid, err)
	}
	ctx, cancel := context.WithTimeout(ctx, agentPatience)
	defer cancel()
	for held && err == nil {
		select {
		case <-ctx.Done():
			return fmt.Errorf("the agent does not stop; run `kill -KILL %d`, and then this command again", pid)
		case <-time.After(agentPoll):
		}
		_, held, err = lockHolder(root)
	}
	return err
}
