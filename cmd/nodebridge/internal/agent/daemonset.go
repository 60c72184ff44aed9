// Package agent puts `nodebridge node agent` on every node of a cluster, and takes it off again.
package agent

import (
	"cmp"
	"net/netip"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	// Name is the DaemonSet's name.
	Name = "nodebridge-agent"
	// optOutLabel, set to "off" on a Node, keeps the agent away from it.
	optOutLabel = "nodebridge/agent"

	hostRoot = "/host"
	// The probes' listener is on loopback, since the pod shares the node's network.
	healthHost = "127.0.0.153"
	healthPort = "9553"
)

// Options say which agent to run, and which cluster DNS it wires the nodes to.
type Options struct {
	Namespace, Image string
	PullPolicy       corev1.PullPolicy
	PullSecrets      []corev1.LocalObjectReference
	ClusterDNS       netip.Addr
	// Zone defaults to cluster.local, and Suffix to nodebridge.<Zone>.
	Zone, Suffix string
}

func labels() map[string]string {
	return map[string]string{"app.kubernetes.io/name": Name}
}

// DaemonSet gives the agent's one object. It needs no access to the API, so it has no role.
func DaemonSet(o Options) *appsv1.DaemonSet {
	return &appsv1.DaemonSet{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apps/v1", Kind: "DaemonSet"},
		ObjectMeta: metav1.ObjectMeta{Name: Name, Namespace: o.Namespace, Labels: labels()},
		Spec: appsv1.DaemonSetSpec{
			Selector:       &metav1.LabelSelector{MatchLabels: labels()},
			UpdateStrategy: rollingUpdate("25%"),
			Template:       corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels()}, Spec: podSpec(o)},
		},
	}
}

func rollingUpdate(maxUnavailable string) appsv1.DaemonSetUpdateStrategy {
	return appsv1.DaemonSetUpdateStrategy{
		Type:          appsv1.RollingUpdateDaemonSetStrategyType,
		RollingUpdate: &appsv1.RollingUpdateDaemonSet{MaxUnavailable: new(intstr.FromString(maxUnavailable))},
	}
}

func podSpec(o Options) corev1.PodSpec {
	hostDir := func(name string) corev1.Volume {
		return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
			HostPath: &corev1.HostPathVolumeSource{Path: "/" + name, Type: new(corev1.HostPathDirectory)},
		}}
	}
	notOptedOut := corev1.NodeSelectorRequirement{Key: optOutLabel, Operator: corev1.NodeSelectorOpNotIn, Values: []string{"off"}}
	return corev1.PodSpec{
		HostNetwork:                  true,
		DNSPolicy:                    corev1.DNSDefault,
		AutomountServiceAccountToken: new(false),
		EnableServiceLinks:           new(false),
		PriorityClassName:            "system-node-critical",
		// Stopping takes under five seconds, and an agent that hangs must not keep its port for long.
		TerminationGracePeriodSeconds: new(int64(10)),
		ImagePullSecrets:              o.PullSecrets,
		NodeSelector:                  map[string]string{corev1.LabelOSStable: "linux"},
		Tolerations:                   []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{notOptedOut}}},
			},
		}},
		Containers: []corev1.Container{container(o)},
		Volumes:    []corev1.Volume{hostDir("etc"), hostDir("run")},
	}
}

func container(o Options) corev1.Container {
	zone := cmp.Or(strings.TrimSuffix(o.Zone, "."), "cluster.local")
	probe := func(path string, period int32) *corev1.Probe {
		return &corev1.Probe{PeriodSeconds: period, TimeoutSeconds: 2, ProbeHandler: corev1.ProbeHandler{
			HTTPGet: &corev1.HTTPGetAction{Host: healthHost, Port: intstr.Parse(healthPort), Path: path},
		}}
	}
	return corev1.Container{
		Name:            "agent",
		Image:           o.Image,
		ImagePullPolicy: o.PullPolicy,
		Command:         []string{"/nodebridge", "node", "agent"},
		Args: []string{
			"--root=" + hostRoot, "--health=" + healthHost + ":" + healthPort,
			"--cluster-dns=$(CLUSTER_DNS)", "--zone=$(ZONE)", "--suffix=$(SUFFIX)",
		},
		// Variables, since a kustomize patch can name one of those but not one argument.
		Env: []corev1.EnvVar{
			{Name: "CLUSTER_DNS", Value: o.ClusterDNS.String()},
			{Name: "ZONE", Value: zone},
			{Name: "SUFFIX", Value: cmp.Or(strings.TrimSuffix(o.Suffix, "."), "nodebridge."+zone)},
		},
		ReadinessProbe:           probe("/ready", 2),
		LivenessProbe:            probe("/live", 5),
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("32Mi")},
			Limits:   corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("128Mi")},
		},
		SecurityContext: &corev1.SecurityContext{
			RunAsUser:                new(int64(0)),
			RunAsGroup:               new(int64(0)),
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			// docs/nodes.md gives the reason for each of these.
			Capabilities: &corev1.Capabilities{
				Drop: []corev1.Capability{"ALL"},
				Add:  []corev1.Capability{"NET_BIND_SERVICE", "NET_ADMIN", "CHOWN", "DAC_OVERRIDE"},
			},
			SeccompProfile:  &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			AppArmorProfile: &corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeUnconfined},
			SELinuxOptions:  &corev1.SELinuxOptions{Type: "spc_t"},
		},
		VolumeMounts: []corev1.VolumeMount{
			{Name: "etc", MountPath: hostRoot + "/etc"},
			// Without propagation, this mount would pin other pods' mounts under /run after they end.
			{Name: "run", MountPath: hostRoot + "/run", MountPropagation: new(corev1.MountPropagationHostToContainer)},
		},
	}
}

// turnToUndo makes the DaemonSet's pods run `node undo`, on all nodes at once.
func turnToUndo(ds *appsv1.DaemonSet) {
	ds.Spec.UpdateStrategy = rollingUpdate("100%")
	for i := range ds.Spec.Template.Spec.Containers {
		if c := &ds.Spec.Template.Spec.Containers[i]; c.Name == "agent" {
			c.Command, c.Args = []string{"/nodebridge", "node", "undo"}, []string{"--root=" + hostRoot}
			c.ReadinessProbe, c.LivenessProbe = nil, nil
		}
	}
}
