// Package cluster finds a cluster's CoreDNS, and the Corefile that it reads.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
)

// ErrNoCoreDNS tells that Find saw no such Deployment.
var ErrNoCoreDNS = errors.New("found no CoreDNS Deployment")

// CoreDNS is a Deployment of CoreDNS, with nodebridge or without.
type CoreDNS struct {
	Deployment *appsv1.Deployment
	// Container runs CoreDNS, and finds its Corefile at Path within Volume.
	Container, Volume, Path string
}

func (c *CoreDNS) String() string {
	return fmt.Sprintf("Deployment %s/%s", c.Deployment.Namespace, c.Deployment.Name)
}

// Find returns the CoreDNS of a namespace. With no name, it goes by what the Deployments look like.
func Find(ctx context.Context, client kubernetes.Interface, namespace, name string) (*CoreDNS, error) {
	list, err := client.AppsV1().Deployments(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the Deployments of %s: %w", namespace, err)
	}
	var found []*CoreDNS
	for i := range list.Items {
		d := &list.Items[i]
		c := locate(d)
		switch {
		case name == d.Name && c == nil:
			return nil, fmt.Errorf("no container of Deployment %s/%s has a -conf argument that names a file in a volume; is it CoreDNS?", namespace, name)
		case name == d.Name:
			return c, nil
		case name == "" && c != nil && looksLikeCoreDNS(c):
			found = append(found, c)
		}
	}
	if len(found) > 1 && slices.ContainsFunc(found, isClusterDNS) {
		found = slices.DeleteFunc(found, func(c *CoreDNS) bool { return !isClusterDNS(c) })
	}
	switch len(found) {
	case 0:
		if name != "" {
			return nil, fmt.Errorf("%w named %q in namespace %s", ErrNoCoreDNS, name, namespace)
		}
		return nil, fmt.Errorf("%w in namespace %s", ErrNoCoreDNS, namespace)
	case 1:
		return found[0], nil
	}
	var names []string
	for _, c := range found {
		names = append(names, c.Deployment.Name)
	}
	return nil, fmt.Errorf("namespace %s has several CoreDNS Deployments (%s); name one with --deployment", namespace, strings.Join(names, ", "))
}

func isClusterDNS(c *CoreDNS) bool { return c.Deployment.Spec.Template.Labels["k8s-app"] == "kube-dns" }

func looksLikeCoreDNS(c *CoreDNS) bool {
	return isClusterDNS(c) || strings.Contains(c.Deployment.Name, "coredns") || c.Container == "coredns"
}

// LiveCorefile returns the Corefile that the CoreDNS in a namespace reads.
func LiveCorefile(ctx context.Context, client kubernetes.Interface, namespace string) (string, error) {
	c, err := Find(ctx, client, namespace, "")
	if err != nil {
		return "", err
	}
	source, err := c.Source(ctx, client, *c.VolumeIn(&c.Deployment.Spec.Template.Spec))
	return source.Text, err
}

// ContainerIn returns CoreDNS's container within a copy of the Deployment's pod spec.
func (c *CoreDNS) ContainerIn(spec *corev1.PodSpec) *corev1.Container {
	return &spec.Containers[slices.IndexFunc(spec.Containers, func(o corev1.Container) bool { return o.Name == c.Container })]
}

// VolumeIn returns the Corefile's volume within a copy of the Deployment's pod spec.
func (c *CoreDNS) VolumeIn(spec *corev1.PodSpec) *corev1.Volume {
	return &spec.Volumes[slices.IndexFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == c.Volume })]
}

// Address returns the cluster DNS address: that of the Service on port 53 which selects CoreDNS's pods.
func (c *CoreDNS) Address(ctx context.Context, client kubernetes.Interface) (netip.Addr, error) {
	list, err := client.CoreV1().Services(c.Deployment.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return netip.Addr{}, fmt.Errorf("list the Services of %s: %w", c.Deployment.Namespace, err)
	}
	var best netip.Addr
	for _, s := range list.Items {
		addr, err := netip.ParseAddr(s.Spec.ClusterIP)
		if err != nil || len(s.Spec.Selector) == 0 ||
			!labels.SelectorFromSet(s.Spec.Selector).Matches(labels.Set(c.Deployment.Spec.Template.Labels)) ||
			!slices.ContainsFunc(s.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == 53 }) {
			continue
		}
		// NodeLocal DNSCache adds a second Service, which is not the one that the kubelet names.
		if s.Name == "kube-dns" {
			return addr, nil
		}
		best = cmp.Or(best, addr)
	}
	if !best.IsValid() {
		return best, fmt.Errorf("no Service with a cluster IP and port 53 selects the pods of %s", c)
	}
	return best, nil
}
