// Command nodebridge is the operator's tool: it installs the plugin in a cluster, wires nodes to it, and explains names.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // the kubeconfigs that kubectl takes

	"example.com/nodebridge/cmd/nodebridge/internal/explain"
	"example.com/nodebridge/cmd/nodebridge/internal/install"
	"example.com/nodebridge/cmd/nodebridge/internal/node"
	"example.com/nodebridge/cmd/nodebridge/internal/terminal"
	"example.com/nodebridge/cmd/nodebridge/internal/usage"
	"example.com/nodebridge/internal/version"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := root().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "Error:", terminal.Safe(err.Error()))
		os.Exit(1)
	}
}

func root() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "nodebridge",
		Short:             "Let Kubernetes nodes resolve short cluster names",
		Version:           version.Version,
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: usage.MissingValue,
	}
	cmd.SetFlagErrorFunc(usage.FlagError)
	kube := genericclioptions.NewConfigFlags(true)
	kube.AddFlags(cmd.PersistentFlags())

	cmd.AddCommand(install.Command(kube), install.UninstallCommand(kube), explain.Command(kube), withoutGlobalHelp(node.Command(), cmd), &cobra.Command{
		Use:   "version",
		Short: "Print the release",
		Args:  usage.NoArgs,
		Run: func(c *cobra.Command, _ []string) {
			fmt.Fprintln(c.OutOrStdout(), "nodebridge version", version.Version)
		},
	})
	return cmd
}

// withoutGlobalHelp keeps kubectl's flags out of the help of a command that never talks to the API.
func withoutGlobalHelp(cmd, root *cobra.Command) *cobra.Command {
	cmd.SetHelpFunc(func(c *cobra.Command, args []string) {
		root.PersistentFlags().VisitAll(func(f *pflag.Flag) { f.Hidden = true })
		root.HelpFunc()(c, args)
	})
	return cmd
}
