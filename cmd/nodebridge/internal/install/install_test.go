package install

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"example.com/nodebridge/cmd/nodebridge/internal/agent"
	"example.com/nodebridge/test/controlplane"
)

func list(values ...string) *[]string { return new(values) }

var (
	plain  = installing(request{image: new(goodImage)})
	first  = installing(request{image: new(goodImage), fallbacks: list("192.0.2.1"), nodes: list("10.0.0.0/8")})
	update = installing(request{image: new(newerImage), fallbacks: list("192.0.2.2"), membersForPods: new(true)})
)

func TestInstallAndUninstall(t *testing.T) {
	w := newWorld(t)
	stock, strategy := w.snapshot(), w.deployment().Spec.Strategy
	w.succeeds(first, "edit configmap coredns-nodebridge", "lameduck")
	mention(t, w.corefile(configName), "hosts /etc/coredns/NodeHosts", "upstream /etc/resolv.conf", "fallback 192.0.2.1", "nodes 10.0.0.0/8")
	if w.corefile("coredns") != stockCorefile {
		t.Error("the stock Corefile was changed")
	}
	if diff := cmp.Diff(strategy, w.deployment().Spec.Strategy); diff != "" {
		t.Error(diff)
	}

	w.onWrite = func(r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/clusterroles") { // it is there, so that is refused
			t.Errorf("a second install sent %s %s", r.Method, r.URL.Path)
		}
	}
	w.succeeds(first, "already")
	w.succeeds(plain, "already")
	w.onWrite = nil

	w.succeeds(uninstalling)
	w.wantSnapshot(stock)
	w.succeeds(uninstalling, "nothing to do")
}

func TestTheOnlyReplicaOutlivesTheSwitch(t *testing.T) {
	w := newWorld(t)
	w.podLog = func(pod string) string {
		if update := w.deployment().Spec.Strategy.RollingUpdate; pod != trialName && update.MaxUnavailable.IntValue() != 0 {
			t.Errorf("the rollout ran with %v", update)
		}
		return ""
	}
	w.succeeds(plain)
}

func TestUpdateKeepsTheOperatorsEdits(t *testing.T) {
	w := newWorld(t)
	w.succeeds(first)
	w.edit(configName, "fallback 192.0.2.1", "fallback 192.0.2.1 192.0.2.9\n        prefer storage # ours")
	w.edit("coredns", "fallthrough", "ttl 9\nfallthrough")
	w.patchDeployment(`{"spec": {"template": {"spec": {"schedulerName": "mine"}}}}`)

	w.succeeds(update, "ConfigMap "+w.namespace+"/coredns has changed")
	mention(t, w.corefile(configName), "fallback 192.0.2.2 192.0.2.9\n", "prefer storage # ours", "nodes 10.0.0.0/8", "members_for_pods")
	w.succeeds(installing(request{image: new(newerImage), nodes: list(), membersForPods: new(false)}))
	if text := w.corefile(configName); strings.Contains(text, "nodes") || strings.Contains(text, "members_for_pods") {
		t.Errorf("the options were not cleared:\n%s", text)
	}

	w.succeeds(uninstalling, "prefer storage # ours")
	if spec := w.deployment().Spec.Template.Spec; spec.SchedulerName != "mine" || spec.Containers[1].Image != stockImage {
		t.Errorf("uninstall left %+v", spec)
	}
}

func TestFailuresRollBack(t *testing.T) {
	const strandedLog = "[WARNING] " + logStranded + ": 127.0.1.1 is loopback\n"
	for name, c := range map[string]struct {
		image, want string
		podLog      func(string) string
		rolledOut   bool
	}{
		"no such image":        {image: absentImage, want: "cannot get the image"},
		"crash in the rollout": {image: crashesLater, want: "panic: boom", podLog: func(string) string { return "panic: boom" }, rolledOut: true},
		"no upstream":          {image: newerImage, want: "127.0.1.1 is loopback", podLog: func(string) string { return strandedLog }},
		"no upstream on one node": {image: newerImage, want: "--allow-no-upstream", rolledOut: true, podLog: func(pod string) string {
			if pod == trialName {
				return ""
			}
			return strandedLog
		}},
	} {
		for _, installed := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/installed=%v", name, installed), func(t *testing.T) {
				w := newWorld(t)
				if installed {
					w.succeeds(plain)
				}
				w.podLog = c.podLog
				w.changesNothing(installing(request{image: new(c.image), nodes: list("10.9.0.0/16")}), c.want, "Rolled back")
				if got := slices.Contains(w.images, c.image); got != c.rolledOut {
					t.Errorf("the images rolled out were %v", w.images)
				}
			})
		}
	}

	for name, r := range map[string]request{
		"a fallback": {image: new(goodImage), fallbacks: list("192.0.2.1")},
		"an air gap": {image: new(goodImage), allowNoUpstream: new(true)},
	} {
		t.Run("not with "+name, func(t *testing.T) {
			w := newWorld(t)
			w.podLog = func(string) string { return strandedLog }
			w.succeeds(installing(r), "Warning: CoreDNS")
			w.succeeds(installing(request{image: new(newerImage)}))
		})
	}

	t.Run("never ready", func(t *testing.T) {
		w := newWorld(t)
		stock := w.snapshot()
		out, _ := w.run(session{timeout: 50 * time.Millisecond}, installing(request{image: new(neverReady)}))
		mention(t, out, "gave up after", "Rolled back")
		w.wantSnapshot(stock)
	})
}

func TestAnEditDuringTheTrialIsNotLost(t *testing.T) {
	w := newWorld(t)
	w.succeeds(plain)
	w.onWrite = func(r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/pods") {
			w.edit(configName, "fallthrough", "fallthrough # mine")
		}
	}
	if out, err := w.run(session{}, update); err == nil || !strings.Contains(w.corefile(configName), "# mine") {
		t.Errorf("the edit was overwritten:\n%s", out)
	}
}

// A command is killed before each of its writes in turn. Either command must then end where it does with no interruption.
func TestEitherCommandFinishesAnInterruptedOne(t *testing.T) {
	type command = func(*session, context.Context) error
	fails := installing(request{image: new(crashesLater), fallbacks: list("192.0.2.3")})
	for name, c := range map[string]struct{ before, killed, next command }{
		"install, install":     {nil, first, first},
		"install, uninstall":   {nil, first, uninstalling},
		"update, update":       {first, update, update},
		"update, uninstall":    {first, update, uninstalling},
		"rollback, install":    {first, fails, first},
		"uninstall, uninstall": {first, uninstalling, uninstalling},
		"uninstall, install":   {first, uninstalling, first},
	} {
		t.Run(name, func(t *testing.T) {
			prepare := func() *world {
				w := newWorld(t)
				if c.before != nil {
					w.succeeds(c.before)
				}
				return w
			}
			w := prepare()
			w.succeeds(c.next)
			want := w.snapshot()

			for writes := 0; !t.Failed(); writes++ {
				w := prepare()
				w.writesLeft = writes
				out, _ := w.run(session{}, c.killed)
				finished := w.writesLeft > 0
				w.writesLeft = -1
				w.succeeds(c.next)
				if w.wantSnapshot(want); t.Failed() {
					t.Logf("it was killed after %d writes:\n%s", writes, out)
				}
				if finished {
					return
				}
			}
		})
	}
}

func TestAClusterUpgradePutsStockBack(t *testing.T) {
	const upgraded = "example.test/coredns:upgraded"
	upgrade := func(w *world) {
		d := w.stock()
		d.Spec.Template.Spec.Containers[1].Image = upgraded
		w.ok(plane.Client.AppsV1().Deployments(w.namespace).Update(t.Context(), d, metav1.UpdateOptions{}))
	}
	for _, reinstall := range []bool{false, true} {
		w := newWorld(t)
		w.succeeds(first)
		w.edit(configName, "fallthrough", "fallthrough # mine")
		upgrade(w)
		want := w.deployment().Spec
		if reinstall {
			out, _ := w.run(session{}, installing(request{image: new(absentImage)}))
			mention(t, out, "Rolled back")
			w.succeeds(plain)
			mention(t, w.corefile(configName), "# mine", "fallback 192.0.2.1")
		}
		w.succeeds(uninstalling)
		if diff := cmp.Diff(want, w.deployment().Spec); diff != "" {
			t.Error(diff)
		}
	}
}

func TestUninstallWhenStockDoesNotRun(t *testing.T) {
	t.Run("as before", func(t *testing.T) {
		w := newWorld(t)
		w.crashes = stockImage
		w.patchDeployment(`{"spec": {"minReadySeconds": 1}}`)
		stock := w.snapshot()
		w.succeeds(first)
		w.succeeds(uninstalling, "as it did not before")
		w.wantSnapshot(stock)
	})
	t.Run("since the install", func(t *testing.T) {
		w := newWorld(t)
		stock := w.snapshot()
		w.succeeds(first)
		w.crashes = stockImage
		if out, err := w.run(session{}, uninstalling); err == nil {
			t.Errorf("it reported success:\n%s", out)
		}
		w.wantSnapshot(stock)
	})
}

func TestDryRun(t *testing.T) {
	w := newWorld(t)
	dryRun := func(command func(*session, context.Context) error, wants ...string) {
		w.onWrite = func(r *http.Request) { t.Errorf("a dry run sent %s %s", r.Method, r.URL.Path) }
		out, _ := w.run(session{dryRun: true}, command)
		mention(t, out, append(wants, "nothing was changed")...)
		w.onWrite = nil
	}
	dryRun(first, "-    forward . /etc/resolv.conf", "+        fallback 192.0.2.1", "+    image: "+goodImage, "list and watch Nodes")
	w.succeeds(first)
	dryRun(uninstalling, "+    image: "+stockImage, "would be deleted")

	w.ok(plane.Client.CoreV1().Services(w.namespace).Create(t.Context(), &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "kube-dns"},
		Spec: corev1.ServiceSpec{Selector: w.stock().Spec.Selector.MatchLabels, Ports: []corev1.ServicePort{{Port: 53, Protocol: corev1.ProtocolUDP}}}}, metav1.CreateOptions{}))
	dryRun(installing(request{nodeAgent: new(true)}), "kind: DaemonSet", "image: "+goodImage)
	w.ok(plane.Client.AppsV1().DaemonSets(w.namespace).Create(t.Context(), agent.DaemonSet(agent.Options{Namespace: w.namespace, Image: goodImage}), metav1.CreateOptions{}))
	dryRun(update, "The node agent would stay, with the image "+newerImage)
	dryRun(uninstalling, "would be unwired")
}

func TestAnUpdateNeedsNoImage(t *testing.T) {
	w := newWorld(t)
	wantImage := func(want string) {
		t.Helper()
		if got := w.deployment().Spec.Template.Spec.Containers[1].Image; got != want {
			t.Errorf("the image is %s, want %s", got, want)
		}
	}
	w.succeeds(plain)
	w.patchDeployment(`{"spec": {"template": {"spec": {"containers": [{"name": "coredns", "image": "` + newerImage + `"}]}}}}`)
	w.succeeds(installing(request{membersForPods: new(true)}), "members_for_pods")
	wantImage(newerImage)

	w.writesLeft = 1
	_, _ = w.run(session{}, plain)
	wantImage(newerImage)
	w.writesLeft = -1
	w.succeeds(installing(request{}))
	wantImage(goodImage)
}

func TestNodesThatAreLeftOut(t *testing.T) {
	w := newWorld(t)
	for name, address := range map[string]string{"near": "192.168.77.11", "far": "192.168.99.11"} {
		w.ok(plane.Client.CoreV1().Nodes().Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name},
			Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address}}}}, metav1.CreateOptions{}))
		t.Cleanup(func() {
			w.ok(nil, plane.Client.CoreV1().Nodes().Delete(context.Background(), name, metav1.DeleteOptions{}))
		})
	}
	w.changesNothing(installing(request{image: new(goodImage), nodes: list("192.168.78.0/24")}), "no Node has an address in --nodes 192.168.78.0/24")
	w.succeeds(installing(request{image: new(goodImage), nodes: list("192.168.77.0/24")}), "get no short names: far.")
	w.edit(configName, "192.168.77.0/24", "192.168.78.0/24") // an edit may be meant
	w.succeeds(plain, "get no short names: far, near.")
	if out, err := w.run(session{}, installing(request{nodes: list("192.168.0.0/16")})); err != nil || strings.Contains(out, "no short names") {
		t.Errorf("with every Node in range:\n%s", out)
	}
}

func TestRefusals(t *testing.T) {
	remove := func(w *world, api deleter, name string) {
		w.ok(nil, api.Delete(w.t.Context(), name, metav1.DeleteOptions{}))
	}
	t.Run("no rights", func(t *testing.T) {
		w := newWorld(t)
		var err error
		w.config, err = clientcmd.BuildConfigFromFlags("", plane.Kubeconfig(controlplane.Stock))
		w.ok(nil, err)
		w.changesNothing(plain, "patch deployments in "+w.namespace, "create clusterroles", "list nodes")
		w.changesNothing(uninstalling, "delete clusterrolebindings")
	})
	t.Run("no CoreDNS", func(t *testing.T) {
		w := newWorld(t)
		remove(w, plane.Client.AppsV1().Deployments(w.namespace), "coredns")
		w.changesNothing(plain, "found no CoreDNS Deployment in namespace "+w.namespace, "--deployment")
		w.changesNothing(uninstalling, "found no CoreDNS Deployment")
	})
	t.Run("no image", func(t *testing.T) {
		newWorld(t).changesNothing(installing(request{}), "--image is required")
	})
	t.Run("paused", func(t *testing.T) {
		w := newWorld(t)
		w.patchDeployment(`{"spec": {"paused": true}}`)
		w.changesNothing(plain, "rollout resume")
	})
	t.Run("an option of forward", func(t *testing.T) {
		w := newWorld(t)
		w.edit("coredns", "resolv.conf", "resolv.conf {\nprefer_udp\n}")
		w.changesNothing(plain, `"prefer_udp" (line 7)`, "--keep-forward")
		w.changesNothing(installing(request{image: new(goodImage), keepForward: true, fallbacks: list("192.0.2.1")}), "delete this forward line")
		w.succeeds(installing(request{image: new(goodImage), keepForward: true}))
		w.succeeds(installing(request{image: new(newerImage)}))
		mention(t, w.corefile(configName), "prefer_udp")
	})
	t.Run("a bad edit", func(t *testing.T) {
		w := newWorld(t)
		w.succeeds(plain)
		w.edit(configName, "upstream", "upstraem\x1b[2J")
		w.changesNothing(update, "unknown option", "Corefile:7")
	})
	t.Run("the stock ConfigMap is gone", func(t *testing.T) {
		w := newWorld(t)
		w.succeeds(plain)
		remove(w, plane.Client.CoreV1().ConfigMaps(w.namespace), "coredns")
		w.changesNothing(uninstalling, "which is missing")
	})
	t.Run("the record is gone", func(t *testing.T) {
		w := newWorld(t)
		w.succeeds(plain)
		remove(w, plane.Client.CoreV1().ConfigMaps(w.namespace), recordName)
		w.changesNothing(plain, "Going back by hand")
		w.changesNothing(uninstalling, "Going back by hand")
	})
}

func TestOurConfigMapIsMadeAgain(t *testing.T) {
	w := newWorld(t)
	w.succeeds(first)
	want := w.snapshot()
	w.ok(nil, plane.Client.CoreV1().ConfigMaps(w.namespace).Delete(t.Context(), configName, metav1.DeleteOptions{}))
	w.succeeds(plain)
	w.wantSnapshot(want)
}

func TestStranded(t *testing.T) {
	for log, want := range map[string]string{
		"[WARNING] " + logStranded + ": why\n":                             "no usable upstream: why",
		"[WARNING] " + logStranded + "\n[INFO] " + logRecovered + "\n":     "",
		"[INFO] 10.0.0.1:53 - 1 \"A IN [x] " + logStranded + ". udp 1\"\n": "",
	} {
		if got := stranded(log); got != want {
			t.Errorf("stranded(%q) = %q", log, got)
		}
	}
}

func TestFlagsAreChecked(t *testing.T) {
	for want, r := range map[string]request{
		"is no image name":            {image: new("two words")},
		`--fallback "dns.example"`:    {image: new(goodImage), fallbacks: list("dns.example")},
		`--fallback "/a }\nlog"`:      {image: new(goodImage), fallbacks: list("/a }\nlog")},
		`--nodes "10.0.0.0/33"`:       {image: new(goodImage), nodes: list("10.0.0.0/33")},
		`--nodes "fe80::1%a\nreload"`: {image: new(goodImage), nodes: list("fe80::1%a\nreload")},
	} {
		if err := r.validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
