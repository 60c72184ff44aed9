package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	"example.com/nodebridge/cmd/nodebridge/internal/cluster"
	"example.com/nodebridge/cmd/nodebridge/internal/corefile"
	"example.com/nodebridge/plugin/nodebridge/config"
)

// plan is what an install will do. Making one changes nothing.
type plan struct {
	dns    *cluster.CoreDNS
	record *record
	// live and want are the pods' state before and after.
	live, want podState
	// stock is the ConfigMap that CoreDNS came with, and config is ours, or nil.
	stock  string
	config *corev1.ConfigMap
	// before and after are the Corefile.
	before, after string
	configs       []*config.Config
	clusterDNS    netip.Addr
	warnings      []string
}

func (p *plan) changes() bool {
	return p.config == nil || p.config.Data[corefileKey] != p.after || !equality.Semantic.DeepEqual(p.live, p.want)
}

func (p *plan) account() string {
	return cmp.Or(p.dns.Deployment.Spec.Template.Spec.ServiceAccountName, "default")
}

// names returns the configuration of the block that serves the cluster's names, or nil if only the pod can tell.
func (p *plan) names() *config.Config {
	for _, c := range p.configs {
		if c.Kubernetes != nil {
			return c
		}
	}
	return nil
}

func (p *plan) warnf(format string, args ...any) {
	p.warnings = append(p.warnings, fmt.Sprintf(format, args...))
}

func (s *session) plan(ctx context.Context, r request) (*plan, error) {
	dns, err := s.find(ctx)
	if errors.Is(err, cluster.ErrNoCoreDNS) {
		return nil, fmt.Errorf("%w. nodebridge replaces a CoreDNS that runs as a Deployment; if yours is elsewhere, pass --namespace and --deployment", err)
	} else if err != nil {
		return nil, err
	}
	if spec := dns.Deployment.Spec; spec.Paused {
		return nil, fmt.Errorf("%s is paused; run `kubectl -n %s rollout resume deployment/%s` first", dns, s.namespace, dns.Deployment.Name)
	} else if spec.Replicas != nil && *spec.Replicas == 0 {
		return nil, fmt.Errorf("%s has no replicas; scale it up first", dns)
	}
	p := &plan{dns: dns, live: stateOf(dns)}
	if p.config, err = s.getConfigMap(ctx, configName); err != nil {
		return nil, err
	}
	if err := s.planRecord(p); err != nil {
		return nil, err
	}
	image := ptr.Deref(r.image, s.installedImage(p.live))
	if image == "" {
		return nil, errors.New("--image is required; build one with `make image IMAGE=REF` or `make push IMAGE=REF`")
	}
	if !p.live.switched() {
		pods, _, err := s.podsOf(ctx, dns, p.live)
		if err != nil {
			return nil, fmt.Errorf("list the pods of %s: %w", dns, err)
		}
		p.record.StockWasDown = dns.Deployment.Status.AvailableReplicas == 0 || slices.ContainsFunc(pods, crashedLately)
	}
	fresh, err := s.planSource(ctx, p)
	if err != nil {
		return nil, err
	}
	if err := s.planCorefile(p, r, fresh); err != nil {
		return nil, err
	}
	if err := s.checkNodes(ctx, p, r); err != nil {
		return nil, err
	}
	p.want.Image, p.want.Revision = image, digest(p.after)
	p.record.Image, p.record.Digest = image, digest(p.after)
	p.warnOfOwners()
	if p.changes() && !corefile.HasLameduck(p.before) {
		p.warnf("the Corefile has no \"health { lameduck 5s }\", so in any rollout lookups can fail for a moment as each old pod stops.")
	}
	return p, nil
}

// installedImage is the image to keep: the one that runs, unless an install was interrupted or stock has been put back.
func (s *session) installedImage(live podState) string {
	switch {
	case s.record == nil:
		return ""
	case s.record.Undo == nil && live.switched():
		return live.Image
	}
	return s.record.Image
}

// planRecord starts the new record from the old one, and notes the way back.
func (s *session) planRecord(p *plan) error {
	if s.record == nil {
		if p.config != nil || p.live.switched() {
			return fmt.Errorf("ConfigMap %s/%s is there, but the record of `nodebridge install` is not; if manifests made it, update it through them, and otherwise see \"Going back by hand\" in docs/install.md", s.namespace, configName)
		}
		p.record = &record{Version: recordVersion, Deployment: p.dns.Deployment.Name, Undo: &undo{First: true, Pods: p.live}}
	} else {
		p.record = new(*s.record)
	}
	r := p.record
	if !p.live.switched() {
		r.Stock = r.stockState(p.live)
	}
	if r.Undo == nil {
		r.Undo = &undo{Pods: p.live, Flags: r.Flags}
	} else if r.Undo = new(*r.Undo); !p.live.switched() {
		r.Undo.Pods = p.live
	}
	if p.config != nil {
		text := p.config.Data[corefileKey]
		if edited := digest(text) != r.Digest && text != r.Undo.Corefile; edited || s.record.Undo == nil {
			r.Edited, r.Undo.Corefile = r.Edited || edited, text
		}
	}
	return nil
}

// planSource picks the Corefile to start from: ours if there is one, as it may hold the operator's edits.
func (s *session) planSource(ctx context.Context, p *plan) (fresh bool, err error) {
	r := p.record
	if p.config != nil {
		p.before = p.config.Data[corefileKey]
	}
	fresh = p.before == "" || r.Undo.First && !p.live.switched() && !r.Edited
	p.want.Volume = p.live.Volume

	source, err := p.dns.Source(ctx, s.client, r.Stock.Volume)
	if err != nil && !fresh && p.live.switched() {
		p.warnf("uninstall will not work until this is mended: %v.", err)
		return false, nil
	} else if err != nil {
		return false, err
	}
	p.stock = source.ConfigMap.Name
	if !p.live.switched() {
		p.want.Volume = switchVolume(r.Stock.Volume, source, p.dns.Path)
	}
	switch {
	case fresh && corefile.HasNodebridge(source.Text):
		return false, fmt.Errorf("the Corefile in ConfigMap %s/%s has nodebridge already, and `nodebridge install` did not put it there; update it the way it was installed", s.namespace, p.stock)
	case fresh:
		p.before, r.StockDigest = source.Text, digest(source.Text)
	case digest(source.Text) != r.StockDigest:
		r.StockDigest = digest(source.Text)
		p.warnf("the Corefile in ConfigMap %s/%s has changed, but CoreDNS reads the one in %s; copy over what you need.", s.namespace, p.stock, configName)
	}
	return fresh, nil
}

func (s *session) planCorefile(p *plan, r request, fresh bool) (err error) {
	from := configName
	if fresh {
		from = p.stock
	}
	if p.after, err = corefile.Convert(p.before, r.keepForward); err == nil {
		p.after, err = applyFlags(p.after, r, p.record, fresh)
	}
	if err != nil {
		return fmt.Errorf("the Corefile in ConfigMap %s/%s: %w", s.namespace, from, err)
	}
	if p.configs, err = corefile.Load(p.after); err != nil {
		return fmt.Errorf("the Corefile made from ConfigMap %s/%s would not load: %w\n%s", s.namespace, from, err, numbered(p.after))
	}
	for _, c := range p.configs {
		p.warnings = append(p.warnings, c.Warnings...)
	}
	if len(p.configs) > 0 && !r.keepForward && fresh && !slices.ContainsFunc(p.configs, (*config.Config).Forwards) {
		p.warnf("the block for \".\" has no \"forward .\" line of its own, so nodebridge leaves forwarding as it is.")
	}
	return nil
}

// applyFlags writes the flags into the Corefile and the record. One that was not given is left as
// the Corefile has it, unless that is fresh or an interrupted run may not have written it.
func applyFlags(text string, r request, rec *record, fresh bool) (_ string, err error) {
	now, settled := &rec.Flags, rec.Undo.Flags
	for _, l := range []struct {
		set            func(text string, old, values []string) (string, error)
		given, current *[]string
		settled        []string
	}{
		{corefile.SetFallbacks, r.fallbacks, &now.Fallbacks, settled.Fallbacks},
		{corefile.SetNodes, r.nodes, &now.Nodes, settled.Nodes},
	} {
		old, unsettled := *l.current, !slices.Equal(*l.current, l.settled)
		if unsettled {
			old = slices.Concat(old, l.settled)
		}
		if l.given != nil {
			*l.current = *l.given
		}
		if l.given != nil || fresh || unsettled {
			if text, err = l.set(text, old, *l.current); err != nil {
				return "", err
			}
		}
	}
	if r.allowNoUpstream != nil {
		now.AllowNoUpstream = *r.allowNoUpstream
	}
	if r.membersForPods != nil {
		now.MembersForPods = *r.membersForPods
	}
	if r.membersForPods != nil || fresh || now.MembersForPods != settled.MembersForPods {
		return corefile.SetMembersForPods(text, now.MembersForPods)
	}
	return text, nil
}

// warnOfOwners names a tool that will put stock CoreDNS back when it next runs.
func (p *plan) warnOfOwners() {
	switch d := p.dns.Deployment; {
	case d.Labels["addonmanager.kubernetes.io/mode"] == "Reconcile":
		p.warnf("the add-on manager owns %s, and will undo this within minutes.", p.dns)
	case d.Annotations["objectset.rio.cattle.io/id"] != "" || d.Labels["objectset.rio.cattle.io/hash"] != "":
		p.warnf("k3s owns %s, and may put stock CoreDNS back when a server starts; see docs/install.md.", p.dns)
	case d.Labels["app.kubernetes.io/managed-by"] == "Helm":
		p.warnf("Helm owns %s, and its next upgrade may undo this; docs/gitops.md has values for the chart.", p.dns)
	}
}
