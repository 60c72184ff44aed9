package cluster

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// locate follows a container's -conf argument to a volume. It returns nil if none leads to one.
func locate(d *appsv1.Deployment) *CoreDNS {
	for _, container := range d.Spec.Template.Spec.Containers {
		conf := confArgument(slices.Concat(container.Command, container.Args))
		if conf == "" {
			continue
		}
		if !path.IsAbs(conf) {
			conf = path.Join("/", container.WorkingDir, conf)
		}
		var found *CoreDNS
		longest := 0
		for _, mount := range container.VolumeMounts {
			dir := path.Join("/", mount.MountPath)
			if rest, ok := strings.CutPrefix(path.Clean(conf)+"/", dir+"/"); ok && len(dir) > longest {
				found, longest = &CoreDNS{d, container.Name, mount.Name, path.Join(mount.SubPath, rest)}, len(dir)
			}
		}
		if found != nil {
			return found
		}
	}
	return nil
}

func confArgument(args []string) string {
	for i, arg := range args {
		switch name, value, hasValue := strings.Cut(arg, "="); {
		case name != "-conf" && name != "--conf":
		case hasValue:
			return value
		case i+1 < len(args):
			return args[i+1]
		}
	}
	return ""
}

// Projections returns what a ConfigMap volume or a projected one is made of, as a copy.
func Projections(volume corev1.Volume) []corev1.VolumeProjection {
	switch v := volume.DeepCopy(); {
	case v.ConfigMap != nil:
		return []corev1.VolumeProjection{{ConfigMap: &corev1.ConfigMapProjection{
			LocalObjectReference: v.ConfigMap.LocalObjectReference, Items: v.ConfigMap.Items, Optional: v.ConfigMap.Optional,
		}}}
	case v.Projected != nil:
		return v.Projected.Sources
	}
	return nil
}

// Source is where a Corefile comes from.
type Source struct {
	ConfigMap *corev1.ConfigMap
	Text      string
	// Index is the ConfigMap's place among the volume's Projections.
	Index int
}

// Source reads the Corefile that CoreDNS would find in a volume.
func (c *CoreDNS) Source(ctx context.Context, client kubernetes.Interface, volume corev1.Volume) (Source, error) {
	namespace := c.Deployment.Namespace
	var tried []string
	for i, p := range slices.Backward(Projections(volume)) { // of two files with one path, the kubelet keeps the last
		if p.ConfigMap == nil {
			continue
		}
		key := c.Path
		if items := p.ConfigMap.Items; len(items) > 0 {
			at := slices.IndexFunc(items, func(item corev1.KeyToPath) bool { return path.Clean(item.Path) == c.Path })
			if at < 0 {
				continue
			}
			key = items[at].Key
		}
		tried = append(tried, fmt.Sprintf("key %q of ConfigMap %s/%s", key, namespace, p.ConfigMap.Name))
		configMap, err := client.CoreV1().ConfigMaps(namespace).Get(ctx, p.ConfigMap.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return Source{}, fmt.Errorf("read the Corefile: %w", err)
		}
		if text, ok := configMap.Data[key]; ok {
			return Source{configMap, text, i}, nil
		}
	}
	if len(tried) > 0 {
		return Source{}, fmt.Errorf("the Corefile of %s should be %s, which is missing; put it back first", c, strings.Join(tried, " or "))
	}
	return Source{}, fmt.Errorf("%s takes its Corefile from volume %q, where no ConfigMap provides it; move it to one first", c, volume.Name)
}
