package cluster

import (
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/pods"
)

// KillContainer sends SIGKILL to a container's process. It works only on the node of node.sh.
func KillContainer(pod *corev1.Pod, container string) error {
	_, id, _ := strings.Cut(pods.Status(pod, container).ContainerID, "://")
	_, err := Run(nil, "ctr", "tasks", "kill", "--signal", "SIGKILL", id)
	return err
}

// KillSandbox does the same to the pod's pause container.
func KillSandbox(pod *corev1.Pod) error {
	filter := `labels."io.kubernetes.pod.uid"==` + string(pod.UID) + `,labels."io.cri-containerd.kind"==sandbox`
	ids, err := Run(nil, "ctr", "containers", "list", "--quiet", filter)
	if err != nil {
		return err
	}
	// The runtime also lists a sandbox whose start was cut short, which has no process.
	err = errors.New("the pod has no sandbox")
	for id := range strings.FieldsSeq(ids) {
		_, err = Run(nil, "ctr", "tasks", "kill", "--signal", "SIGKILL", id)
		if err == nil {
			break
		}
	}
	return err
}
