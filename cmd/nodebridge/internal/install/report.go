package install

import (
	"fmt"
	"io"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/yaml"

	"example.com/nodebridge/cmd/nodebridge/internal/agent"
	"example.com/nodebridge/cmd/nodebridge/internal/cluster"
	"example.com/nodebridge/cmd/nodebridge/internal/terminal"
)

const wouldUnwire = "The nodes would be unwired, and the node agent deleted."

// printer writes for people. Much of what it shows comes from the cluster.
type printer struct{ out, err io.Writer }

func (p printer) printf(format string, args ...any) {
	fmt.Fprintln(p.out, terminal.Safe(fmt.Sprintf(format, args...)))
}

func (p printer) warnf(format string, args ...any) {
	fmt.Fprintln(p.err, "Warning:", terminal.Safe(fmt.Sprintf(format, args...)))
}

func (p printer) block(text string) { p.printf("%s", indented(text)) }

// diff shows how a text changes, if it does.
func (p printer) diff(title, before, after string) error {
	split := func(text string) []string { return difflib.SplitLines(strings.TrimRight(text, "\r\n")) }
	text, err := difflib.GetUnifiedDiffString(difflib.UnifiedDiff{A: split(before), B: split(after), Context: 2})
	if text != "" {
		p.printf("%s:", title)
		p.block(text)
	}
	return err
}

func indented(text string) string {
	return "    " + strings.ReplaceAll(strings.TrimRight(text, "\r\n"), "\n", "\n    ")
}

func numbered(text string) string {
	var b strings.Builder
	for i, line := range strings.Split(strings.TrimRight(text, "\r\n"), "\n") {
		fmt.Fprintf(&b, "%5d  %s\n", i+1, line)
	}
	return strings.TrimSuffix(b.String(), "\n")
}

func (s *session) showPlan(p *plan, nodes agentPlan) error {
	s.out.printf("CoreDNS is %s, with the image %s.", p.dns, p.live.Image)
	if !p.changes() {
		s.out.printf("It has this image and these options already.")
	}
	if err := s.out.diff(fmt.Sprintf("The Corefile, in ConfigMap %s/%s", s.namespace, configName), p.before, p.after); err != nil {
		return err
	}
	for _, warning := range p.warnings {
		s.out.warnf("%s", warning)
	}
	if !s.dryRun {
		return nil
	}
	if err := s.showTemplate(p.dns, p.want); err != nil {
		return err
	}
	if s.record == nil {
		s.out.printf("ClusterRole and ClusterRoleBinding %s: service account %s may list and watch Nodes.", s.roleName(), p.account())
		s.out.printf("ConfigMap %s/%s: the record that uninstall restores from.", s.namespace, recordName)
	}
	switch {
	case nodes.remove:
		s.out.printf(wouldUnwire)
	case nodes.update:
		s.out.printf("The node agent would stay, with the image %s.", nodes.deploy.Image)
	case nodes.deploy != nil:
		text, err := yaml.Marshal(agent.DaemonSet(*nodes.deploy))
		if err != nil {
			return err
		}
		s.out.printf("The node agent:")
		manifest, _, _ := strings.Cut(string(text), "\nstatus:")
		s.out.block(manifest)
	}
	s.out.printf("This was a dry run: nothing was changed.")
	return nil
}

func (s *session) showTemplate(dns *cluster.CoreDNS, want podState) error {
	if equality.Semantic.DeepEqual(stateOf(dns), want) {
		return nil
	}
	before, err := yaml.Marshal(dns.Deployment.Spec.Template)
	if err != nil {
		return err
	}
	after, err := yaml.Marshal(want.template(dns))
	if err != nil {
		return err
	}
	return s.out.diff("The pod template of "+dns.String(), string(before), string(after))
}

func (s *session) showUninstall(dns *cluster.CoreDNS, stock podState, wired bool) error {
	if wired {
		s.out.printf(wouldUnwire)
	}
	if s.record != nil {
		if dns != nil {
			if err := s.showTemplate(dns, stock); err != nil {
				return err
			}
		}
		s.out.printf("ConfigMaps %s and %s, and ClusterRole and ClusterRoleBinding %s, would be deleted.", configName, recordName, s.roleName())
	}
	s.out.printf("This was a dry run: nothing was changed.")
	return nil
}

func (s *session) showNextSteps(p *plan, wired bool) {
	s.out.printf("\nnodebridge is installed. From now on, edit the Corefile with")
	s.out.printf("    kubectl -n %s edit configmap %s", s.namespace, configName)
	if p.stock != "" {
		s.out.printf("The one in ConfigMap %s is unchanged, and is not read until `nodebridge uninstall`.", p.stock)
	}
	switch {
	case wired:
		s.out.printf("\nTry it on a node:\n    getent hosts kubernetes.default")
	case p.clusterDNS.IsValid():
		s.out.printf("\nTry it on a node:\n    dig @%s +short kubernetes.default", p.clusterDNS)
		s.out.printf("For mounts and image pulls to use such names, run this command again with --node-agent.")
	}
}
