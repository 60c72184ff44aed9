package integration

import (
	"fmt"
	"slices"
	"testing"

	"github.com/miekg/dns"

	"example.com/nodebridge/test/harness"
	"example.com/nodebridge/test/scenario"
)

func TestTheOutsideWorldWins(t *testing.T) {
	t.Parallel()
	shared.namespaces(t, "io", "prod", "corp", "acme")
	for i, name := range [][2]string{{"io", "docker"}, {"io", "github"}, {"prod", "shop"}, {"prod", "unasked"}, {"corp", "wiki"}, {"corp", "crm"}, {"acme", "git"}, {"acme", "registry"}} {
		shared.service(t, scenario.Service(name[0], name[1], fmt.Sprint("10.96.20.", i+1)))
	}
	world := harness.Answers(outsideIP, "docker.io", "github.io", "wiki.corp", "git.acme", "registry.hq.acme")
	start := func(t *testing.T, b harness.Behaviour, options string) (*server, *harness.Resolver, corefile) {
		up := resolver(t, b)
		file := writeFile(t, fmt.Sprintf("search default.svc.cluster.local hq.acme nodebridge.cluster.local\nnameserver %s\n", up.Addr.Addr()))
		c := corefile{cluster: shared, nodebridge: "upstream " + file + ";" + options}
		return serve(t, c), up, c
	}

	t.Run("and its last word stands", func(t *testing.T) {
		t.Parallel()
		s, up, c := start(t, world, "")
		want := answers{
			"docker.io": outsideIP, "docker.io AAAA": "NODATA", "github.io": outsideIP, "wiki.corp": outsideIP, "git.acme": outsideIP,
			"docker.io" + suffix: "NXDOMAIN", "docker.io.svc": "10.96.20.1", "docker": "10.96.20.1", "shop.prod": "10.96.20.3", "shop.prod" + suffix: "10.96.20.3",
			"registry": "NXDOMAIN", "registry" + suffix: "NXDOMAIN", "registry.acme": "10.96.20.8", "_http._tcp.docker.io SRV": "NODATA",
		}
		s.node.expect(t, want)
		contains(t, "_why", s.node.Ask("_why.docker.io TXT"), "exists outside", "docker.io.svc", "claim io")
		for range 20 {
			s.node.Ask("shop.prod")
		}
		if asked := len(up.Seen("shop.prod.")); asked > 2 {
			t.Errorf("the verdict was not remembered: %d questions went out", asked)
		}
		if seen := up.Seen("cluster.local."); len(seen) > 0 {
			t.Errorf("the cluster's search domains were taken for the site's: %v", seen)
		}

		up.Set(harness.Answers(outsideIP, "shop.prod", "registry.hq.acme"))
		s.node.await(t, "shop.prod", outsideIP)
		s.node.await(t, "docker.io", "10.96.20.1")

		up.Set(harness.Fails(dns.RcodeServerFailure))
		s.reload(t, c)
		asked := len(up.Seen("docker.io."))
		eventually(t, "a refresh has failed", true, func() bool {
			s.node.expect(t, answers{"docker.io": "10.96.20.1", "shop.prod" + suffix: "NXDOMAIN", "registry" + suffix: "NXDOMAIN"})
			return len(up.Seen("docker.io.")) > asked+1
		})
	})

	t.Run("when nobody can tell", func(t *testing.T) {
		t.Parallel()
		s, up, _ := start(t, harness.Silent, "claim corp")
		s.node.expect(t, answers{"shop.prod.svc": "10.96.20.3", "wiki.corp": "10.96.20.5", "redis.team-a": "10.96.2.1"})
		if seen := slices.Concat(up.Seen(".prod."), up.Seen(".svc."), up.Seen(".corp."), up.Seen(".team-a.")); len(seen) > 0 {
			t.Errorf("names that are surely ours waited on an upstream: %v", seen)
		}
		s.node.expectBoth(t, answers{"registry": "10.96.20.8"})
		reply := s.node.reply(t, "unasked.prod")
		contains(t, "the reply", harness.Summary(reply)+" "+harness.ExtendedError(reply), "SERVFAIL", "unasked.prod.svc", "claim prod")
		up.Set(world)
		s.node.await(t, "unasked.prod", "10.96.20.4")
		s.node.await(t, "registry", "NXDOMAIN")
	})

	t.Run("a fallback cannot speak for private names", func(t *testing.T) {
		t.Parallel()
		s, _, _ := start(t, harness.Silent, "fallback "+resolver(t, harness.Answers(outsideIP, "docker.io")).Addr.String())
		s.pod.expect(t, answers{"crm.corp": "NXDOMAIN"}) // and now that is in the cache
		s.node.expect(t, answers{"crm.corp": "SERVFAIL", "git.acme": "SERVFAIL", "shop.prod": "10.96.20.3", "docker.io": outsideIP})
	})

	t.Run("behind stock forward", func(t *testing.T) {
		t.Parallel()
		s := serve(t, corefile{cluster: shared, plugins: "forward . " + resolver(t, world).Addr.String()})
		s.node.expect(t, answers{"docker.io": outsideIP, "docker.io" + suffix: "NXDOMAIN", "shop.prod": "10.96.20.3"})
	})
}
