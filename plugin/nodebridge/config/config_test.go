package config

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

// block puts options, separated by semicolons, from line 3 on.
func block(options, plugins string) string {
	return strings.ReplaceAll(".:53 {\nnodebridge {\n"+options+"\n}\n"+plugins+"\n}\n", ";", "\n")
}

const k8s = "kubernetes cluster.local in-addr.arpa"

func TestOptions(t *testing.T) {
	text := block("nodes 10.0.0.9/8 ::ffff:192.168.0.1;nodes fd00::/64;namespaces B a;prefer b;prefer a b;claim .Prod;members_for_pods;suffix K8s.Example.;ttl 0;fallback 10.0.0.1;max_concurrent 7",
		"kubernetes 10.0.0.0/8 in-addr.arpa k8s.local set.local {;multicluster set.local;labels app in (a, b);namespaces z b a;ignore empty_service;};forward corp.example 10.0.0.2 {;policy sequential;}")
	for _, text := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", " # note\r\n\t")} {
		configs, err := Load("Corefile", text)
		if err != nil {
			t.Fatal(err)
		}
		c := configs[0]
		got := fmt.Sprint(c.Rules, c.Nodes, c.MembersForPods, c.TTL, c.Upstreams, c.Fallbacks, c.MaxConcurrent, c.Kubernetes.Filter, c.Kubernetes.IgnoreEmpty, c.Warnings)
		want := "{[k8s.local.] k8s.example. [a b] [b a] [prod]} [10.0.0.0/8 192.168.0.1/32 fd00::/64] true 0 [/etc/resolv.conf] [10.0.0.1:53] 7 [a b z] app in (a,b);<nil> true []"
		if got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestDefaults(t *testing.T) {
	for _, directive := range []string{"nodebridge", "nodebridge { }", "nodebridge {\n}", "import snippet"} {
		configs, err := Load("Corefile", "(snippet) {\nnodebridge\n}\n. {\n"+directive+"\nkubernetes k8s.local\nforward . 10.0.0.1\n}")
		if err != nil {
			t.Fatal(err)
		}
		if c := configs[0]; c.Suffix != "nodebridge.k8s.local." || c.TTL != 5 || c.MaxConcurrent != 1000 || c.Forwards() || c.Warnings != nil {
			t.Errorf("%q: got %+v", directive, c)
		}
	}
}

var mistakes = map[string]string{
	block("nodes 10.0.0.0/33", k8s):                     `Corefile:3: nodes "10.0.0.0/33": write a CIDR such as`,
	block("nodes 10.0.0.0/8, 10.1.0.0/16", k8s):         `Corefile:3: nodes "10.0.0.0/8,": separate values with spaces`,
	block("ttl 5;node 10.0.0.0/8", k8s):                 `Corefile:4: unknown option "node"; use one of claim, fallback,`,
	block("ttl 3601", k8s):                              `Corefile:3: ttl "3601": write whole seconds from 0 to 3600`,
	block("ttl -1", k8s):                                `Corefile:3: ttl "-1": write whole seconds`,
	block("ttl 5s", k8s):                                `Corefile:3: ttl "5s": write whole seconds`,
	block("ttl 1 2", k8s):                               `Corefile:3: ttl takes one value, but also has "2"`,
	block("ttl 1;ttl 2", k8s):                           `Corefile:4: ttl is already set on line 3; delete one`,
	block("prefer", k8s):                                `Corefile:3: prefer needs a value, as in "prefer storage"`,
	block("claim co.uk", k8s):                           `Corefile:3: claim "co.uk": write one label`,
	block("members_for_pods false", k8s):                `Corefile:3: members_for_pods takes no value, but has "false"`,
	block("max_concurrent 0", k8s):                      `Corefile:3: max_concurrent "0": write a number from 1`,
	block("suffix .", k8s):                              `Corefile:3: suffix ".": write a domain name`,
	block("suffix com", k8s):                            `Corefile:3: suffix "com": it would hide every name that ends in .com`,
	block("suffix cluster.local", k8s):                  `Corefile:3: suffix "cluster.local." would hide names of the cluster zone; use one such as`,
	block("suffix x.svc.cluster.local", k8s):            `Corefile:3: suffix "x.svc.cluster.local." would hide`,
	block("upstream dns.example", k8s):                  `Corefile:3: upstream "dns.example": write IP, IP:port`,
	block("upstream"+strings.Repeat(" ::1", 17), k8s):   `Corefile:3: upstream "::1": at most 16 sources`,
	block("upstream ::1 {;force_tcp;}", k8s):            `Corefile:3: nodebridge has no nested blocks`,
	block("fallback ::1", "forward . /etc/resolv.conf"): `Corefile:5: "forward . /etc/resolv.conf" and nodebridge's upstream or fallback both forward every name; delete this forward line`,
	block("", "nodebridge"):                             `Corefile:5: nodebridge is already on line 2 of this block; merge the two`,
	block("", "kubernetes"):                             `Corefile:5: "kubernetes" names no cluster zone; write one`,
	block("", k8s+" {;labels a in;}"):                   `Corefile:6: "labels a in": `,
	". {\nnodebridge cluster.local\n}":                  `Corefile:2: nodebridge takes no arguments, but has "cluster.local"`,

	// These are warnings.
	block("", ""):                                   `warning: Corefile:2: nodebridge has nothing to do in this block; add`,
	block("upstream ::1;prefer a", ""):              `warning: Corefile:4: prefer does nothing without the kubernetes plugin`,
	block("max_concurrent 5", k8s):                  `warning: Corefile:3: max_concurrent does nothing without upstream or fallback`,
	block("namespaces a;prefer b", k8s):             `warning: Corefile:4: prefer b does nothing, as namespaces leaves it out`,
	block("namespaces a", k8s+" {;namespaces b;}"):  `warning: Corefile:3: namespace a gives no names, as the kubernetes plugin hides it`,
	"cluster.local:53 {\nnodebridge\nkubernetes\n}": `warning: Corefile:2: this block serves cluster.local., so it sees short names only under the suffix; move`,
	"dns://a.example {\nnodebridge\n" + k8s + "\n}": `warning: Corefile:2: this block serves a.example., so it sees no short name; move`,
}

func TestMistakes(t *testing.T) {
	for text, want := range mistakes {
		configs, err := Load("Corefile", text)
		got := fmt.Sprint(err)
		if err == nil {
			got = "warning: " + strings.Join(configs[0].Warnings, "\n")
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%s\ngot  %s\nwant %s", text, got, want)
		}
	}
}

func FuzzLoad(f *testing.F) {
	for text := range mistakes {
		f.Add(text)
	}
	located := regexp.MustCompile(`^Corefile:\d+`)
	f.Fuzz(func(t *testing.T, text string) {
		// Imports and variables would read this machine's files and environment.
		if strings.Contains(strings.ReplaceAll(text, "\r", ""), "import") || strings.ContainsAny(text, "$%") {
			return
		}
		configs, err := Load("Corefile", text)
		if err != nil && !located.MatchString(err.Error()) {
			t.Errorf("the error names no line: %v", err)
		}
		for _, c := range configs {
			if c.TTL > maxTTL || c.MaxConcurrent < 1 || !strings.HasSuffix(c.Suffix, ".") || c.InCluster(".") || len(c.Fallbacks) > 0 && !c.Forwards() {
				t.Errorf("took an invalid configuration: %+v", c)
			}
		}
	})
}
