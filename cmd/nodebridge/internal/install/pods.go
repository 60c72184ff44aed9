package install

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// What the plugin logs when it runs out of upstreams, and when it has one again.
const (
	logStranded  = "plugin/nodebridge: no usable upstream"
	logRecovered = "plugin/nodebridge: an upstream is usable again"
)

const (
	// startLogBytes holds a pod's start-up lines, even if `log` writes one for each query after them.
	startLogBytes = 1 << 20
	lastLogLines  = 8
	// crashLoopPeriod is longer than the kubelet's longest pause between restarts.
	crashLoopPeriod = 6 * time.Minute
)

func hasCondition(pod *corev1.Pod, condition corev1.PodConditionType) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == condition && c.Status == corev1.ConditionTrue
	})
}

// crashedLately finds a pod that crash-loops, also in the moments when it is ready.
func crashedLately(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
		exit := c.LastTerminationState.Terminated
		return exit != nil && exit.ExitCode != 0 && time.Since(exit.FinishedAt.Time) < crashLoopPeriod
	})
}

// unschedulable returns the scheduler's reason, if it has turned the pod down.
func unschedulable(pod *corev1.Pod) string {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable {
			return c.Message
		}
	}
	return ""
}

// podFailure returns a failure if CoreDNS's container cannot start or has exited.
func (s *session) podFailure(ctx context.Context, pod *corev1.Pod, container string) error {
	at := slices.IndexFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.Name == container })
	if at < 0 {
		return nil
	}
	status := pod.Status.ContainerStatuses[at]
	who := fmt.Sprintf("pod %s on %s", pod.Name, pod.Spec.NodeName)
	exit := status.State.Terminated
	if w := status.State.Waiting; w != nil {
		switch w.Reason {
		case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName":
			return failure{fmt.Errorf("%s cannot get the image %s: %s\nCheck the name, and that every node can pull it or has it", who, status.Image, w.Message)}
		case "CreateContainerConfigError", "CreateContainerError", "RunContainerError":
			return failure{fmt.Errorf("%s cannot start: %s", who, w.Message)}
		case "CrashLoopBackOff":
			exit = status.LastTerminationState.Terminated
		}
	}
	if exit == nil {
		return nil
	}
	log := s.lastLog(ctx, pod, container)
	if strings.Contains(log, "Unknown directive 'nodebridge'") {
		log += "\nThis image has no nodebridge in it; build one with `make image` or `make push`"
	}
	return failure{fmt.Errorf("CoreDNS in %s exited with status %d (%s)%s", who, exit.ExitCode, strings.TrimSuffix(exit.Reason+": "+exit.Message, ": "), log)}
}

// lastLog returns the end of a container's log, to be added to a message. It is empty if there is none.
func (s *session) lastLog(ctx context.Context, pod *corev1.Pod, container string) string {
	log, err := s.log(ctx, pod, corev1.PodLogOptions{Container: container, TailLines: new(int64(lastLogLines))})
	if log = strings.TrimSpace(log); err != nil || log == "" {
		return ""
	}
	return "; its log ends:\n" + indented(log)
}

func (s *session) log(ctx context.Context, pod *corev1.Pod, options corev1.PodLogOptions) (string, error) {
	data, err := s.client.CoreV1().Pods(s.namespace).GetLogs(pod.Name, &options).DoRaw(ctx)
	return string(data), err
}

// stranded returns the plugin's own words if, by its log, it has no usable upstream.
func stranded(log string) (why string) {
	for line := range strings.Lines(log) {
		// Only a line's start is the plugin's: `log` and `errors` repeat what clients send.
		if _, text, _ := strings.Cut(line, "] "); strings.HasPrefix(text, logStranded) {
			why = strings.TrimSpace(strings.TrimPrefix(text, "plugin/nodebridge: "))
		} else if strings.HasPrefix(text, logRecovered) {
			why = ""
		}
	}
	return why
}
