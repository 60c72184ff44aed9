package install

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"example.com/nodebridge/cmd/nodebridge/internal/agent"
	"example.com/nodebridge/plugin/nodebridge/config"
)

// request is what the user asks of install. A nil field stands for a flag that was not given.
type request struct {
	image                                      *string
	keepForward                                bool
	fallbacks, nodes                           *[]string
	membersForPods, allowNoUpstream, nodeAgent *bool
}

func (s *session) install(ctx context.Context, r request) error {
	if err := s.begin(ctx, s.installRights()); err != nil {
		return err
	}
	p, err := s.plan(ctx, r)
	if err != nil {
		return err
	}
	nodes, err := s.planAgent(ctx, p, r)
	if err != nil {
		return err
	}
	if err := s.showPlan(p, nodes); err != nil || s.dryRun {
		return err
	}

	if p.changes() || s.record.Undo != nil {
		err = s.change(ctx, p)
	} else {
		err = s.confirm(ctx, p)
	}
	if err != nil {
		return err
	}

	if nodes.deploy != nil {
		s.out.printf("Wiring the nodes.")
		err = agent.Deploy(ctx, s.client, *nodes.deploy, s.progress)
	} else if nodes.remove {
		s.out.printf("Unwiring the nodes.")
		err = agent.Remove(ctx, s.client, s.namespace, s.progress)
	}
	if err != nil {
		return fmt.Errorf("CoreDNS now runs nodebridge, but the node agent's part failed: %w", err)
	}
	s.showNextSteps(p, nodes.deploy != nil)
	return nil
}

// agentPlan is what becomes of the node agent. The zero value leaves the nodes alone.
type agentPlan struct {
	deploy *agent.Options
	// update is set if deploy meets an agent that is there.
	update, remove bool
}

// planAgent keeps an agent that is there, and moves it to the new image.
func (s *session) planAgent(ctx context.Context, p *plan, r request) (agentPlan, error) {
	there, err := agent.Installed(ctx, s.client, s.namespace)
	if err != nil {
		return agentPlan{}, fmt.Errorf("look for the node agent: %w", err)
	}
	wanted := there
	if r.nodeAgent != nil {
		wanted = *r.nodeAgent
	}
	if there || wanted {
		if err := s.require(ctx, agent.Rights(s.namespace)); err != nil {
			return agentPlan{}, err
		}
	}
	// Without the agent, the address serves only as a hint.
	if p.clusterDNS, err = p.dns.Address(ctx, s.client); !wanted {
		return agentPlan{remove: there}, nil
	} else if err != nil {
		return agentPlan{}, fmt.Errorf("the node agent needs the cluster DNS address: %w", err)
	}
	names := p.names()
	if names == nil {
		return agentPlan{}, errors.New("the node agent needs the cluster zone, which the Corefile's variables hide; use manifests/node-agent instead of --node-agent")
	}
	spec := &p.dns.Deployment.Spec.Template.Spec
	return agentPlan{update: there, deploy: &agent.Options{
		Namespace: s.namespace, Image: p.want.Image, PullPolicy: p.dns.ContainerIn(spec).ImagePullPolicy, PullSecrets: spec.ImagePullSecrets,
		ClusterDNS: p.clusterDNS, Zone: names.Zone(), Suffix: names.Suffix,
	}}, nil
}

// change carries out the plan, or else rolls it back.
func (s *session) change(ctx context.Context, p *plan) error {
	s.record = p.record
	if err := s.saveRecord(ctx); err != nil {
		return err
	}
	err := s.apply(ctx, p)
	if err == nil {
		return s.settle(ctx)
	}
	if ctx.Err() != nil {
		return err
	}
	s.out.printf("That failed; rolling back.")
	if undoErr := s.rollBack(ctx); undoErr != nil {
		return fmt.Errorf("%w\nThe rollback failed too: %w\nRun `nodebridge install` or `nodebridge uninstall` to finish", err, undoErr)
	}
	return fmt.Errorf("%w\nRolled back: %s is as it was", err, p.dns)
}

func (s *session) apply(ctx context.Context, p *plan) error {
	if err := s.grant(ctx, p.account()); err != nil {
		return err
	}
	if p.changes() {
		if err := s.try(ctx, p); err != nil {
			return err
		}
	}
	if _, err := s.putConfigMap(ctx, p.config, configName, corefileKey, p.after); err != nil {
		return err
	}
	if err := s.switchTo(ctx, p.want); err != nil {
		return err
	}
	s.out.printf("Rolling out.")
	pods, err := s.awaitRollout(ctx, p.want)
	if err != nil {
		return err
	}
	// Each node gives its pod its own resolv.conf, so the trial does not speak for all.
	return s.checkUpstreams(ctx, p, pods, true)
}

// confirm is an install that has nothing to change, and so nothing to roll back.
func (s *session) confirm(ctx context.Context, p *plan) error {
	if err := s.grant(ctx, p.account()); err != nil {
		return err
	}
	if _, err := s.awaitRollout(ctx, p.want); err != nil {
		return err
	}
	s.record, p.record.Undo = p.record, nil
	return s.settle(ctx)
}

// settle clears what this run, or an interrupted one, needed only while it was under way.
func (s *session) settle(ctx context.Context) error {
	if s.record.Undo != nil {
		if err := s.removeTrial(ctx); err != nil {
			return err
		}
	}
	if err := s.restoreStrategy(ctx); err != nil {
		return err
	}
	s.record.Undo = nil
	return s.saveRecord(ctx)
}

// checkUpstreams fails if a pod cannot resolve outside names, unless the operator has thought of that.
func (s *session) checkUpstreams(ctx context.Context, p *plan, pods []corev1.Pod, warn bool) error {
	hasFallback := slices.ContainsFunc(p.configs, func(c *config.Config) bool { return len(c.Fallbacks) > 0 })
	for i := range pods {
		pod := &pods[i]
		log, err := s.log(ctx, pod, corev1.PodLogOptions{Container: p.dns.Container, LimitBytes: new(int64(startLogBytes))})
		switch why := stranded(log); {
		case err != nil && warn:
			s.out.warnf("cannot tell whether pod %s has a usable upstream, as its log cannot be read: %v", pod.Name, err)
		case why == "":
		case !hasFallback && !p.record.Flags.AllowNoUpstream:
			return fmt.Errorf("CoreDNS on %s could not resolve outside names:\n%s\nPass --fallback with a resolver's address, or --allow-no-upstream if the cluster needs none", pod.Spec.NodeName, indented(why))
		case warn:
			s.out.warnf("CoreDNS on %s cannot resolve outside names:\n%s", pod.Spec.NodeName, indented(why))
		}
	}
	return ctx.Err()
}

// rollBack returns to the state before the change, which an earlier, interrupted run may have begun.
func (s *session) rollBack(ctx context.Context) error {
	r, before := s.record, s.record.Undo
	if !before.First && before.Corefile != "" {
		config, err := s.getConfigMap(ctx, configName)
		if err != nil {
			return err
		}
		// Any other text is the operator's.
		if config != nil && digest(config.Data[corefileKey]) == r.Digest {
			if _, err := s.putConfigMap(ctx, config, configName, corefileKey, before.Corefile); err != nil {
				return err
			}
		}
	}
	dns, err := s.find(ctx)
	if err != nil {
		return err
	}
	if !equality.Semantic.DeepEqual(stateOf(dns), before.Pods) {
		if err := s.switchTo(ctx, before.Pods); err != nil {
			return err
		}
		if _, err := s.awaitRollout(ctx, before.Pods); ctx.Err() != nil {
			return err
		} else if err != nil {
			s.out.warnf("the earlier CoreDNS does not run either: %v", err)
		}
	}
	if before.First {
		if err := s.restoreStrategy(ctx); err != nil {
			return err
		}
		return s.removeObjects(ctx)
	}
	if r.Flags, r.Digest = before.Flags, digest(before.Corefile); before.Pods.switched() {
		r.Image = before.Pods.Image
	}
	return s.settle(ctx)
}
