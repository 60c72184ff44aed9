package install

import (
	"context"
	"errors"
	"fmt"

	"example.com/nodebridge/cmd/nodebridge/internal/agent"
	"example.com/nodebridge/cmd/nodebridge/internal/cluster"
	"example.com/nodebridge/cmd/nodebridge/internal/corefile"
)

func (s *session) uninstall(ctx context.Context) error {
	if err := s.begin(ctx, s.uninstallRights()); err != nil {
		return err
	}
	dns, stock, err := s.planUninstall(ctx)
	if err != nil {
		return err
	}
	wired, err := agent.Installed(ctx, s.client, s.namespace)
	if err == nil && wired {
		err = s.require(ctx, agent.Rights(s.namespace))
	}
	if err != nil {
		return err
	}
	if s.record == nil && !wired {
		s.out.printf("nodebridge is not installed in %s; there is nothing to do.", dns)
		return nil
	}
	if s.dryRun {
		return s.showUninstall(dns, stock, wired)
	}

	// A wired node would make stock CoreDNS forward to itself.
	if wired {
		s.out.printf("Unwiring the nodes.")
		if err := agent.Remove(ctx, s.client, s.namespace, s.progress); err != nil {
			return err
		}
	}
	if s.record != nil {
		if err := s.restore(ctx, dns, stock); err != nil {
			return err
		}
	}
	s.out.printf("nodebridge is uninstalled.")
	return nil
}

// planUninstall returns the Deployment, nil if it is gone, and the state to put it in.
func (s *session) planUninstall(ctx context.Context) (*cluster.CoreDNS, podState, error) {
	dns, err := s.find(ctx)
	if errors.Is(err, cluster.ErrNoCoreDNS) && s.record != nil {
		return nil, podState{}, nil
	} else if err != nil {
		return nil, podState{}, err
	}
	stock := stateOf(dns)
	if s.record != nil {
		stock = s.record.stockState(stock)
	}
	source, err := dns.Source(ctx, s.client, stock.Volume)
	switch {
	case s.record == nil && (stock.switched() || corefile.HasNodebridge(source.Text)):
		err = fmt.Errorf("%s runs nodebridge, but there is no record of `nodebridge install`; remove it the way it was installed, or see \"Going back by hand\" in docs/install.md", dns)
	case s.record == nil:
		err = nil
	case dns.Deployment.Spec.Paused:
		err = fmt.Errorf("%s is paused; run `kubectl -n %s rollout resume deployment/%s` first", dns, s.namespace, dns.Deployment.Name)
	}
	return dns, stock, err
}

// restore finishes even if stock CoreDNS does not come up: it may be the fault that nodebridge was installed to mend.
func (s *session) restore(ctx context.Context, dns *cluster.CoreDNS, stock podState) error {
	var down error
	if dns != nil {
		s.out.printf("Restoring %s to %s.", dns, stock.Image)
		if err := s.switchTo(ctx, stock); err != nil {
			return err
		}
		if _, down = s.awaitRollout(ctx, stock); ctx.Err() != nil {
			return down
		}
		if err := s.restoreStrategy(ctx); err != nil {
			return err
		}
	}
	if err := s.removeObjects(ctx); err != nil || down == nil {
		return err
	}
	if s.record.StockWasDown {
		s.out.warnf("stock CoreDNS does not run, as it did not before the install: %v", down)
		return nil
	}
	return fmt.Errorf("nodebridge is uninstalled, but stock CoreDNS does not run: %w\nMend that, or run `nodebridge install` again", down)
}
