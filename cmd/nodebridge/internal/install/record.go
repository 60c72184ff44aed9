package install

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

const (
	recordKey     = "record.json"
	recordVersion = 1
)

// record is what install leaves for its next run, and for uninstall. It is written before any other
// change and deleted after all others, which is what lets either command finish an interrupted run.
//
// It is a stored format: later releases must read testdata/record-v1.json. A change that
// an older release would misread needs a new version.
type record struct {
	Version    int    `json:"version"`
	Deployment string `json:"deployment"`
	// Stock is what uninstall puts back.
	Stock podState `json:"stock"`
	// StockDigest is of the Corefile that ours was made from.
	StockDigest string `json:"stockDigest"`
	// StockWasDown tells that stock CoreDNS did not run, so that going back to it may not either.
	StockWasDown bool `json:"stockWasDown,omitempty"`

	// Image, Flags and Digest are of the last install. Edited tells that the operator changed the Corefile before it.
	Image  string `json:"image"`
	Flags  flags  `json:"flags"`
	Digest string `json:"digest"`
	Edited bool   `json:"edited,omitempty"`

	// Undo is set from the start of a change until it has succeeded or been rolled back.
	Undo *undo `json:"undo,omitempty"`
	// Strategy is the Deployment's own, while a rollout runs with a safer one.
	Strategy *appsv1.DeploymentStrategy `json:"strategy,omitempty"`
}

// podState is all of the Deployment's pod template that we change.
type podState struct {
	Image    string        `json:"image"`
	Volume   corev1.Volume `json:"volume"`
	Revision string        `json:"revision,omitempty"`
}

// flags are the options that an install keeps for the next.
type flags struct {
	Fallbacks       []string `json:"fallbacks,omitempty"`
	Nodes           []string `json:"nodes,omitempty"`
	MembersForPods  bool     `json:"membersForPods,omitempty"`
	AllowNoUpstream bool     `json:"allowNoUpstream,omitempty"`
}

// undo is the state before a change.
type undo struct {
	// First tells that nodebridge was not installed, so that nothing of ours must stay.
	First    bool     `json:"first,omitempty"`
	Pods     podState `json:"pods"`
	Corefile string   `json:"corefile,omitempty"`
	Flags    flags    `json:"flags"`
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

func decodeRecord(text string) (*record, error) {
	// The version comes first, as another version's fields may have other types.
	var head struct{ Version int }
	r := new(record)
	err := json.Unmarshal([]byte(text), &head)
	if err == nil && head.Version > recordVersion {
		return nil, fmt.Errorf("has version %d, and this nodebridge reads only version %d; use the release that installed it, or a later one", head.Version, recordVersion)
	}
	if err == nil {
		err = json.Unmarshal([]byte(text), r)
	}
	const fix = "restore it from a backup, or go back by hand as docs/install.md describes"
	if err != nil {
		return nil, fmt.Errorf("is damaged (%w); %s", err, fix)
	}
	if r.Version != recordVersion || r.Deployment == "" || r.Stock.Image == "" || r.Stock.Volume.Name == "" {
		return nil, fmt.Errorf("is damaged (it lacks its version, the Deployment's name, or the stock image or volume); %s", fix)
	}
	return r, nil
}

func (r *record) encode() (string, error) {
	var b strings.Builder
	e := json.NewEncoder(&b)
	e.SetIndent("", "  ")
	err := e.Encode(r)
	return b.String(), err
}

// loadRecord leaves s.record nil if there is none.
func (s *session) loadRecord(ctx context.Context) (err error) {
	if s.recordMap, err = s.getConfigMap(ctx, recordName); err != nil || s.recordMap == nil {
		return err
	}
	if s.record, err = decodeRecord(s.recordMap.Data[recordKey]); err != nil {
		return fmt.Errorf("the install record, ConfigMap %s/%s, %w", s.namespace, recordName, err)
	}
	return nil
}

// saveRecord fails if another run has written the record since this one read it.
func (s *session) saveRecord(ctx context.Context) error {
	text, err := s.record.encode()
	if err != nil {
		return err
	}
	saved, err := s.putConfigMap(ctx, s.recordMap, recordName, recordKey, text)
	if err == nil {
		s.recordMap = saved
	}
	return err
}
