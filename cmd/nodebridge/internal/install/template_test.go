package install

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

func TestEveryShapeOfVolume(t *testing.T) {
	const (
		mounted = `{args: [-conf, /etc/coredns/Corefile], volumeMounts: [{name: config, mountPath: /etc/coredns/}]}`
		ours    = `{name: coredns-nodebridge, items: [{key: Corefile, path: Corefile}]}`
	)
	for name, c := range map[string]struct{ container, from, to string }{
		"kubeadm": {mounted, `configMap: {name: coredns, items: [{key: Corefile, path: Corefile}]}`, `configMap: ` + ours},
		"k3s": {mounted,
			`configMap: {name: coredns, items: [{key: Corefile, path: Corefile}, {key: NodeHosts, path: NodeHosts}]}`,
			`projected: {sources: [configMap: {name: coredns, items: [{key: NodeHosts, path: NodeHosts}]}, configMap: ` + ours + `]}`},
		"all keys": {mounted, `configMap: {name: coredns}`,
			`projected: {sources: [configMap: {name: coredns, optional: true, items: [{key: NodeHosts, path: NodeHosts}]}, configMap: ` + ours + `]}`},
		"projected": {mounted,
			`projected: {sources: [configMap: {name: coredns, items: [{key: Corefile, path: Corefile}]}, secret: {name: tls}]}`,
			`projected: {sources: [secret: {name: tls}, configMap: ` + ours + `]}`},
		"one file, renamed": {`{args: [--conf=main.conf], workingDir: /srv, volumeMounts: [{name: config, mountPath: /srv/main.conf, subPath: a/b}]}`,
			`configMap: {name: coredns, items: [{key: Corefile, path: a/b, mode: 292}]}`,
			`configMap: {name: coredns-nodebridge, items: [{key: Corefile, path: a/b, mode: 292}]}`},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			d := w.deployment()
			spec := &d.Spec.Template.Spec
			spec.Containers[1], spec.Volumes[0] = corev1.Container{Name: "coredns", Image: stockImage}, corev1.Volume{Name: "config"}
			w.ok(nil, yaml.Unmarshal([]byte(c.container), &spec.Containers[1]))
			w.ok(nil, yaml.Unmarshal([]byte(c.from), &spec.Volumes[0]))
			w.ok(plane.Client.AppsV1().Deployments(w.namespace).Update(t.Context(), d, metav1.UpdateOptions{}))
			stock := w.snapshot()

			w.succeeds(plain)
			want, got := corev1.Volume{Name: "config"}, w.deployment().Spec.Template.Spec.Volumes[0]
			w.ok(nil, yaml.Unmarshal([]byte(c.to), &want))
			if diff := cmp.Diff(want, got, cmp.FilterPath(func(p cmp.Path) bool { return p.Last().String() == ".DefaultMode" }, cmp.Ignore())); diff != "" {
				t.Error(diff)
			}
			w.succeeds(uninstalling)
			w.wantSnapshot(stock)
		})
	}
}
