// Package explain says from the API what a name means, or why it fails, by the plugin's own rules.
package explain

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/kubernetes"
)

// timeout leaves time to list the largest cluster.
const timeout = 2 * time.Minute

// Command gives `nodebridge explain`.
func Command(kube *genericclioptions.ConfigFlags) *cobra.Command {
	var output string
	cmd := &cobra.Command{
		Use:   "explain NAME",
		Short: "Say what a name means for nodes and pods, or why it fails",
		Long: "Say what a name means for nodes and for pods, or why it fails, and the fix. For a StatefulSet's pod, also say\n" +
			"where it runs and whether its volumes tie it to a node. It reads the API, and sends no DNS query.\n" +
			"The exit status is 1 if the cluster gives nodes no answer for the name.",
		Example: "  nodebridge explain redis\n  nodebridge explain db-0.db.storage -o json",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("explain takes one name, as in `nodebridge explain redis`, but got %d", len(args))
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			write, known := map[string]func(*Report, io.Writer) error{"text": (*Report).writeText, "json": (*Report).writeJSON}[output]
			if !known {
				return fmt.Errorf("unknown output format %q; use -o text or -o json", output)
			}
			config, err := kube.ToRESTConfig()
			if err != nil {
				return err
			}
			config.QPS, config.Burst = 100, 200 // a large cluster is a few hundred pages
			client, err := kubernetes.NewForConfig(config)
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			report, err := Explain(ctx, client, *kube.Namespace, args[0])
			if err != nil {
				return err
			}
			if err := write(report, cmd.OutOrStdout()); err != nil || report.Nodes.Resolves {
				return err
			}
			if report.outside {
				return fmt.Errorf("%s is no cluster name; on a node, `nodebridge node check %[1]s` tells whether it resolves as an outside one", report.Name)
			}
			return fmt.Errorf("%s does not resolve on nodes", report.Name)
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "text", "output format: text or json")
	return cmd
}
