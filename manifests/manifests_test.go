// Package manifests holds no code; its tests keep the files in step with the plugin.
package manifests

import (
	"fmt"
	"os"
	"testing"

	"sigs.k8s.io/yaml"

	"example.com/nodebridge/plugin/nodebridge/config"
)

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func wantWorking(t *testing.T, corefile string) {
	t.Helper()
	configs, err := config.Load("Corefile", corefile)
	if err != nil || len(configs) != 1 {
		t.Fatalf("got %d configurations, %v, from:\n%s", len(configs), err, corefile)
	}
	if c := configs[0]; c.Kubernetes == nil || !c.Forwards() || len(c.Warnings) > 0 {
		t.Errorf("want names, forwarding and no warnings, got %+v", c)
	}
}

func TestBaseCorefile(t *testing.T) { wantWorking(t, string(read(t, "base/Corefile"))) }

func TestHelmValuesMakeACorefile(t *testing.T) {
	var values struct {
		Servers []struct {
			Zones   []struct{ Zone string }
			Port    int
			Plugins []struct{ Name, Parameters, ConfigBlock string }
		}
	}
	if err := yaml.Unmarshal(read(t, "helm/values.yaml"), &values); err != nil {
		t.Fatal(err)
	}
	var corefile []byte
	for _, server := range values.Servers {
		corefile = fmt.Appendf(corefile, "%s:%d {\n", server.Zones[0].Zone, server.Port)
		for _, p := range server.Plugins {
			corefile = fmt.Appendf(corefile, "%s %s {\n%s\n}\n", p.Name, p.Parameters, p.ConfigBlock)
		}
		corefile = append(corefile, "}\n"...)
	}
	wantWorking(t, string(corefile))
}
