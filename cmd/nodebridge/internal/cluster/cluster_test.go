package cluster

import (
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
)

func meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceSystem}
}

func deployment(name, app string, args ...string) *appsv1.Deployment {
	d := &appsv1.Deployment{ObjectMeta: meta(name)}
	d.Spec.Template.Labels = map[string]string{"k8s-app": app}
	d.Spec.Template.Spec = corev1.PodSpec{
		Containers: []corev1.Container{{Name: "main", Args: args, VolumeMounts: []corev1.VolumeMount{
			{Name: "other", MountPath: "/etc"}, {Name: "config", MountPath: "/etc/coredns"}, {Name: "other", MountPath: "/etc/coredns/Core"},
		}}},
		Volumes: []corev1.Volume{{Name: "other"}, {Name: "config", VolumeSource: corev1.VolumeSource{
			ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}},
		}}},
	}
	return d
}

func coreDNS(name, app string) *appsv1.Deployment {
	return deployment(name, app, "-conf", "/etc/coredns/Corefile")
}

func TestFind(t *testing.T) {
	for name, c := range map[string]struct {
		objects    []runtime.Object
		name, want string
	}{
		"beside its autoscaler":     {[]runtime.Object{deployment("coredns-autoscaler", "scaler"), coreDNS("rke2-coredns", "dns")}, "", "kube-system/rke2-coredns"},
		"beside an external one":    {[]runtime.Object{coreDNS("a-coredns", "edge"), coreDNS("dns", "kube-dns")}, "", "kube-system/dns"},
		"two alike":                 {[]runtime.Object{coreDNS("coredns-a", "a"), coreDNS("coredns-b", "b")}, "", "(coredns-a, coredns-b); name one with --deployment"},
		"by name":                   {[]runtime.Object{coreDNS("coredns", "kube-dns"), coreDNS("odd", "odd")}, "odd", "kube-system/odd"},
		"by a wrong name":           {[]runtime.Object{coreDNS("coredns", "kube-dns")}, "odd", `found no CoreDNS Deployment named "odd"`},
		"by the name of another":    {[]runtime.Object{deployment("web", "web")}, "web", "is it CoreDNS?"},
		"kube-dns, which is not it": {[]runtime.Object{deployment("kube-dns", "kube-dns", "--domain=cluster.local")}, "", "found no CoreDNS Deployment"},
	} {
		found, err := Find(t.Context(), fake.NewClientset(c.objects...), metav1.NamespaceSystem, c.name)
		if got := fmt.Sprint(found, err); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestLiveCorefile(t *testing.T) {
	client := fake.NewClientset(coreDNS("coredns", "kube-dns"), &corev1.ConfigMap{ObjectMeta: meta("coredns"), Data: map[string]string{"Corefile": "text"}})
	if got, err := LiveCorefile(t.Context(), client, metav1.NamespaceSystem); got != "text" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAddress(t *testing.T) {
	service := func(name, ip, app string, port int32) *corev1.Service {
		return &corev1.Service{ObjectMeta: meta(name), Spec: corev1.ServiceSpec{
			ClusterIP: ip, Selector: map[string]string{"k8s-app": app}, Ports: []corev1.ServicePort{{Port: port}},
		}}
	}
	others := []runtime.Object{service("a-headless", "None", "kube-dns", 53), service("a-metrics", "10.0.0.1", "kube-dns", 9153), service("a-site", "10.0.0.2", "bind", 53)}
	dns := &CoreDNS{Deployment: coreDNS("coredns", "kube-dns")}
	for want, services := range map[string][]runtime.Object{
		"no Service": nil,
		"10.0.0.3":   {service("release", "10.0.0.3", "kube-dns", 53)},
		"10.0.0.10":  {service("a-upstream", "10.0.0.3", "kube-dns", 53), service("kube-dns", "10.0.0.10", "kube-dns", 53)},
	} {
		addr, err := dns.Address(t.Context(), fake.NewClientset(append(services, others...)...))
		if got := fmt.Sprint(addr, err); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
