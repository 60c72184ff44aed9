//go:build e2e

package cluster

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/nodebridge/test/lab"
)

func (c cluster) testLifeCycle(t *testing.T) {
	before, names, inPod := c.snapshot(t), c.scenarioNames(t), c.digInPod(t)
	// Stock's answers to a pod, once it knows the last of the scenario's endpoints.
	wantAnswers(t, inPod, lab.ClusterDNS, map[string]string{
		"gluster.storage.svc.cluster.local": names["gluster"], "rethink-headless.default.svc.cluster.local": names["rethink-headless"],
	})
	stock, err := ask(inPod, lab.ClusterDNS, slices.Collect(maps.Keys(names)))
	if err != nil || len(stock) != len(names) || stock["glusterfs-server"] != "NXDOMAIN" {
		t.Fatalf("stock gives a pod %v: %v", stock, err)
	}
	finish := c.watchLookups(t)

	mention(t, c.nodebridge(t, "install", "--image", lab.Image), "edit configmap coredns-nodebridge", "dig @"+lab.ClusterDNS)
	c.wantFromEveryReplica(t, names)
	wantAnswers(t, inPod, lab.ClusterDNS, stock)
	c.wantAlertsMetrics(t)

	generation := []string{"get", "deployment/coredns", "-o", "jsonpath={.metadata.generation}"}
	first := c.system(t, generation...)
	mention(t, c.nodebridge(t, "install", "--image", lab.Image), "already")
	if second := c.system(t, generation...); second != first {
		t.Errorf("a second install moved the Deployment from generation %s to %s", first, second)
	}

	c.Kubectl(t, "delete", "pod", "rethink-0")
	var moved string
	lab.Eventually(t, time.Minute, func() (err error) {
		moved, err = c.TryKubectl("get", "pod", "rethink-0", "-o", "jsonpath={.status.podIP}")
		if err == nil && (moved == "" || moved == names["rethink-0"]) {
			err = fmt.Errorf("rethink-0 has the address %q", moved)
		}
		return err
	})
	c.wantFromEveryReplica(t, map[string]string{"rethink-0": moved, "rethink-0.rethink-headless": moved})

	c.system(t, "rollout", "restart", "deployment/coredns")
	c.system(t, "rollout", "status", "deployment/coredns", "--timeout=90s")

	c.nodebridge(t, "uninstall")
	finish()
	c.wantSnapshot(t, before)
	wantAnswers(t, c.digOn(lab.Node1), lab.ClusterDNS, map[string]string{"glusterfs-server": "NXDOMAIN", "redis.team-a.svc.cluster.local": "10.96.2.1"})
}

func (c cluster) testMistakes(t *testing.T) {
	pods := []string{"get", "pods", "-l", "k8s-app=kube-dns", "-o", "name"}
	before, podsBefore := c.snapshot(t), c.system(t, pods...)
	stockImage := c.image(t)

	mention(t, c.nodebridge(t, "install", "--image", lab.Image, "--node-agent", "--dry-run"), "+    nodebridge {", "image: "+lab.Image, "kind: DaemonSet")
	mention(t, c.refused(t, "install", "--image", "lab.test/absent:1"), "cannot get the image lab.test/absent:1", "Rolled back")
	mention(t, c.refused(t, "install", "--image", stockImage), "This image has no nodebridge in it", "Rolled back")
	c.wantSnapshot(t, before)

	// Only CoreDNS itself can tell that this line is wrong.
	c.editCorefile(t, "coredns", "loadbalance", "loadbalance sideways")
	mention(t, c.refused(t, "install", "--image", lab.Image), "sideways", "Rolled back")
	c.editCorefile(t, "coredns", "loadbalance sideways", "loadbalance")

	if got := c.system(t, pods...); got != podsBefore {
		t.Errorf("CoreDNS's pods were replaced: from\n%s\nto\n%s", podsBefore, got)
	}
}

const noTrialPod = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: no-bare-pods}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}
  validations: [{expression: has(object.metadata.ownerReferences)}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-bare-pods}
spec: {policyName: no-bare-pods, validationActions: [Deny]}
`

// testFailedRollout forbids the trial pod, so that a wrong image reaches the Deployment.
func (c cluster) testFailedRollout(t *testing.T) {
	c.Apply(t, noTrialPod)
	lab.Eventually(t, settle, func() error {
		if _, err := c.TryKubectl("run", "bare", "--image", lab.Busybox, "--dry-run=server"); err == nil {
			return errors.New("the policy is not in force")
		}
		return nil
	})
	before, finish := c.snapshot(t), c.watchLookups(t)
	mention(t, c.refused(t, "install", "--image", "lab.test/absent:1"), "Rolling out", "cannot get the image", "Rolled back")
	finish()
	c.wantSnapshot(t, before)
	c.Kubectl(t, "delete", "validatingadmissionpolicybinding", "no-bare-pods")
}

// killInstall ends an install in the middle of its rollout.
func (c cluster) killInstall(t *testing.T) {
	log, kill := c.Start(t, lab.CP, c.build.nodebridge, "install", "--image", lab.Image)
	defer kill()
	lab.Eventually(t, time.Minute, func() error {
		out, err := os.ReadFile(log)
		if err == nil && !strings.Contains(string(out), "Rolling out") {
			err = fmt.Errorf("install has not begun its rollout:\n%s", out)
		}
		return err
	})
}

func (c cluster) testLoopback(t *testing.T) {
	before := c.snapshot(t)
	for _, node := range lab.Nodes {
		c.WriteFile(t, node, "/etc/resolv.conf", "nameserver 127.0.1.1\n")
	}
	c.system(t, "delete", "pods", "-l", "k8s-app=kube-dns", "--grace-period=1")
	lab.Eventually(t, time.Minute, func() error {
		log, err := c.TryKubectl("-n", "kube-system", "logs", "-l", "k8s-app=kube-dns", "--previous")
		if err == nil && strings.Count(log, "plugin/loop: Loop") < 2 {
			err = fmt.Errorf("stock has not crashed on both nodes:\n%s", log)
		}
		return err
	})

	mention(t, c.refused(t, "install", "--image", lab.Image), "127.0.1.1", "loopback", "--fallback", "Rolled back")
	c.wantSnapshot(t, before)

	c.nodebridge(t, "install", "--image", lab.Image, "--fallback", lab.SiteResolver)
	wantAnswers(t, c.digInPod(t), lab.ClusterDNS, map[string]string{lab.OutsideName: lab.OutsideAddress, "redis.team-a.svc.cluster.local": "10.96.2.1"})
	mention(t, c.Kubectl(t, "exec", "client", "--", "nslookup", "-type=a", lab.OutsideName), "Address: "+lab.OutsideAddress)
}

// testBackToTheCrash follows testLoopback.
func (c cluster) testBackToTheCrash(t *testing.T) {
	mention(t, c.nodebridge(t, "uninstall"), "nodebridge is uninstalled")
	if left := c.system(t, "get", "configmaps,clusterroles,clusterrolebindings", "-o", "name"); strings.Contains(left, "nodebridge") || c.image(t) == lab.Image {
		t.Errorf("uninstall left the image %s, and:\n%s", c.image(t), left)
	}
}

// testAirGap follows testLoopback. The nodes name a resolver that is not there.
func (c cluster) testAirGap(t *testing.T) {
	const nobody = "192.168.77.99"
	for _, node := range lab.Nodes {
		c.WriteFile(t, node, "/etc/resolv.conf", "nameserver "+nobody+"\n")
	}
	mention(t, c.refused(t, "install", "--image", lab.Image, "--fallback="), nobody, "--allow-no-upstream", "Rolled back")
	mention(t, c.nodebridge(t, "install", "--image", lab.Image, "--fallback=", "--allow-no-upstream"), "Warning: CoreDNS on node")
	wantAnswers(t, c.digOn(lab.Node1), lab.ClusterDNS, map[string]string{"glusterfs-server": "10.96.1.1"})
}
