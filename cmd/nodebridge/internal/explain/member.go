package explain

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"example.com/nodebridge/plugin/nodebridge/names"
)

func (q *inquiry) member(ctx context.Context, m names.Meaning) error {
	pod, err := q.client.CoreV1().Pods(m.Member.Namespace).Get(ctx, m.Member.Name, get)
	if err != nil {
		return err
	}
	q.Object = &Object{"Pod", pod.Namespace, pod.Name}
	service := pod.Spec.Subdomain
	if m.Form != names.FormMember && m.Form != names.FormMemberNamespace {
		service = q.labels[1]
	}
	describe := fmt.Sprintf("see `kubectl -n %s describe pod %s`", pod.Namespace, pod.Name)
	if m.Outcome == names.Found {
		q.Nodes = resolves(m.Member.Addrs)
	} else {
		q.problem("no-address", fmt.Sprintf("pod %s is %s and has no address", pod.Name, pod.Status.Phase), describe)
	}

	if err := q.memberForPods(ctx, pod, m, service); err != nil {
		return err
	}
	if m.Outcome == names.Found && !isReady(pod) {
		q.problem("not-ready", fmt.Sprintf("pod %s is not Ready, which hides it from pods but not from nodes", pod.Name),
			describe+"; if it waits for its peers, set publishNotReadyAddresses on its Service, or members_for_pods")
	}
	if err := q.checkServiceName(ctx, pod, service); err != nil {
		return err
	}
	return q.place(ctx, pod)
}

// memberForPods says what pods get. They reach a member only through its full name, by their search path.
func (q *inquiry) memberForPods(ctx context.Context, pod *corev1.Pod, m names.Meaning, service string) error {
	q.Pods = Verdict{Detail: nxdomain + "they get this pod only as a ready endpoint of the Service in its serviceName"}
	if service == "" {
		return nil
	}
	addrs, err := q.endpoints(ctx, pod.Namespace, service, pod.Name)
	if q.config.MembersForPods && m.Outcome == names.Found {
		addrs = m.Member.Addrs
	}
	switch {
	case err != nil || len(addrs) == 0:
	case m.Form == names.FormMember || m.Form == names.FormMemberNamespace:
		q.Pods.Detail = nxdomain + "use " + q.fullName(pod.Name, service, pod.Namespace)
	case m.Form == names.FormMemberService:
		q.Pods = resolves(addrs)
		q.Pods.Detail = fmt.Sprintf("the same in namespace %s; elsewhere use %s", pod.Namespace, q.fullName(pod.Name, service, pod.Namespace))
	default:
		q.Pods = resolves(addrs)
	}
	return err
}

// checkServiceName checks the StatefulSet's serviceName, which its pods have as their subdomain, against the Service that the user typed.
func (q *inquiry) checkServiceName(ctx context.Context, pod *corev1.Pod, typed string) error {
	const recreate = "serviceName cannot be edited, so delete the StatefulSet with --cascade=orphan, apply it again, and restart its pods"
	name := pod.Spec.Subdomain
	if name == "" {
		q.problem("service-name-empty", fmt.Sprintf("the StatefulSet of %s has no serviceName", pod.Name), "set it to a headless Service; "+recreate)
		return nil
	}
	if typed != name {
		q.problem("service-name-differs", fmt.Sprintf("the serviceName of %s is %q, not %q", pod.Name, name, typed),
			fmt.Sprintf("use %s, or change it; %s", q.fullName(pod.Name, name, pod.Namespace), recreate))
	}
	s, err := q.client.CoreV1().Services(pod.Namespace).Get(ctx, name, get)
	switch {
	case apierrors.IsNotFound(err):
		q.problem("service-name-missing", fmt.Sprintf("the serviceName of %s is %q, and namespace %s has no such Service", pod.Name, name, pod.Namespace),
			fmt.Sprintf("for pods, create a headless Service %q that selects it, or add members_for_pods", name))
	case err != nil:
		return err
	case len(s.Spec.Selector) == 0 || !labels.SelectorFromSet(s.Spec.Selector).Matches(labels.Set(pod.Labels)):
		q.problem("selector-misses-pod", fmt.Sprintf("the selector %s of Service %s does not match %s", labels.FormatLabels(s.Spec.Selector), name, pod.Name),
			fmt.Sprintf("compare it with `kubectl -n %s get pod %s --show-labels`", pod.Namespace, pod.Name))
	}
	return nil
}
