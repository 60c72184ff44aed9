//go:build e2e

package cluster

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"example.com/nodebridge/test/lab"
)

func rulesDir(t *testing.T) string { return filepath.Join(lab.Root(t), "manifests", "prometheus") }

func TestAlertRules(t *testing.T) {
	run(t, rulesDir(t), "promtool", "test", "rules", "rules_test.yaml")
}

// wantAlertsMetrics checks that a running replica has every series that an alert reads.
func (c cluster) wantAlertsMetrics(t *testing.T) {
	rules, err := os.ReadFile(filepath.Join(rulesDir(t), "rules.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	metrics := c.metrics(t, c.replicas(t)[0])
	selectors := regexp.MustCompile(`(coredns_\w+)(?:\{(.*?)\})?`).FindAllStringSubmatch(string(rules), -1)
	if len(selectors) == 0 {
		t.Error("the rules name no metric")
	}
	for _, s := range selectors {
		if !regexp.MustCompile(`(?m)^` + s[1] + `\{.*` + regexp.QuoteMeta(s[2])).MatchString(metrics) {
			t.Errorf("no series matches %s", s[0])
		}
	}
}
