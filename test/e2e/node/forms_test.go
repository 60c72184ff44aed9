//go:build e2e

package node

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/nodebridge/test/lab"
)

// The columns of the manual's table, and the resolver that each is about.
var resolverOf = map[string]string{
	"glibc": "glibc", "Go": "Go", "nss-resolve": "nss-resolve", "musl with systemd-resolved": "musl", "musl otherwise": "musl",
}

// manualTable gives, for each name in the manual's table of forms, what each column claims.
func manualTable(t *testing.T) map[string]map[string]string {
	text, err := os.ReadFile(filepath.Join(lab.Root(t), "docs", "nodes.md"))
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(text), "| Name | glibc |")
	table, _, _ = strings.Cut("| Name | glibc |"+table, "\n\n")
	cells := func(row string) []string { return strings.Split(strings.Trim(row, "| "), " | ") }
	rows, claims := strings.Split(table, "\n"), map[string]map[string]string{}
	for _, row := range rows[min(2, len(rows)):] {
		name := strings.Trim(cells(row)[0], "`")
		claims[name] = map[string]string{}
		for i, column := range cells(rows[0]) {
			claims[name][column] = cells(row)[i]
		}
	}
	return claims
}

// forms holds the manual to its word.
func (w *world) forms(t *testing.T, host lab.Host, columns ...string) {
	member := w.Kubectl(t, "get", "pod", "rethink-0", "-o", "jsonpath={.status.podIP}")
	claims := manualTable(t)
	for name, address := range map[string]string{
		"glusterfs-server":               "10.96.1.1",
		"rethink-0":                      member,
		"redis.team-a":                   "10.96.2.1",
		"rethink-0.rethink-headless":     member,
		"redis.team-a.svc":               "10.96.2.1",
		"redis.team-a." + suffix:         "10.96.2.1",
		"redis.team-a.svc.cluster.local": "10.96.2.1",
		lab.OutsideName:                  lab.OutsideAddress,
	} {
		for _, column := range columns {
			got, claim := w.lookup(t, host, resolverOf[column], name), claims[name][column]
			if allowed := map[string][]string{"yes": {address}, "no": {""}, "race": {address, ""}}; !slices.Contains(allowed[claim], got) {
				t.Errorf("%s: %s is %q; its address is %s, and the manual says %q", column, name, got, address, claim)
			}
		}
	}
	for _, column := range columns {
		if got := w.lookup(t, host, resolverOf[column], "redis"); got != "" {
			t.Errorf("%s: redis is in two namespaces, yet resolves to %s", column, got)
		}
	}
}
