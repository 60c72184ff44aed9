package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"example.com/nodebridge/test/controlplane"
)

var plane *controlplane.ControlPlane

func TestMain(m *testing.M) {
	var err error
	if plane, err = controlplane.Start(context.Background()); err != nil {
		log.Fatal(err)
	}
	code := m.Run()
	plane.Stop()
	os.Exit(code)
}

// The images of these tests. A tag says how its pods behave.
const (
	stockImage   = "example.test/coredns:stock"
	goodImage    = "example.test/nodebridge:good"
	newerImage   = "example.test/nodebridge:newer"
	absentImage  = "example.test/nodebridge:absent"
	crashesLater = "example.test/nodebridge:crashes-after-the-trial"
	neverReady   = "example.test/nodebridge:never-ready"
)

const stockCorefile = `.:53 {
    kubernetes cluster.local in-addr.arpa ip6.arpa
    hosts /etc/coredns/NodeHosts {
        fallthrough
    }
    forward . /etc/resolv.conf
}
`

// stockDeployment has k3s's shape, which is the harder one: one replica, and a second file in the ConfigMap.
const stockDeployment = `
metadata: {name: coredns}
spec:
  strategy: {rollingUpdate: {maxUnavailable: 1}}
  selector: {matchLabels: {k8s-app: kube-dns}}
  template:
    metadata: {labels: {k8s-app: kube-dns}}
    spec:
      serviceAccountName: coredns
      containers:
      - {name: sidecar, image: "example.test/sidecar:1"}
      - name: coredns
        image: ` + stockImage + `
        args: [-conf, /etc/coredns/Corefile]
        volumeMounts: [{name: config, mountPath: /etc/coredns}]
      volumes:
      - name: config
        configMap: {name: coredns, items: [{key: Corefile, path: Corefile}, {key: NodeHosts, path: NodeHosts}]}
`

// world is a namespace with stock CoreDNS on a real API server. That has no controllers and no kubelets,
// so world plays their part whenever the command looks; the end-to-end tests have the real ones.
type world struct {
	t         *testing.T
	namespace string
	config    *rest.Config

	// podLog gives the log of a pod, and crashes names one more image that does.
	podLog  func(pod string) string
	crashes string
	// writesLeft, unless negative, is how many changes get through before the command loses the API server for good.
	writesLeft int
	// onWrite is called before each change.
	onWrite func(*http.Request)
	// generation is the last of the Deployment that has been rolled out.
	generation int64
	// images are those that have been rolled out, in order.
	images []string
}

var worlds int

func newWorld(t *testing.T) *world {
	worlds++
	w := &world{t: t, namespace: fmt.Sprint("dns-", worlds), config: plane.Config, writesLeft: -1}
	w.ok(plane.Client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: w.namespace}}, metav1.CreateOptions{}))
	w.ok(plane.Client.CoreV1().ConfigMaps(w.namespace).Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "coredns"}, Data: map[string]string{"Corefile": stockCorefile, "NodeHosts": ""},
	}, metav1.CreateOptions{}))
	w.ok(plane.Client.AppsV1().Deployments(w.namespace).Create(t.Context(), w.stock(), metav1.CreateOptions{}))
	w.rollOut()
	return w
}

func (w *world) ok(_ any, err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) stock() *appsv1.Deployment {
	d := new(appsv1.Deployment)
	w.ok(nil, yaml.Unmarshal([]byte(stockDeployment), d))
	return d
}

func (w *world) deployment() *appsv1.Deployment {
	d, err := plane.Client.AppsV1().Deployments(w.namespace).Get(w.t.Context(), "coredns", metav1.GetOptions{})
	w.ok(d, err)
	return d
}

func (w *world) patchDeployment(patch string) {
	w.ok(plane.Client.AppsV1().Deployments(w.namespace).Patch(w.t.Context(), "coredns", types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}))
}

func (w *world) corefile(name string) string {
	m, err := plane.Client.CoreV1().ConfigMaps(w.namespace).Get(w.t.Context(), name, metav1.GetOptions{})
	w.ok(m, err)
	return m.Data["Corefile"]
}

func (w *world) edit(name, old, with string) {
	api := plane.Client.CoreV1().ConfigMaps(w.namespace)
	m, err := api.Get(w.t.Context(), name, metav1.GetOptions{})
	w.ok(m, err)
	mention(w.t, m.Data["Corefile"], old)
	m.Data["Corefile"] = strings.Replace(m.Data["Corefile"], old, with, 1)
	w.ok(api.Update(w.t.Context(), m, metav1.UpdateOptions{}))
}

// status is what a kubelet would report of a pod.
func (w *world) status(pod *corev1.Pod) corev1.PodStatus {
	c := corev1.ContainerStatus{Name: "coredns", Image: pod.Spec.Containers[1].Image}
	s := corev1.PodStatus{Phase: corev1.PodRunning}
	switch {
	case c.Image == absentImage:
		c.State.Waiting = &corev1.ContainerStateWaiting{Reason: "ErrImagePull", Message: "not found"}
	case c.Image == w.crashes, c.Image == crashesLater && pod.Name != trialName:
		c.State.Waiting = &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}
		c.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{ExitCode: 1, Reason: "Error"}
	case c.Image != neverReady:
		s.Conditions = []corev1.PodCondition{{Type: corev1.ContainersReady, Status: corev1.ConditionTrue}, {Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
	s.ContainerStatuses = []corev1.ContainerStatus{c}
	return s
}

func (w *world) start(pod *corev1.Pod) {
	pod.Status = w.status(pod)
	w.ok(plane.Client.CoreV1().Pods(w.namespace).UpdateStatus(w.t.Context(), pod, metav1.UpdateOptions{}))
}

// rollOut replaces the Deployment's one pod, if the Deployment has changed.
func (w *world) rollOut() {
	ctx, pods := w.t.Context(), plane.Client.CoreV1().Pods(w.namespace)
	d, err := plane.Client.AppsV1().Deployments(w.namespace).Get(ctx, "coredns", metav1.GetOptions{})
	if err != nil || d.Generation == w.generation {
		return
	}
	if w.generation > 0 {
		w.ok(nil, pods.Delete(ctx, fmt.Sprint("coredns-", w.generation), metav1.DeleteOptions{}))
	}
	w.generation = d.Generation
	ownedBy := func(owner metav1.Object, kind string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Name: fmt.Sprint("coredns-", d.Generation), Labels: d.Spec.Template.Labels,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(owner, appsv1.SchemeGroupVersion.WithKind(kind))}}
	}
	set, err := plane.Client.AppsV1().ReplicaSets(w.namespace).Create(ctx, &appsv1.ReplicaSet{
		ObjectMeta: ownedBy(d, "Deployment"), Spec: appsv1.ReplicaSetSpec{Selector: d.Spec.Selector, Template: d.Spec.Template},
	}, metav1.CreateOptions{})
	w.ok(set, err)
	pod, err := pods.Create(ctx, &corev1.Pod{ObjectMeta: ownedBy(set, "ReplicaSet"), Spec: d.Spec.Template.Spec}, metav1.CreateOptions{})
	w.ok(pod, err)
	w.start(pod)
	w.images = append(w.images, pod.Spec.Containers[1].Image)

	ready := int32(countReady([]corev1.Pod{*pod}))
	d.Status = appsv1.DeploymentStatus{ObservedGeneration: d.Generation, Replicas: 1, UpdatedReplicas: 1, ReadyReplicas: ready, AvailableReplicas: ready}
	w.ok(plane.Client.AppsV1().Deployments(w.namespace).UpdateStatus(ctx, d, metav1.UpdateOptions{}))
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (w *world) intercept(next http.RoundTripper, kill func()) roundTripper {
	return func(r *http.Request) (*http.Response, error) {
		path := r.URL.Path
		switch write := r.Method != http.MethodGet && !strings.HasSuffix(path, "reviews"); {
		case write && w.writesLeft == 0:
			kill()
			return nil, errors.New("killed")
		case write:
			if w.writesLeft--; w.onWrite != nil {
				w.onWrite(r)
			}
		case strings.HasSuffix(path, "/deployments"):
			w.rollOut()
		case strings.HasSuffix(path, "/pods/"+trialName):
			if pod, err := plane.Client.CoreV1().Pods(w.namespace).Get(r.Context(), trialName, metav1.GetOptions{}); err == nil {
				w.start(pod)
			}
		case strings.HasSuffix(path, "/log") && w.podLog != nil:
			parts := strings.Split(path, "/")
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(w.podLog(parts[len(parts)-2])))}, nil
		}
		return next.RoundTrip(r)
	}
}

// run returns all that a command printed, its error included.
func (w *world) run(options session, command func(*session, context.Context) error) (string, error) {
	ctx, kill := context.WithCancel(w.t.Context())
	defer kill()
	config := rest.CopyConfig(w.config)
	config.QPS = -1
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return w.intercept(next, kill) })
	var out strings.Builder
	s := options
	s.client, s.out, s.namespace, s.poll = kubernetes.NewForConfigOrDie(config), printer{&out, &out}, w.namespace, time.Millisecond
	if s.timeout == 0 {
		s.timeout = time.Minute
	}
	err := command(&s, ctx)
	if err != nil {
		fmt.Fprintln(&out, err)
	}
	return out.String(), err
}

func installing(r request) func(*session, context.Context) error {
	return func(s *session, ctx context.Context) error { return s.install(ctx, r) }
}

var uninstalling = (*session).uninstall

func (w *world) succeeds(command func(*session, context.Context) error, wants ...string) {
	w.t.Helper()
	out, err := w.run(session{}, command)
	if err != nil {
		w.t.Fatal(out)
	}
	mention(w.t, out, wants...)
}

// changesNothing runs a command that must fail, and leave all as it was.
func (w *world) changesNothing(command func(*session, context.Context) error, wants ...string) {
	w.t.Helper()
	before := w.snapshot()
	out, err := w.run(session{}, command)
	if err == nil {
		w.t.Fatalf("it succeeded:\n%s", out)
	}
	mention(w.t, out, wants...)
	w.wantSnapshot(before)
}

// snapshot is everything that the commands may touch, with the namespace's name left out.
func (w *world) snapshot() string {
	ctx := w.t.Context()
	state := map[string]any{}
	if d, err := plane.Client.AppsV1().Deployments(w.namespace).Get(ctx, "coredns", metav1.GetOptions{}); err == nil {
		state["deployment"] = d.Spec
	}
	configMaps, err := plane.Client.CoreV1().ConfigMaps(w.namespace).List(ctx, metav1.ListOptions{})
	w.ok(configMaps, err)
	for _, m := range configMaps.Items {
		state["configmap "+m.Name] = m.Data
	}
	if role, err := plane.Client.RbacV1().ClusterRoles().Get(ctx, "nodebridge:"+w.namespace, metav1.GetOptions{}); err == nil {
		state["role"] = role.Rules
	}
	if binding, err := plane.Client.RbacV1().ClusterRoleBindings().Get(ctx, "nodebridge:"+w.namespace, metav1.GetOptions{}); err == nil {
		state["binding"] = binding.Subjects
	}
	_, err = plane.Client.CoreV1().Pods(w.namespace).Get(ctx, trialName, metav1.GetOptions{})
	state["trial pod"] = err == nil
	text, err := yaml.Marshal(state)
	w.ok(text, err)
	return strings.ReplaceAll(string(text), w.namespace, "NAMESPACE")
}

func (w *world) wantSnapshot(want string) {
	w.t.Helper()
	if diff := cmp.Diff(want, w.snapshot()); diff != "" {
		w.t.Errorf("-want +got:\n%s", diff)
	}
}

func mention(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("want %q in:\n%s", want, text)
		}
	}
}
