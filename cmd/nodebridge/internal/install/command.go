package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/ptr"

	"example.com/nodebridge/cmd/nodebridge/internal/corefile"
	"example.com/nodebridge/cmd/nodebridge/internal/usage"
	"example.com/nodebridge/plugin/nodebridge/upstream"
)

const (
	// defaultTimeout lets a Raspberry Pi pull the image on each of two nodes.
	defaultTimeout = 5 * time.Minute
	requestTimeout = 30 * time.Second
	pollInterval   = 500 * time.Millisecond
)

// Command returns `nodebridge install`.
func Command(kube *genericclioptions.ConfigFlags) *cobra.Command {
	var (
		s                               session
		r                               request
		image                           string
		fallbacks, nodes                []string
		members, allowNone, deployAgent bool
	)
	cmd := &cobra.Command{
		Use:   "install --image REF",
		Short: "Replace the cluster's CoreDNS with one that has nodebridge",
		Long: `Replace the cluster's CoreDNS with one that has nodebridge.

The present Corefile is copied to a ConfigMap of its own, with "forward ." turned into
nodebridge's upstream. It is tried in a pod that gets no queries, and then rolled out.
If either fails, everything is put back.

Run it again to change the image or an option. Your edits to the Corefile stay, and so
does every option that you leave out; clear one as in --fallback= or --node-agent=false.`,
		Example: `  nodebridge install --image registry.example.com/nodebridge:v1 --dry-run
  nodebridge install --image registry.example.com/nodebridge:v1 --fallback 192.0.2.53 --node-agent`,
		Args: usage.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r.fallbacks, r.nodes = ifGiven(cmd, "fallback", tidy(fallbacks)), ifGiven(cmd, "nodes", tidy(nodes))
			r.membersForPods, r.nodeAgent = ifGiven(cmd, "members-for-pods", members), ifGiven(cmd, "node-agent", deployAgent)
			r.image, r.allowNoUpstream = ifGiven(cmd, "image", image), ifGiven(cmd, "allow-no-upstream", allowNone)
			if err := r.validate(); err != nil {
				return err
			}
			return s.run(cmd, kube, func(ctx context.Context) error { return s.install(ctx, r) })
		},
	}
	f := cmd.Flags()
	f.StringVar(&image, "image", "", "the image from make image or make push; every node must have it or be able to pull it")
	f.StringSliceVar(&fallbacks, "fallback", nil, "a resolver's `address`, for when no upstream can serve; may be repeated")
	f.StringSliceVar(&nodes, "nodes", nil, "count only this `CIDR`, and the Nodes that have an address in it, as nodes; may be repeated (default: every Node)")
	f.BoolVar(&members, "members-for-pods", false, "give pods, too, the full names of StatefulSet members")
	f.BoolVar(&deployAgent, "node-agent", false, "run a DaemonSet that wires every node's resolver to the cluster")
	f.BoolVar(&allowNone, "allow-no-upstream", false, "go on although no upstream is usable, as in an air-gapped cluster")
	f.BoolVar(&r.keepForward, "keep-forward", false, `on the first install, leave "forward ." as it is, and add only the names`)
	s.addFlags(cmd)
	return cmd
}

// UninstallCommand returns `nodebridge uninstall`.
func UninstallCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	var s session
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Put back the CoreDNS that was there, and unwire the nodes",
		Args:  usage.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return s.run(cmd, kube, s.uninstall) },
	}
	s.addFlags(cmd)
	return cmd
}

func (s *session) addFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.BoolVar(&s.dryRun, "dry-run", false, "print the change, and make none")
	f.StringVar(&s.deployment, "deployment", "", "the `name` of CoreDNS's Deployment (default: the one in kube-system, or in --namespace)")
	f.DurationVar(&s.timeout, "timeout", defaultTimeout, "how long to wait for each rollout")
}

func (s *session) run(cmd *cobra.Command, kube *genericclioptions.ConfigFlags, do func(context.Context) error) error {
	if s.timeout <= 0 {
		return fmt.Errorf("--timeout %v leaves no time; write one such as 5m", s.timeout)
	}
	// The loader is asked itself because ToRESTConfig, with no kubeconfig, turns to localhost:8080.
	if raw, err := kube.ToRawKubeConfigLoader().RawConfig(); err == nil && len(raw.Clusters) == 0 && *kube.APIServer == "" && !inCluster() {
		return fmt.Errorf("found no kubeconfig; set %s, or pass --kubeconfig", clientcmd.RecommendedConfigPathEnvVar)
	}
	config, err := kube.ToRESTConfig()
	if err != nil {
		return err
	}
	config.Timeout = cmp.Or(config.Timeout, requestTimeout)
	config.QPS, config.Burst = 50, 100 // the default would spread the check of rights over seconds
	if s.client, err = kubernetes.NewForConfig(config); err != nil {
		return err
	}
	// A context's own namespace is where the user's workloads are, and not CoreDNS.
	s.namespace = cmp.Or(*kube.Namespace, metav1.NamespaceSystem)
	s.out, s.poll = printer{cmd.OutOrStdout(), cmd.ErrOrStderr()}, pollInterval

	if err = do(cmd.Context()); err != nil && cmd.Context().Err() != nil {
		return errors.New("interrupted; run `nodebridge install` to finish the install, or `nodebridge uninstall` to go back")
	}
	return err
}

func inCluster() bool {
	_, err := rest.InClusterConfig()
	return err == nil
}

func ifGiven[T any](cmd *cobra.Command, flag string, value T) *T {
	if !cmd.Flags().Changed(flag) {
		return nil
	}
	return &value
}

// tidy drops spaces around values, empty values and repeats.
func tidy(values []string) (list []string) {
	for _, v := range values {
		if v = strings.TrimSpace(v); v != "" && !slices.Contains(list, v) {
			list = append(list, v)
		}
	}
	return list
}

func (r request) validate() error {
	if r.image != nil {
		if _, err := name.ParseReference(*r.image); err != nil {
			return fmt.Errorf("--image %q is no image name; write one such as registry.example.com/nodebridge:v1", *r.image)
		}
	}
	for _, v := range ptr.Deref(r.fallbacks, nil) {
		if _, err := upstream.ParseSource(v); err != nil {
			return fmt.Errorf("--fallback %q: %w", v, err)
		} else if !corefile.IsPlain(v) {
			return fmt.Errorf("--fallback %q: write one address or path, with no spaces, quotes, braces or #", v)
		}
	}
	for _, v := range ptr.Deref(r.nodes, nil) {
		_, notPrefix := netip.ParsePrefix(v)
		if _, notAddr := netip.ParseAddr(v); notPrefix != nil && notAddr != nil || !corefile.IsPlain(v) {
			return fmt.Errorf("--nodes %q: write a CIDR such as 192.168.0.0/24, or one address", v)
		}
	}
	return nil
}
