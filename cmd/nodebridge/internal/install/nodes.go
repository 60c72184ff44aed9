package install

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"example.com/nodebridge/cmd/nodebridge/internal/terminal"
	"example.com/nodebridge/plugin/nodebridge/callers"
)

// checkNodes catches a mistyped `nodes`, with which CoreDNS is healthy and Nodes get no short names.
func (s *session) checkNodes(ctx context.Context, p *plan, r request) error {
	names := p.names()
	if names == nil || len(names.Nodes) == 0 {
		return nil
	}
	list, err := s.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		p.warnf("cannot tell whether `nodes` leaves out a Node: %v.", err)
		return nil
	}
	var table callers.Table
	for i := range list.Items {
		table.Replace(nil, callers.NewNode(&list.Items[i]))
	}
	switch out, all := table.LeftOut(names.Nodes); {
	case all && len(ptr.Deref(r.nodes, nil)) > 0:
		return fmt.Errorf("no Node has an address in --nodes %s, so none would get short names; "+
			"compare it with `kubectl get nodes -o wide`, or write --nodes= to count every Node", terminal.List(*r.nodes))
	case len(out) > 0:
		p.warnf("these Nodes have no address in `nodes`, and so get no short names: %s.", terminal.List(out))
	}
	return nil
}
