package corefile

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/coredns/caddy/caddyfile"
	"github.com/google/go-cmp/cmp"
)

// block wraps lines in a server block that has the kubernetes plugin.
func block(lines ...string) string {
	return ".:53 {\n    kubernetes cluster.local\n    " + strings.Join(lines, "\n    ") + "\n}\n"
}

func bridge(options ...string) string {
	return "nodebridge {\n        " + strings.Join(options, "\n        ") + "\n    }"
}

const stub = "corp.example:53 {\n    forward . 10.0.0.2 {\n        force_tcp\n    }\n}\n"

var conversions = map[string]struct{ from, to string }{
	"kubeadm": {
		block("forward . /etc/resolv.conf {", "    max_concurrent 1000", "}", "loop"),
		block(bridge("upstream /etc/resolv.conf", "max_concurrent 1000"), "loop"),
	},
	"k3s": {
		block("hosts /etc/coredns/NodeHosts {", "  fallthrough", "}", "import /etc/coredns/custom/*.override", "forward . /etc/resolv.conf") + "import /etc/coredns/custom/*.server\n",
		block("hosts /etc/coredns/NodeHosts {", "  fallthrough", "}", "import /etc/coredns/custom/*.override", bridge("upstream /etc/resolv.conf")) + "import /etc/coredns/custom/*.server\n",
	},
	"an import that only the pod has": {
		block("import /etc/coredns/site.conf", "forward . 10.0.0.1"),
		block("import /etc/coredns/site.conf", bridge("upstream 10.0.0.1")),
	},
	"stub domains": {
		stub + block("forward consul 10.0.0.3", "forward . 10.0.0.1 [fd00::1]:5353"),
		stub + block("forward consul 10.0.0.3", bridge("upstream 10.0.0.1 [fd00::1]:5353")),
	},
	"comments": {
		block("# forward . 10.9.9.9 {", "forward . 10.0.0.1 { # the office", "    # see ticket }", "} # end"),
		block("# forward . 10.9.9.9 {", bridge("# the office", "# see ticket }", "upstream 10.0.0.1")+" # end"),
	},
	"TLS": {
		block("forward . tls://10.0.0.1 tls://[fd00::1]:8853 {", "    tls", "    tls_servername dns.example", "}"),
		block(bridge("upstream tls://10.0.0.1%dns.example:853 tls://[fd00::1%dns.example]:8853")),
	},
	"options that nodebridge has built in": {
		block("forward . 10.0.0.1 {", "    policy sequential", "    failover SERVFAIL REFUSED", "    max_concurrent 0", "}"),
		block(bridge("upstream 10.0.0.1", "max_concurrent 1000000")),
	},
	"one line, and quotes": {
		block(`forward "." "/etc/my resolv.conf" { max_concurrent 5 }`),
		block(bridge(`upstream "/etc/my resolv.conf"`, "max_concurrent 5")),
	},
	"a variable": {block("forward . {$UPSTREAM}"), block(bridge("upstream {$UPSTREAM}"))},
	"no forward": {block("cache"), block("nodebridge", "cache")},
	"a snippet": {
		"(common) {\n    cache\n}\n" + block("import common", "forward . 10.0.0.1"),
		"(common) {\n    cache\n}\n" + block("import common", bridge("upstream 10.0.0.1")),
	},
	"the cluster zone in a block of its own": {
		"cluster.local:53,\n10.in-addr.arpa:53 {\n    kubernetes\n}\ndns://.:53 {\n    forward . 10.0.0.1\n}\n",
		"cluster.local:53,\n10.in-addr.arpa:53 {\n    kubernetes\n    nodebridge\n}\ndns://.:53 {\n    " + bridge("upstream 10.0.0.1") + "\n}\n",
	},
	"a forwarder on another port": {
		block("forward . 10.0.0.1") + ".:5353 {\n    forward . 10.0.0.2\n}\n",
		block(bridge("upstream 10.0.0.1")) + ".:5353 {\n    forward . 10.0.0.2\n}\n",
	},
}

// spellings are ways in which people save a file.
var spellings = map[string]func(string) string{
	"plain":            func(s string) string { return s },
	"CRLF":             func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
	"byte-order mark":  func(s string) string { return byteOrderMark + s },
	"tabs":             func(s string) string { return strings.ReplaceAll(s, "    ", "\t") },
	"no final newline": func(s string) string { return strings.TrimSuffix(s, "\n") },
}

func TestConvert(t *testing.T) {
	for name, c := range conversions {
		for spelling, spell := range spellings {
			t.Run(name+"/"+spelling, func(t *testing.T) {
				got, err := Convert(spell(c.from), false)
				if diff := cmp.Diff(spell(c.to), got); err != nil || diff != "" {
					t.Fatal(err, diff)
				}
				if again, err := Convert(got, false); err != nil || again != got {
					t.Errorf("a second run gives %q, %v", again, err)
				}
				if _, err := Load(got); err != nil {
					t.Error(err)
				}
			})
		}
	}
}

func TestConvertRefuses(t *testing.T) {
	for want, text := range map[string]string{
		`"except corp" (line 4), "force_tcp" (line 5)`: block("forward . 10.0.0.1 {", "except corp", "force_tcp", "}"),
		`"policy random" (line 4)`:                     block("forward . 10.0.0.1 {", "policy random", "}"),
		`"tls ca.pem"`:                                 block("forward . tls://10.0.0.1 {", "tls ca.pem", "}"),
		`"failover NXDOMAIN"`:                          block("forward . 10.0.0.1 {", "failover NXDOMAIN", "}"),
		`the server "https://10.0.0.1"`:                block("forward . https://10.0.0.1"),
		`a second "forward ." (line 4)`:                block("forward . 10.0.0.1", "forward . 10.0.0.2"),
		`line 1: the block of ".:53" is never closed`:  block("cache {"),
		`line 5: "}" belongs to no block`:              block("cache") + "}",
		"it is empty":                                  "\n",
		"lone CR":                                      strings.ReplaceAll(block("cache"), "\n", "\r"),
		"no server block has a kubernetes line":        stub,
	} {
		if _, err := Convert(text, false); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestKeepForward(t *testing.T) {
	got, err := Convert(block("forward . 10.0.0.1 {", "prefer_udp", "}"), true)
	if diff := cmp.Diff(block("nodebridge", "forward . 10.0.0.1 {", "prefer_udp", "}"), got); err != nil || diff != "" {
		t.Fatal(err, diff)
	}
}

func TestHasLameduck(t *testing.T) {
	if !HasLameduck(block("health {", "lameduck 5s", "}")) || HasLameduck(block("health # lameduck 5s")) {
		t.Error("only an option of health counts")
	}
}

func TestSetFallbacks(t *testing.T) {
	for name, c := range map[string]struct{ from, old, values, to string }{
		"bare":                      {"nodebridge # ours", "", "a", bridge("fallback a") + " # ours"},
		"after other options":       {bridge("ttl 1"), "", "a b", bridge("ttl 1", "fallback a b")},
		"on one line":               {"nodebridge { ttl 1 }", "", "a", "nodebridge { ttl 1 \n        fallback a\n    }"},
		"the same again":            {bridge("fallback b mine a"), "a b", "a b", bridge("fallback b mine a")},
		"in the old one's place":    {bridge("fallback a mine", "fallback b"), "a b", "c d", bridge("fallback c d mine")},
		"in a new order":            {bridge("fallback a b"), "a b", "b a", bridge("fallback b a")},
		"one that the operator has": {bridge("fallback a", "fallback mine"), "a", "mine", bridge("fallback mine")},
		"cleared":                   {bridge("ttl 1", "fallback a b"), "a b", "", bridge("ttl 1")},
		"cleared, with a comment":   {bridge("fallback a # why"), "a", "", bridge("# why")},
	} {
		for spelling, spell := range spellings {
			got, err := SetFallbacks(spell(block(c.from)), strings.Fields(c.old), strings.Fields(c.values))
			if diff := cmp.Diff(spell(block(c.to)), got); err != nil || diff != "" {
				t.Errorf("%s, %s: %v\n%s", name, spelling, err, diff)
			}
		}
	}
	if _, err := SetFallbacks("cluster.local {\nkubernetes\n}", nil, []string{"a"}); err == nil {
		t.Error("a fallback with no block to go in was dropped in silence")
	}
}

// Whatever flags came before, the plugin reads the last ones, and clearing them gives the first text back.
func TestFlagsLeaveNoTrace(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	must := func(text string, err error) string {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	for _, spell := range spellings {
		first := spell(conversions["comments"].to + stub)
		text, old := first, []string(nil)
		for range 50 {
			var values []string
			for _, i := range random.Perm(4)[:random.IntN(4)] {
				values = append(values, "10.1.0."+string(rune('1'+i)))
			}
			members := random.IntN(2) == 0
			text = must(SetMembersForPods(must(SetNodes(must(SetFallbacks(text, old, values)), old, values)), members))
			old = values

			configs, err := Load(text)
			if err != nil {
				t.Fatal(err)
			}
			var got []string
			for _, source := range configs[0].Fallbacks {
				got = append(got, source.Addr.Addr().String())
			}
			if c := configs[0]; !slices.Equal(got, values) || len(c.Nodes) != len(values) || c.MembersForPods != members {
				t.Fatalf("want %v and %v in:\n%s", values, members, text)
			}
		}
		if diff := cmp.Diff(first, must(SetMembersForPods(must(SetNodes(must(SetFallbacks(text, old, nil)), old, nil)), false))); diff != "" {
			t.Error(diff)
		}
	}
}

// Our lexer sees the words that CoreDNS's does, and no text makes an edit panic or go on for ever.
func FuzzConvert(f *testing.F) {
	for _, c := range conversions {
		f.Add(c.from)
	}
	f.Add(block(`rewrite "a \" {" b#c d`, `"two`+"\n"+`lines"`))
	f.Fuzz(func(t *testing.T, text string) {
		if converted, err := Convert(text, false); err == nil {
			_, _ = SetFallbacks(converted, []string{"10.0.0.1"}, []string{"10.0.0.2"})
			_, _ = SetMembersForPods(converted, true)
		}
		// CoreDNS reads a lone CR, bad UTF-8 and an open quote in ways that no working Corefile depends on.
		if text += "\n"; strings.Contains(strings.ReplaceAll(text, "\r\n", ""), "\r") || !utf8.ValidString(text) {
			return
		}
		words, _ := lex(text)
		if len(words) > 0 && words[len(words)-1].end == len(text) {
			return
		}
		theirs := caddyfile.NewDispenser("", strings.NewReader(text))
		for _, word := range words {
			if !theirs.Next() || theirs.Val() != word.text || theirs.Line() != word.line {
				t.Fatalf("we read %q on line %d, CoreDNS %q on line %d", word.text, word.line, theirs.Val(), theirs.Line())
			}
		}
		if theirs.Next() {
			t.Fatalf("we miss %q", theirs.Val())
		}
	})
}
