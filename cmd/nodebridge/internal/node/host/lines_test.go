package host

import (
	"math/rand"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/quick"

	"example.com/nodebridge/internal/resolvconf"
)

func fixture(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	must(t, err)
	return string(data)
}

// The fixtures are what release 1 left on nodes. They never change: a new format gets new ones.
func TestFormatV1(t *testing.T) {
	site, wired := fixture(t, "v1-site.conf"), fixture(t, "v1-wired.conf")
	h := machine(t, files{resolvConf: wired})
	must(t, h.Unwire())
	wantFile(t, h, resolvConf, site)
	wire(t, h)
	wantFile(t, h, resolvConf, wired)
}

func TestAnUnknownFormatIsRefused(t *testing.T) {
	later := strings.ReplaceAll(fixture(t, "v1-wired.conf"), "v1", "v2")
	h := machine(t, files{resolvConf: later})
	_, planErr := h.Plan(t.Context(), settings)
	for _, err := range []error{planErr, h.Unwire()} {
		if err == nil || !strings.Contains(err.Error(), "format v2") {
			t.Errorf("got %v", err)
		}
	}
	wantFile(t, h, resolvConf, later)
}

func TestOthersEditsStay(t *testing.T) {
	const site = "nameserver 192.0.2.1\nsearch a.test\n"
	wired := addLines(site, additions{true, []string{"a.test", settings.Suffix}})
	replace := func(old, with string) string { return strings.ReplaceAll(wired, old, with) }
	for name, c := range map[string][2]string{
		"a line more":         {wired + "options edns0", site + "options edns0"},
		"a new server":        {replace("192.0.2.1", "192.0.2.2"), "nameserver 192.0.2.2\nsearch a.test\n"},
		"the site's list":     {replace("\nsearch a.test\n", "\nsearch b.test\n"), "nameserver 192.0.2.1\nsearch b.test\n"},
		"a renamed domain":    {replace("a.test", "b.test"), "nameserver 192.0.2.1\nsearch b.test\n"},
		"our list":            {strings.TrimSuffix(wired, "\n") + " b.test\n", site + "search a.test b.test\n"},
		"a line under ours":   {replace("153\nnameserver 127", "153\nnameserver 192.0.2.9\nnameserver 127"), "nameserver 192.0.2.9\n" + site},
		"our lines deleted":   {strings.NewReplacer("\nnameserver 127.0.0.153", "", "\nsearch a.test "+settings.Suffix, "").Replace(wired), site},
		"our comment deleted": {replace(markerPrefix+"nameserver 127.0.0.153\n", ""), site},
		"saved with CRLF":     {replace("\n", "\r\n"), strings.ReplaceAll(site, "\n", "\r\n")},
	} {
		if got, err := removeLines(c[0]); got != c[1] || err != nil {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c[1])
		}
	}
}

func randomFile(r *rand.Rand) string {
	pool := []string{
		"nameserver 192.0.2.2", "  nameserver\t2001:db8::1 # second", "NAMESERVER 192.0.2.3", "nameserver", "nameserver junk",
		"search a.test b.test", "search A.test. ; old", "search .", "search", "domain lan", "search nodebridge.cluster.local lan", "search nodebridge.cluster.local",
		"options edns0", "# nodebridge is nice", "#search c.test", "; caf\xe9", "", " \t",
	}
	lines := []string{"nameserver 192.0.2.1"}
	for range r.Intn(7) {
		lines = slices.Insert(lines, r.Intn(len(lines)+1), pool[r.Intn(len(pool))])
	}
	end := []string{"\n", "\r\n"}[r.Intn(2)]
	return []string{"", bom}[r.Intn(2)] + strings.Join(lines, end) + []string{"", end}[r.Intn(2)]
}

func TestSetupThenUndoIsTheIdentity(t *testing.T) {
	h := machine(t, nil)
	plan := func(text string) string {
		files{resolvConf: text}.write(t, h.Root)
		p, err := h.Plan(t.Context(), settings)
		must(t, err)
		return p.Edit.After
	}
	servers := func(text string) (list []string) {
		for _, server := range resolvconf.Parse([]byte(text)).Nameservers {
			list = append(list, server.Text)
		}
		return list
	}
	holds := func(site string) bool {
		wired := plan(site)
		undone, err := removeLines(wired)
		search := append(slices.DeleteFunc(searchOf(site), func(d string) bool { return d == settings.Suffix }), settings.Suffix)
		return err == nil && undone == site && plan(wired) == wired &&
			slices.Equal(servers(wired), append([]string{LoopbackAddr.String()}, servers(site)...)) && slices.Equal(searchOf(wired), search)
	}
	must(t, quick.Check(holds, &quick.Config{
		MaxCount: 2000, Rand: rand.New(rand.NewSource(1)),
		Values: func(args []reflect.Value, r *rand.Rand) { args[0] = reflect.ValueOf(randomFile(r)) },
	}))
}
