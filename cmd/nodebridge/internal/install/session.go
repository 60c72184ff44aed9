// Package install swaps a cluster's CoreDNS for one with nodebridge, and back.
//
// Every step looks at the cluster and does only what is missing, so a run that is
// cut short anywhere can be followed by either command.
package install

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"example.com/nodebridge/cmd/nodebridge/internal/cluster"
)

// session is one run of a command.
type session struct {
	client kubernetes.Interface
	out    printer
	// deployment is empty until it is named or found.
	namespace, deployment string
	dryRun                bool
	// timeout bounds each wait for pods, and poll is the time between looks at them.
	timeout, poll time.Duration

	// record is nil if nodebridge is not installed. recordMap is the version of it that we last saw.
	record    *record
	recordMap *corev1.ConfigMap
}

// begin checks the user's rights, and reads the record.
func (s *session) begin(ctx context.Context, rights []right) error {
	if err := s.require(ctx, rights); err != nil {
		return err
	}
	if err := s.loadRecord(ctx); err != nil || s.record == nil {
		return err
	}
	if s.deployment != "" && s.deployment != s.record.Deployment {
		return fmt.Errorf("nodebridge is installed in Deployment %s/%s, not %q; leave out --deployment", s.namespace, s.record.Deployment, s.deployment)
	}
	s.deployment = s.record.Deployment
	return nil
}

func (s *session) find(ctx context.Context) (*cluster.CoreDNS, error) {
	dns, err := cluster.Find(ctx, s.client, s.namespace, s.deployment)
	if err == nil {
		s.deployment = dns.Deployment.Name
	}
	return dns, err
}

func (s *session) progress(line string) { s.out.printf("  %s", line) }
