package install

import (
	"maps"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"example.com/nodebridge/cmd/nodebridge/internal/cluster"
)

// revisionAnnotation, on the pod template, makes a new Corefile roll out pod by pod and under our eyes.
const revisionAnnotation = "nodebridge/corefile"

func stateOf(dns *cluster.CoreDNS) podState {
	t := &dns.Deployment.Spec.Template
	return podState{dns.ContainerIn(&t.Spec).Image, *dns.VolumeIn(&t.Spec).DeepCopy(), t.Annotations[revisionAnnotation]}
}

// template returns the Deployment's pod template, changed to this state.
func (p podState) template(dns *cluster.CoreDNS) *corev1.PodTemplateSpec {
	t := dns.Deployment.Spec.Template.DeepCopy()
	dns.ContainerIn(&t.Spec).Image = p.Image
	dns.VolumeIn(&t.Spec).VolumeSource = *p.Volume.VolumeSource.DeepCopy()
	delete(t.Annotations, revisionAnnotation)
	if p.Revision != "" {
		metav1.SetMetaDataAnnotation(&t.ObjectMeta, revisionAnnotation, p.Revision)
	}
	return t
}

// switched reports whether the pods read our ConfigMap.
func (p podState) switched() bool {
	return slices.ContainsFunc(cluster.Projections(p.Volume), func(s corev1.VolumeProjection) bool {
		return s.ConfigMap != nil && s.ConfigMap.Name == configName
	})
}

// stockState returns what to go back to from live. An upgrade of the cluster may have put
// a newer stock image or volume there since the record was made, and those stay.
func (r *record) stockState(live podState) podState {
	switch {
	case live.switched():
		return r.Stock
	case live.Image == r.Image:
		return podState{Image: r.Stock.Image, Volume: live.Volume}
	}
	return podState{Image: live.Image, Volume: live.Volume}
}

// switchVolume returns the stock volume with the Corefile taken from our ConfigMap. Any other
// file still comes from the stock one, where k3s, for one, keeps NodeHosts up to date.
func switchVolume(stock corev1.Volume, source cluster.Source, file string) corev1.Volume {
	sources := cluster.Projections(stock)
	rest := sources[source.Index].ConfigMap
	if len(rest.Items) == 0 {
		for _, key := range slices.Concat(slices.Sorted(maps.Keys(source.ConfigMap.Data)), slices.Sorted(maps.Keys(source.ConfigMap.BinaryData))) {
			rest.Items = append(rest.Items, corev1.KeyToPath{Key: key, Path: key})
		}
		rest.Optional = new(true) // as before, a key may be deleted
	}
	at := slices.IndexFunc(rest.Items, func(item corev1.KeyToPath) bool { return path.Clean(item.Path) == file })
	ours := &corev1.ConfigMapProjection{
		LocalObjectReference: corev1.LocalObjectReference{Name: configName},
		Items:                []corev1.KeyToPath{{Key: corefileKey, Path: file, Mode: rest.Items[at].Mode}},
	}
	if rest.Items = slices.Delete(rest.Items, at, at+1); len(rest.Items) == 0 {
		sources = slices.Delete(sources, source.Index, source.Index+1)
	}
	sources = append(sources, corev1.VolumeProjection{ConfigMap: ours})

	v := stock.DeepCopy()
	switch {
	case v.Projected != nil:
		v.Projected.Sources = sources
	case len(sources) == 1:
		v.ConfigMap.Name, v.ConfigMap.Items = ours.Name, ours.Items
	default:
		v.VolumeSource = corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: sources, DefaultMode: v.ConfigMap.DefaultMode}}
	}
	return *v
}
