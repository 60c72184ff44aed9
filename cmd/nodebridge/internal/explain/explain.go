package explain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/miekg/dns"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"example.com/nodebridge/cmd/nodebridge/internal/cluster"
	"example.com/nodebridge/cmd/nodebridge/internal/corefile"
	"example.com/nodebridge/cmd/nodebridge/internal/terminal"
	"example.com/nodebridge/plugin/nodebridge/config"
	"example.com/nodebridge/plugin/nodebridge/index"
	"example.com/nodebridge/plugin/nodebridge/names"
)

const nxdomain = "NXDOMAIN: "

var get metav1.GetOptions

// inquiry is the work on one name.
type inquiry struct {
	*Report
	client kubernetes.Interface
	config *config.Config
	stock  bool // the cluster's CoreDNS has no nodebridge
	index  *index.Index
	name   names.Name
	labels []string // of the short name
}

// Explain gives the Report on a name. CoreDNS runs in dnsNamespace, or in kube-system if that is empty.
func Explain(ctx context.Context, client kubernetes.Interface, dnsNamespace, name string) (*Report, error) {
	if !hostName.MatchString(name) || len(name) > 254 {
		return nil, fmt.Errorf("%q is no DNS name; give just the host, such as redis or db-0.db.storage, with no port or path", name)
	}
	q := &inquiry{Report: &Report{Name: name, Problems: []Problem{}, Notes: []string{}}, client: client}
	if err := q.loadConfig(ctx, dnsNamespace); err != nil {
		return nil, err
	}
	q.name = q.config.Parse(dns.Fqdn(name))
	q.labels = strings.Split(q.name.Short, ".")
	if q.name.Ask != names.AskRecords {
		return nil, fmt.Errorf("%s is a diagnostic name; ask for its TXT record with dig on a node, or explain the name without its first label", name)
	}
	q.index = index.New(client.CoreV1(), q.config.Kubernetes.Filter)
	if err := q.index.Load(ctx); err != nil {
		return nil, err
	}
	if q.index.NodesForbidden() {
		q.notef("you may not list Nodes, so their names were not checked")
	}
	if err := q.judge(ctx); err != nil {
		return nil, err
	}
	if q.name.Suffixed {
		q.Pods = Verdict{Detail: nxdomain + "names under the suffix are for nodes"}
	}
	if q.Nodes.Resolves && (!q.name.Full() || !q.Pods.Resolves) {
		q.checkServed()
	}
	return q.Report, nil
}

// checkServed is for a name that only nodebridge answers, and only to callers that it counts as nodes.
func (q *inquiry) checkServed() {
	switch out, all := q.index.Callers.LeftOut(q.config.Nodes); {
	case q.stock:
		q.Nodes = Verdict{Detail: nxdomain + "with nodebridge it would be " + q.Nodes.Detail}
		q.problem("not-installed", "the cluster runs CoreDNS without nodebridge", "nodebridge install --image REF --node-agent")
	case len(out) > 0:
		if all {
			q.Nodes = Verdict{Detail: nxdomain + "if they counted as nodes it would be " + q.Nodes.Detail}
		}
		q.problem("nodes-left-out", fmt.Sprintf("`nodes %s` leaves out %s", terminal.List(q.config.Nodes), terminal.List(out)),
			"compare it with `kubectl get nodes -o wide`, and change it in the Corefile or with `nodebridge install --nodes CIDR`")
	}
}

var (
	hostName       = regexp.MustCompile(`^([\w-]{1,63}\.)*[\w-]{1,63}\.?$`)
	kubernetesLine = regexp.MustCompile(`(?m)^[ \t]*kubernetes\b`)
)

// loadConfig takes the installed options, or what a bare nodebridge would mean in this cluster.
func (q *inquiry) loadConfig(ctx context.Context, namespace string) error {
	text, err := cluster.LiveCorefile(ctx, q.client, cmp.Or(namespace, metav1.NamespaceSystem))
	if namespace != "" && errors.Is(err, cluster.ErrNoCoreDNS) {
		return fmt.Errorf("%w; --namespace says where CoreDNS runs, and a name's own namespace goes after it, as in redis.%s", err, namespace)
	}
	if q.stock = err == nil && !corefile.HasNodebridge(text); q.stock {
		text = kubernetesLine.ReplaceAllString(text, "nodebridge\n$0")
	}
	var configs []*config.Config
	if err == nil {
		configs, err = corefile.Load(text)
	}
	for _, c := range configs {
		if c.Kubernetes != nil {
			q.config = c
			return nil
		}
	}
	q.notef("the default options were assumed: %v", cmp.Or(err, errors.New("the Corefile shows no block with both nodebridge and kubernetes")))
	configs, err = config.Load("defaults", ". {\nnodebridge\nkubernetes "+config.DefaultZone+"\n}")
	if err == nil {
		q.config = configs[0]
	}
	return err
}

func (q *inquiry) judge(ctx context.Context) error {
	var m names.Meaning
	var text string
	var alternatives []string
	q.index.Read(func(t *names.Table) {
		m, text = q.config.Resolve(t, &q.name), q.config.Describe(t, &q.name)
		alternatives, _ = q.config.Alternatives(t, &q.name)
	})
	q.Nodes.Detail, q.Pods.Detail = nxdomain+text, nxdomain+"it is no name for pods either"

	switch m.Outcome {
	case names.Host:
		q.outside = true
		q.Nodes.Detail, q.Pods.Detail = "left to the upstreams: "+text, "a Service of that name in their own namespace, or else left to the upstreams"
		return nil
	case names.Miss:
		return q.miss(ctx)
	case names.Clash:
		if q.Pods.Detail = "their own namespace's Service, if it has one of that name"; !q.name.Bare() {
			q.Pods.Detail = "their own namespace's reading, if it has one"
		}
		fix := "add `prefer " + m.Namespace() + "`, or the namespace that should win, to nodebridge in the Corefile"
		if len(alternatives) > 0 {
			fix = "use " + strings.Join(alternatives, " or ") + "; or " + fix
		}
		q.problem("clash", "several namespaces have this name, and nodebridge never guesses", fix)
		return nil
	}
	if q.config.Contested(&q.name, nil) {
		q.notef(".%s is a top-level domain, so nodes get this answer only while the upstreams deny the name; a .svc form or `claim %[1]s` avoids that", q.name.LastLabel())
	}
	if len(alternatives) > 1 {
		q.notef("other namespaces have the name too, and `prefer` chose %s", m.Namespace())
	}
	if m.Service != nil {
		return q.service(ctx, m.Service)
	}
	return q.member(ctx, m)
}

// fullName gives a name in the cluster zone as people write it.
func (q *inquiry) fullName(labels ...string) string {
	return strings.Join(labels, ".") + ".svc." + strings.TrimSuffix(q.config.Zone(), ".")
}
