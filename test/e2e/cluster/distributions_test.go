//go:build e2e

package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/nodebridge/test/lab"
)

var shortName = map[string]string{"glusterfs-server": "10.96.1.1", lab.OutsideName: lab.OutsideAddress}

// testKubeadmUpgrade runs the add-on phase, which is the part of `kubeadm upgrade` that touches CoreDNS.
func (c cluster) testKubeadmUpgrade(t *testing.T) {
	before, stockImage := c.snapshot(t), c.image(t)
	c.killInstall(t)
	c.nodebridge(t, "install", "--image", lab.Image)
	wantAnswers(t, c.digOn(lab.Node1), lab.ClusterDNS, shortName)
	installed := c.snapshot(t)

	_, err := c.TryOn(lab.CP, "kubeadm", "init", "phase", "addon", "coredns", "--config", filepath.Join(c.Dir, "k8s", "kubeadm.yaml"), "--kubeconfig", c.Kubeconfig)
	mention(t, fmt.Sprint(err), "start version")
	c.wantSnapshot(t, installed)

	// Under a tag that it knows, kubeadm puts back the stock image and the stock ConfigMap together.
	disguised := "lab.test/nodebridge" + stockImage[strings.LastIndex(stockImage, ":"):]
	for _, node := range lab.Nodes {
		c.On(t, node, "ctr", "-n", "k8s.io", "images", "tag", lab.Image, disguised)
	}
	c.system(t, "set", "image", "deployment/coredns", "coredns="+disguised)
	c.Script(t, "dns")
	c.WaitDNS(t)
	wantAnswers(t, c.digOn(lab.Node1), lab.ClusterDNS, map[string]string{"glusterfs-server": "NXDOMAIN", lab.OutsideName: lab.OutsideAddress})

	c.nodebridge(t, "uninstall")
	c.wantSnapshot(t, before)
}

// testK3sLayout gives CoreDNS what k3s does: one replica, a second file in its ConfigMap, and imports from
// a ConfigMap that the operator owns. Unlike k3s it keeps the lame-duck time, without which lookups fail in any rollout.
func (c cluster) testK3sLayout(t *testing.T) {
	c.system(t, "create", "configmap", "coredns-custom", "--from-literal=site.server=site.test:53 {\n hosts {\n  192.0.2.7 nas.site.test\n }\n}\n")
	c.setKey(t, "coredns", "NodeHosts", "192.168.77.11 node1.hosts.test\n")
	c.editCorefile(t, "coredns", "loadbalance\n}", `loadbalance
    hosts /etc/coredns/NodeHosts {
       reload 1s
       fallthrough
    }
    import /etc/coredns/custom/*.override
}
import /etc/coredns/custom/*.server`)
	c.system(t, "patch", "deployment/coredns", "-p", `{"spec": {"replicas": 1, "template": {"spec": {
		"containers": [{"name": "coredns", "readinessProbe": {"periodSeconds": 2}, "volumeMounts": [{"name": "custom", "mountPath": "/etc/coredns/custom"}]}],
		"volumes": [
			{"name": "config-volume", "configMap": {"items": [{"key": "Corefile", "path": "Corefile"}, {"key": "NodeHosts", "path": "NodeHosts"}]}},
			{"name": "custom", "configMap": {"name": "coredns-custom", "optional": true}}]}}}}`)
	c.WaitDNS(t)
	before, finish := c.snapshot(t), c.watchLookups(t)

	c.nodebridge(t, "install", "--image", lab.Image)
	wantAnswers(t, c.digOn(lab.Node2), lab.ClusterDNS, map[string]string{
		"glusterfs-server": "10.96.1.1", "node1.hosts.test": "192.168.77.11", "nas.site.test": "192.0.2.7",
	})

	// k3s goes on writing NodeHosts to the stock ConfigMap. A change to the pod makes the kubelet look at once.
	c.setKey(t, "coredns", "NodeHosts", "192.168.77.12 node2.hosts.test\n")
	c.system(t, "annotate", "pods", "-l", "k8s-app=kube-dns", "--field-selector=status.phase=Running", "sync=now")
	wantAnswers(t, c.digOn(lab.Node2), lab.ClusterDNS, map[string]string{"node2.hosts.test": "192.168.77.12"})

	// An update keeps the operator's edit.
	c.editCorefile(t, "coredns-nodebridge", "upstream /etc/resolv.conf", "upstream /etc/resolv.conf\nprefer team-b")
	c.nodebridge(t, "install", "--image", lab.Image, "--members-for-pods")
	wantAnswers(t, c.digOn(lab.Node2), lab.ClusterDNS, map[string]string{"redis": "10.96.2.2"})
	wantAnswers(t, c.digInPod(t), lab.ClusterDNS, map[string]string{"orphan-0.missing.default.svc.cluster.local": c.podIP(t, "default", "orphan-0")})

	mention(t, c.nodebridge(t, "uninstall"), "prefer team-b")
	finish()
	c.wantSnapshot(t, before)
}

// testKustomize uses the overlay as the manual says: from a kustomization that names the image.
func (c cluster) testKustomize(t *testing.T) {
	dir := t.TempDir()
	run(t, c.Root, "cp", "-r", "manifests", dir)
	kustomization := "resources: [manifests/kubeadm]\nimages: [{name: nodebridge.invalid/nodebridge, newName: lab.test/nodebridge, newTag: e2e}]\n"
	if err := os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(kustomization), 0o644); err != nil {
		t.Fatal(err)
	}
	c.system(t, "delete", "deployment/coredns")
	c.Script(t, "dns")
	c.Kubectl(t, "apply", "--server-side", "--force-conflicts", "-k", dir)
	c.WaitDNS(t)
	for _, node := range lab.Nodes {
		wantAnswers(t, c.digOn(node), lab.ClusterDNS, shortName)
	}
	mention(t, c.refused(t, "install", "--image", lab.Image), "has nodebridge already")
	mention(t, c.refused(t, "uninstall"), "no record")
}
