package agent

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/yaml"
)

var options = Options{Namespace: "kube-system", Image: "nodebridge.invalid/nodebridge", ClusterDNS: netip.MustParseAddr("10.96.0.10"), Zone: "cluster.local."}

func TestManifestIsWhatInstallMakes(t *testing.T) {
	built, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), "../../../../manifests/node-agent")
	if err != nil {
		t.Fatal(err)
	}
	text, err := built.AsYaml()
	if err != nil || built.Size() != 1 {
		t.Fatalf("got %d objects, and error %v", built.Size(), err)
	}
	var got appsv1.DaemonSet
	if err := yaml.UnmarshalStrict(text, &got); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(DaemonSet(options), &got); diff != "" {
		t.Errorf("(-code +manifest):\n%s", diff)
	}
}

func exited(code int32, message string) corev1.ContainerStatus {
	return corev1.ContainerStatus{RestartCount: 1, LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code, Message: message}}}
}

var (
	ready   = corev1.ContainerStatus{Ready: true}
	noImage = corev1.ContainerStatus{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff", Message: "no such tag"}}}
)

// cluster is the API after a rollout, with the nodes a, b and so on. The node called down has stopped reporting.
// test/e2e/node has the real controller.
func cluster(down string, statuses ...corev1.ContainerStatus) *fake.Clientset {
	ds := DaemonSet(options)
	ds.UID, ds.Annotations = "uid", map[string]string{appsv1.DeprecatedTemplateGeneration: "1"}
	ds.Status.DesiredNumberScheduled = int32(len(statuses))
	ds.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: "the operator's"}}
	objects := []runtime.Object{ds}
	for i, status := range statuses {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: string(rune('a' + i))}}
		if node.Name == down {
			node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
		}
		status.Name = "agent"
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: node.Name, Namespace: ds.Namespace, Labels: labels(), OwnerReferences: []metav1.OwnerReference{{UID: ds.UID, Controller: new(true)}}},
			Spec:       corev1.PodSpec{NodeName: node.Name},
			Status:     corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{status}},
		}
		pod.Labels["pod-template-generation"] = "1"
		objects = append(objects, node, pod)
	}
	client := fake.NewClientset(objects...)
	// A deleted pod's replacement fares as it did.
	client.PrependReactor("delete", "pods", func(k8stesting.Action) (bool, runtime.Object, error) { return true, nil, nil })
	return client
}

func TestRollouts(t *testing.T) {
	for name, c := range map[string]struct {
		client       *fake.Clientset
		remove       bool
		said, failed string
		stays        bool
	}{
		"deploy":              {client: cluster("", ready, ready), said: "2 of 2 nodes wired", stays: true},
		"deploy, node down":   {client: cluster("b", ready, corev1.ContainerStatus{}), said: "b: the node is not Ready", stays: true},
		"deploy, no image":    {client: cluster("", ready, noImage), failed: "b: ImagePullBackOff: no such tag", stays: true},
		"deploy, refusal":     {client: cluster("", exited(1, "no\x1b[2J\nfix it\n")), failed: "a: no\\x1b[2J\n    fix it\n", stays: true},
		"deploy, never ready": {client: cluster("", corev1.ContainerStatus{}), failed: "a: its pod has not started", stays: true},
		"remove":              {client: cluster("", exited(0, ""), exited(0, "")), remove: true, said: "2 of 2 nodes unwired"},
		"remove, node down":   {client: cluster("a", ready, exited(0, "")), remove: true, said: "nodebridge node undo"},
		"remove, no image":    {client: cluster("", noImage), remove: true, said: "no such tag"},
		"remove, undo fails":  {client: cluster("", exited(1, "read-only")), remove: true, failed: "a: read-only", stays: true},
		"remove, absent":      {client: fake.NewClientset(), remove: true},
	} {
		t.Run(name, func(t *testing.T) {
			// The fake ignores this context, so it only ends the waits for what no controller will do here.
			ctx, cancel := context.WithCancel(t.Context())
			cancel()
			var said string
			var err error
			if progress := func(line string) { said += line + "\n" }; c.remove {
				err = Remove(ctx, c.client, options.Namespace, progress)
			} else {
				err = Deploy(ctx, c.client, options, progress)
			}
			if (err != nil) != (c.failed != "") || err != nil && !strings.Contains(err.Error(), c.failed) {
				t.Errorf("got error %v, want %q", err, c.failed)
			}
			if !strings.Contains(said, c.said) {
				t.Errorf("it said %q, want %q", said, c.said)
			}
			if stays, err := Installed(ctx, c.client, options.Namespace); stays != c.stays || err != nil {
				t.Errorf("Installed is %v, %v", stays, err)
			}
			for _, a := range c.client.Actions() {
				right := authorizationv1.ResourceAttributes{Verb: a.GetVerb(), Group: a.GetResource().Group, Resource: a.GetResource().Resource, Namespace: a.GetNamespace()}
				if !slices.Contains(Rights(options.Namespace), right) {
					t.Errorf("Rights lacks %+v", right)
				}
			}
		})
	}
}

func TestDeployAfterAnInterruptedRemove(t *testing.T) {
	client := cluster("", ready)
	if err := update(t.Context(), client, options.Namespace, turnToUndo); err != nil {
		t.Fatal(err)
	}
	if err := Deploy(t.Context(), client, options, func(string) {}); err != nil {
		t.Fatal(err)
	}
	got, err := client.AppsV1().DaemonSets(options.Namespace).Get(t.Context(), Name, metav1.GetOptions{})
	if err != nil {
		t.Fatal(err)
	}
	want := DaemonSet(options).Spec
	want.Template.Spec.Tolerations = []corev1.Toleration{{Key: "the operator's"}}
	if diff := cmp.Diff(want, got.Spec); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
