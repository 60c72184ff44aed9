package names

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"k8s.io/apimachinery/pkg/labels"
)

func defaults() *Rules {
	return &Rules{Zones: []string{"cluster.local."}, Suffix: "nodebridge.cluster.local."}
}

var someAddrs = []netip.Addr{netip.MustParseAddr("10.0.0.1")}

func TestParse(t *testing.T) {
	for name, want := range map[string]Name{
		"Redis.":                                   {Short: "redis"},
		"redis.team-a.NodeBridge.cluster.local.":   {Short: "redis.team-a", Suffixed: true},
		"_http._tcp.redis.team-a.svc.":             {Short: "redis.team-a.svc", Port: "_http._tcp."},
		"db-0.db.storage.svc.cluster.local.":       {Short: "db-0.db.storage.svc", Zone: "cluster.local."},
		"_node.db-0.":                              {Short: "db-0", Ask: AskNode},
		"_why._a._b.x.nodebridge.cluster.local.":   {Short: "x", Port: "_a._b.", Ask: AskWhy, Suffixed: true},
		"_caller.nodebridge.cluster.local.":        {Ask: AskCaller, Suffixed: true},
		"_caller.":                                 {Short: "_caller"},
		"nodebridge.cluster.local.":                {Suffixed: true},
		"xnodebridge.cluster.local.":               {Short: "xnodebridge", Zone: "cluster.local."},
		`redis\.nodebridge.cluster.local.`:         {Short: `redis\.nodebridge`, Zone: "cluster.local."},
		`redis\\.nodebridge.cluster.local.`:        {Short: `redis\\`, Suffixed: true},
		"_upstreams.x.nodebridge.cluster.local.":   {Short: "_upstreams.x", Suffixed: true},
		"redis.nodebridge.cluster.local.corp.lan.": {Short: "redis.nodebridge.cluster.local.corp.lan"},
		".": {},
	} {
		got := defaults().Parse(name)
		if got.labels, got.count = want.labels, 0; got != want {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"a.", "_why._a._b.a.b.svc.", `a\.b.nodebridge.cluster.local.`, "a.a.b.svc.cluster.local.", "_node.a.", "."} {
		f.Add(seed)
	}
	rules, table := defaults(), NewTable()
	table.PutService(&Service{Name: "a", Namespace: "b", Addrs: someAddrs})
	table.PutMember(&Member{Name: "a", Namespace: "c", Subdomain: "a", Addrs: someAddrs})
	f.Fuzz(func(t *testing.T, text string) {
		// A server sees only names that came off the wire.
		wire := make([]byte, 256)
		if _, err := dns.PackDomainName(text, wire, 0, nil, false); err != nil {
			return
		}
		name, _, err := dns.UnpackDomainName(wire, 0)
		if err != nil {
			return
		}
		n := rules.Parse(name)
		if n.Suffixed != dns.IsSubDomain(rules.Suffix, name) {
			t.Errorf("%q: Suffixed is %t", name, n.Suffixed)
		}
		if m := rules.Resolve(table, &n); m.Outcome >= Found && !slices.Contains(dns.SplitDomainName(strings.ToLower(name)), "a") {
			t.Errorf("%q means %v", name, m.Reading)
		}
		if rules.Describe(table, &n) == "" {
			t.Errorf("%q has no description", name)
		}
	})
}

func TestContested(t *testing.T) {
	rules := defaults()
	rules.Claim = []string{"prod", "registry"}
	site := []string{"hq.acme."}
	for name, want := range map[string]bool{
		"docker.io": true, "github.io": true, "a.dev": true, "a.storage": true, "a.b.com": true, "a.za": true, "a.ck": true, "a.np": true, "a.xn--p1ai": true,
		"a.internal": true, "a.corp": true, "a.home": true, "a.lan": true, "a.local": true, "a.localdomain": true, "a.test": true, "a.acme": true, "bare": true,
		"a.team-a": false, "a.default": false, "a.prod": false, "registry": false, "docker.io.svc": false, "a.b.io.svc.cluster.local": false,
	} {
		if n := rules.Parse(name + "."); rules.Contested(&n, site) != want {
			t.Errorf("%s: want contested %t", name, want)
		}
	}
	if n := rules.Parse("bare."); rules.Contested(&n, nil) {
		t.Error("a bare name is contested with no site domain")
	}
}

func randomLabels(random *rand.Rand) map[string]string {
	set := map[string]string{}
	for range random.IntN(4) {
		set[pick(random, "a", "aa", "b", PodNameLabel, podIndexLabel)] = pick(random, "", "1", "11")
	}
	return set
}

func pick(random *rand.Rand, from ...string) string { return from[random.IntN(len(from))] }

func selects(selector, pod map[string]string) bool {
	return len(selector) > 0 && labels.SelectorFromSet(selector).Matches(labels.Set(pod))
}

func TestLabelsSelectAsKubernetesDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 20000 {
		selector, pod := randomLabels(random), randomLabels(random)
		if got := NewLabels(selector).Selects(NewLabels(pod)); got != selects(selector, pod) {
			t.Fatalf("%v on %v: got %t", selector, pod, got)
		}
	}
}

// spellings lists an object's short names straight from the table of forms.
func spellings(r Reading, services map[[2]string]*Service) []string {
	if s := r.Service; s != nil {
		return []string{s.Name, s.Name + "." + s.Namespace, s.Name + "." + s.Namespace + ".svc"}
	}
	m, its := r.Member, []string{r.Member.Subdomain}
	for _, s := range services {
		if s.Namespace == m.Namespace && s.Selector.Selects(m.Labels) {
			its = append(its, s.Name)
		}
	}
	list := []string{m.Name, m.Name + "." + m.Namespace}
	for _, s := range its {
		list = append(list, m.Name+"."+s, m.Name+"."+s+"."+m.Namespace, m.Name+"."+s+"."+m.Namespace+".svc")
	}
	return list
}

// The oracle spells out every name of every object. A few words serve as names of all kinds, svc
// among them, so that readings collide in every way.
func TestResolveAgreesWithEnumeration(t *testing.T) {
	words := []string{"a", "b", "c", "svc"}
	all := slices.Clone(words)
	for i := 0; strings.Count(all[i], ".") < 3; i++ {
		for _, word := range words {
			all = append(all, all[i]+"."+word)
		}
	}
	outcomes := map[Outcome]int{}
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 2))
		rules, table := defaults(), NewTable()
		rules.Prefer = []string{pick(random, words...), pick(random, words...)}[:random.IntN(3)]
		rules.Namespaces = slices.DeleteFunc(slices.Clone(words), func(string) bool { return seed%2 == 0 || random.IntN(2) == 0 })
		services, members := map[[2]string]*Service{}, map[[2]string]*Member{}
		for range random.IntN(30) {
			namespace, name := pick(random, words...), pick(random, words...)
			switch key, set := [2]string{namespace, name}, NewLabels(map[string]string{"app": pick(random, "x", "y")}); random.IntN(6) {
			case 0:
				table.DeleteService(namespace, name)
				delete(services, key)
			case 1:
				table.DeleteMember(namespace, name)
				delete(members, key)
			case 2, 3:
				services[key] = &Service{Name: name, Namespace: namespace, Selector: set}
				table.PutService(services[key])
			default:
				members[key] = &Member{Name: name, Namespace: namespace, Subdomain: pick(random, "", "a", "b", "svc"), Labels: set, Addrs: someAddrs[:random.IntN(2)]}
				table.PutMember(members[key])
			}
		}

		readings := map[string]map[string]Reading{} // by name, then namespace
		add := func(r Reading) {
			for _, name := range spellings(r, services) {
				if readings[name] == nil {
					readings[name] = map[string]Reading{}
				}
				if len(rules.Namespaces) == 0 || slices.Contains(rules.Namespaces, r.Namespace()) {
					readings[name][r.Namespace()] = r
				}
			}
		}
		for _, m := range members {
			add(Reading{Member: m})
		}
		for _, s := range services { // last, as a Service comes before a member
			add(Reading{Service: s})
		}

		clashes := 0
		for _, name := range all {
			want := expected(readings[name], rules.Prefer)
			n := rules.Parse(name + "." + pick(random, "", rules.Suffix))
			got := rules.Resolve(table, &n)
			if got.Form = NoForm; got != want && (got.Outcome != Clash || want.Outcome != Clash) {
				t.Fatalf("seed %d, %s: got %+v, want %+v", seed, name, got, want)
			}
			if outcomes[got.Outcome]++; got.Outcome == Clash && n.Bare() {
				clashes++
			}
			alternatives, _ := rules.Alternatives(table, &n)
			for _, alternative := range alternatives {
				if a := rules.Parse(alternative + "."); rules.Resolve(table, &a).Outcome != Found {
					t.Fatalf("seed %d: %s is offered for %s, and does not work", seed, alternative, name)
				}
			}
		}
		if got := rules.Clashes(table); got != clashes {
			t.Fatalf("seed %d: counted %d clashes, want %d", seed, got, clashes)
		}
	}
	if min(outcomes[Found], outcomes[Held], outcomes[Clash]) < 100 {
		t.Errorf("the test met too few cases: %v", outcomes)
	}
}

func expected(readings map[string]Reading, prefer []string) Meaning {
	winners := slices.Collect(maps.Keys(readings))
	if i := slices.IndexFunc(prefer, func(p string) bool { return slices.Contains(winners, p) }); i >= 0 {
		winners = prefer[i : i+1]
	}
	switch {
	case len(winners) == 0:
		return Meaning{}
	case len(winners) > 1:
		return Meaning{Outcome: Clash}
	case readings[winners[0]].Member != nil && len(readings[winners[0]].Addrs()) == 0:
		return Meaning{Held, readings[winners[0]]}
	}
	return Meaning{Found, readings[winners[0]]}
}

// BenchmarkClash shows that neither a lookup nor a change pays for the namespaces that share a name.
func BenchmarkClash(b *testing.B) {
	for _, count := range []int{5, 5000} {
		rules, table := defaults(), NewTable()
		for i := range count {
			table.PutMember(&Member{Name: "db-0", Namespace: fmt.Sprint("team-", i), Subdomain: "db", Addrs: someAddrs})
			table.PutService(&Service{Name: "db", Namespace: fmt.Sprint("team-", i)})
		}
		for _, name := range []string{"db-0", "db-0.db", "db-0.team-3"} {
			b.Run(fmt.Sprint(name, "/", count), func(b *testing.B) {
				for b.Loop() {
					n := rules.Parse(name + ".")
					rules.Resolve(table, &n)
				}
			})
		}
		b.Run(fmt.Sprint("change/", count), func(b *testing.B) {
			for b.Loop() {
				table.PutMember(&Member{Name: "db-0", Namespace: "team-3", Subdomain: "db"})
			}
		})
	}
}
