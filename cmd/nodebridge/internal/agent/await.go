package agent

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8slabels "k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"example.com/nodebridge/cmd/nodebridge/internal/terminal"
)

const (
	pollInterval = 500 * time.Millisecond
	// patience is how long a rollout may go without one more node done: enough for a slow image pull.
	patience = 3 * time.Minute
	// listed is how many nodes a message names.
	listed = 5
)

type outcome int

const (
	pending outcome = iota
	done
	skipped // cannot be done now, and is no reason to stop
	failed
)

// verdict is where one node stands, and why.
type verdict struct {
	outcome
	reason string
}

// goal is what a rollout is for.
type goal struct {
	word string
	// advice is for a node that was skipped.
	advice string
	judge  func(*corev1.Pod) verdict
}

var (
	wiring   = goal{"wired", "its agent wires it when it is back", judgeWiring}
	unwiring = goal{"unwired", "if an agent was killed there, run `nodebridge node undo` on it", judgeUnwiring}
)

func judgeWiring(pod *corev1.Pod) verdict {
	status := agentStatus(pod)
	switch exit := lastExit(status); {
	case status.Ready:
		return verdict{outcome: done}
	case imageFault(status):
		return verdict{failed, waitingReason(status)}
	case exit != nil && status.RestartCount > 0 && status.State.Running == nil: // one exit may be a passing fault
		return verdict{failed, exitReason(exit)}
	}
	return verdict{pending, waitingReason(status)}
}

func judgeUnwiring(pod *corev1.Pod) verdict {
	status := agentStatus(pod)
	switch exit := lastExit(status); {
	case exit != nil && exit.ExitCode == 0:
		return verdict{outcome: done}
	case imageFault(status): // an agent that ran there has unwired the node as it stopped
		return verdict{skipped, waitingReason(status)}
	case exit != nil && status.RestartCount > 0:
		return verdict{failed, exitReason(exit)}
	}
	return verdict{pending, waitingReason(status)}
}

func agentStatus(pod *corev1.Pod) corev1.ContainerStatus {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == "agent" {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

func lastExit(status corev1.ContainerStatus) *corev1.ContainerStateTerminated {
	if status.State.Terminated != nil {
		return status.State.Terminated
	}
	return status.LastTerminationState.Terminated
}

func imageFault(status corev1.ContainerStatus) bool {
	waiting := status.State.Waiting
	return waiting != nil && slices.Contains([]string{"ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"}, waiting.Reason)
}

func waitingReason(status corev1.ContainerStatus) string {
	if waiting := status.State.Waiting; waiting != nil {
		return strings.TrimSuffix(waiting.Reason+": "+waiting.Message, ": ")
	} else if status.State.Running != nil {
		return "its pod runs but is not ready; see its log"
	}
	return "its pod has not started"
}

func exitReason(exit *corev1.ContainerStateTerminated) string {
	if message := strings.TrimSpace(exit.Message); message != "" {
		return message
	}
	return fmt.Sprintf("its pod exited with status %d (%s)", exit.ExitCode, exit.Reason)
}

// await waits until no node is pending. Its error names the nodes that failed, and why.
func await(ctx context.Context, client kubernetes.Interface, namespace string, g goal, progress func(string)) error {
	deadline, best := time.Now().Add(patience), -1
	for {
		verdicts, total, err := survey(ctx, client, namespace, g)
		if err == nil {
			finished, left := nodesWith(verdicts, done), nodesWith(verdicts, skipped)
			if len(finished) > best {
				deadline, best = time.Now().Add(patience), len(finished)
				progress(fmt.Sprintf("%d of %d nodes %s", best, total, g.word))
			}
			if broken := nodesWith(verdicts, failed); len(broken) > 0 {
				return fmt.Errorf("not every node could be %s:%s", g.word, describe(verdicts, broken))
			}
			if len(finished)+len(left) >= total {
				if len(left) > 0 {
					progress(fmt.Sprintf("passed over (%s):%s", g.advice, describe(verdicts, left)))
				}
				return nil
			}
			err = fmt.Errorf("%d of %d nodes are %s, and %d have a pod (see `kubectl -n %s describe daemonset %s`):%s",
				len(finished), total, g.word, len(verdicts), namespace, Name, describe(verdicts, nodesWith(verdicts, pending)))
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("the node agent made no progress for %s: %w", patience, err)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		case <-time.After(pollInterval):
		}
	}
}

// survey judges each node that has a pod, and says how many nodes should have one.
func survey(ctx context.Context, client kubernetes.Interface, namespace string, g goal) (map[string]verdict, int, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	ds, err := client.AppsV1().DaemonSets(namespace).Get(ctx, Name, metav1.GetOptions{})
	if err != nil {
		return nil, 0, err
	}
	if ds.Status.ObservedGeneration < ds.Generation {
		return nil, 0, fmt.Errorf("the controller manager has not taken up DaemonSet %s/%s", namespace, Name)
	}
	pods, down, err := podsByNode(ctx, client, namespace)
	if err != nil {
		return nil, 0, err
	}
	verdicts := map[string]verdict{}
	for _, node := range down {
		verdicts[node] = verdict{skipped, "the node is not Ready"}
	}
	current := 0
	for node, pod := range pods {
		if pod.DeletionTimestamp != nil || !isCurrent(pod, ds) {
			verdicts[node] = verdict{pending, "its previous pod is still there"}
			continue
		}
		verdicts[node] = g.judge(pod)
		current++
	}
	return verdicts, max(int(ds.Status.DesiredNumberScheduled), current+len(down)), nil
}

// isCurrent reports whether the pod was made from the DaemonSet's present template.
func isCurrent(pod *corev1.Pod, ds *appsv1.DaemonSet) bool {
	if pod.Labels["pod-template-generation"] == ds.Annotations[appsv1.DeprecatedTemplateGeneration] {
		return metav1.IsControlledBy(pod, ds)
	}
	// After a template is changed and changed back, pods of its first use stay.
	return metav1.IsControlledBy(pod, ds) && ds.Status.UpdatedNumberScheduled >= ds.Status.DesiredNumberScheduled
}

// podsByNode gives the agent's pods on nodes that can report, and the names of the other nodes with one.
func podsByNode(ctx context.Context, client kubernetes.Interface, namespace string) (map[string]*corev1.Pod, []string, error) {
	list, err := client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: k8slabels.FormatLabels(labels())})
	if err != nil {
		return nil, nil, err
	}
	nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return nil, nil, err
	}
	pods := map[string]*corev1.Pod{}
	for i := range list.Items {
		pod := &list.Items[i]
		if node := nodeOf(pod); pods[node] == nil || pod.DeletionTimestamp != nil {
			pods[node] = pod
		}
	}
	var down []string
	for _, node := range nodes.Items {
		// A node that is unready for want of a CNI still runs the agent; one whose kubelet is gone does not.
		silent := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown
		})
		if silent && pods[node.Name] != nil {
			down = append(down, node.Name)
			delete(pods, node.Name)
		}
	}
	return pods, down, nil
}

// nodeOf also knows the node of a pod that is not scheduled yet, which the controller names in its affinity.
func nodeOf(pod *corev1.Pod) string {
	if affinity := pod.Spec.Affinity; pod.Spec.NodeName == "" && affinity != nil && affinity.NodeAffinity != nil {
		if required := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
			for _, term := range required.NodeSelectorTerms {
				if len(term.MatchFields) == 1 && len(term.MatchFields[0].Values) == 1 {
					return term.MatchFields[0].Values[0]
				}
			}
		}
	}
	return pod.Spec.NodeName
}

func nodesWith(verdicts map[string]verdict, o outcome) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(verdicts)), func(node string) bool { return verdicts[node].outcome != o })
}

func describe(verdicts map[string]verdict, nodes []string) string {
	var b strings.Builder
	for _, node := range nodes[:min(len(nodes), listed)] {
		// A pod's last words are not ours, and must not steer the terminal.
		reason := terminal.Safe(verdicts[node].reason)
		b.WriteString("\n  " + node + ": " + strings.ReplaceAll(reason, "\n", "\n    "))
	}
	if more := len(nodes) - listed; more > 0 {
		b.WriteString("\n  and " + strconv.Itoa(more) + " more")
	}
	return b.String()
}
