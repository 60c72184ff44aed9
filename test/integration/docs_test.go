package integration

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"example.com/nodebridge/test/controlplane"
	"example.com/nodebridge/test/harness"
)

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

// pages gives the text of every Markdown file, by its path.
func pages(t *testing.T) map[string]string {
	all := map[string]string{}
	must(t, filepath.WalkDir(harness.Path(""), func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".md") {
			all[path] = read(t, path)
		}
		return err
	}))
	return all
}

// The Corefiles run as written, on port 53, but for the way to the API server and to resolv.conf.
func TestEveryCorefileInTheDocsLoads(t *testing.T) {
	example := read(t, harness.Path("Corefile.example"))
	corefiles := map[string]string{
		"Corefile.example":            example,
		"Corefile.example, all lines": regexp.MustCompile(`(?m)^( +)# ([a-z_]+( [a-z0-9./]+)*[a-z0-9]|members_for_pods)$`).ReplaceAllString(example, "$1$2"),
	}
	for path, text := range pages(t) {
		for i, match := range regexp.MustCompile("(?s)(?:```|~~~) ?corefile\n(.*?)(?:```|~~~)").FindAllStringSubmatch(text, -1) {
			corefiles[fmt.Sprint(strings.TrimPrefix(path, harness.Path("")), "#", i+1)] = match[1]
		}
	}
	if len(corefiles) < 6 || !strings.Contains(corefiles["Corefile.example, all lines"], "\n        claim prod\n") {
		t.Fatalf("the Corefiles were not found: %v", corefiles)
	}
	resolvConf, connection := writeFile(t, "nameserver 10.53.99.1\n"), "kubeconfig "+shared.Kubeconfig(controlplane.Nodebridge)
	for name, text := range corefiles {
		t.Run(name, func(t *testing.T) {
			text = regexp.MustCompile(`(?m)^\s*kubernetes [^{\n]*$`).ReplaceAllString(text, "$0 {\n}")
			text = regexp.MustCompile(`(?m)^\s*kubernetes .*\{$`).ReplaceAllString(text, "$0\n"+connection)
			s := harness.NewCoreDNS(t.TempDir())
			must(t, s.Start(t.Context(), strings.ReplaceAll(text, "/etc/resolv.conf", resolvConf), harness.Ours))
			defer s.Kill()
			if strings.Contains(s.Log(), s.Corefile) {
				t.Errorf("it loads with a warning:\n%s", s.Log())
			}
		})
	}
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	for path, text := range pages(t) {
		for _, match := range regexp.MustCompile(`\]\(([^)#:]+)(#[^)]*)?\)`).FindAllStringSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(path), match[1])); err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
	}
}

func TestEveryMetricIsDocumented(t *testing.T) {
	t.Parallel()
	s := serve(t, corefile{cluster: shared, nodebridge: site(t)})
	s.pod.expectFresh(t, 1, outsideIP)
	pattern := regexp.MustCompile(`coredns_nodebridge_\w+`)
	set := func(text string) []string {
		text = strings.NewReplacer("_bucket", "", "_sum", "", "_count", "").Replace(text)
		return slices.Compact(slices.Sorted(slices.Values(pattern.FindAllString(text, -1))))
	}
	if got, want := set(strings.Join(s.Metrics(), "\n")), set(read(t, harness.Path("plugin/nodebridge/README.md"))); !slices.Equal(got, want) {
		t.Errorf("exported:   %v\ndocumented: %v", got, want)
	}
}

func TestItIsAllOfStockAndNodebridge(t *testing.T) {
	output := func(program, flag string) string {
		out, err := exec.Command(program, flag).Output()
		must(t, err)
		return string(out)
	}
	want := append(strings.Fields(output(harness.Stock, "-plugins")), "nodebridge")
	if got := strings.Fields(output(harness.Ours, "-plugins")); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("got plugins %v, want %v", got, want)
	}
	contains(t, "-version", output(harness.Ours, "-version"), "CoreDNS-1.15.0+nodebridge-")
}

func TestAWrongCorefile(t *testing.T) {
	t.Parallel()
	s := serve(t, corefile{cluster: shared, nodebridge: site(t)})
	for want, c := range map[string]corefile{
		`:3: nodes "10.0.0.0/33": write a CIDR`: {nodebridge: "nodes 10.0.0.0/33"},
		`:4: unknown option "perfer"`:           {nodebridge: "ttl 1; perfer a"},
		`:3: ttl "4000": write whole seconds`:   {nodebridge: "ttl 4000"},
		"delete this forward line":              {nodebridge: "upstream 10.53.99.1", plugins: "forward . 10.53.99.1"},
	} {
		refused := harness.NewCoreDNS(t.TempDir())
		contains(t, "the error", fmt.Sprint(refused.Start(t.Context(), c.String(), harness.Ours)), "ended", refused.Corefile, want)
		if s.reload(t, c) {
			t.Errorf("a reload took %+v", c)
		}
		s.node.expect(t, steady)
	}
	took, err := s.Reload(t.Context(), strings.Replace(corefile{cluster: shared}.String(), ".:", "cluster.local:", 1))
	if err != nil || !took {
		t.Fatal("a block for the cluster zone was refused: ", err)
	}
	contains(t, "the log", s.Log(), ":2: this block serves cluster.local., so it sees short names only under the suffix; move")
	s.node.expect(t, answers{"glusterfs-server" + suffix: "10.96.1.1"})
}
