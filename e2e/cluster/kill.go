package cluster

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/pods"
)

// KillContainer sends SIGKILL to a container's process. It works only on the node of node.sh.
func KillContainer(pod *corev1.Pod, container string) error {
	_, err := Run(nil, "ctr", "tasks", "kill", "--signal", "SIGKILL", containerID(pod, container))
	return err
}

func containerID(pod *corev1.Pod, container string) string {
	_, id, _ := strings.Cut(pods.Status(pod, container).ContainerID, "://")
	return id
}

// KillProgram does the same to the one process in a container that has that name.
func KillProgram(pod *corev1.Pod, container, name string) error {
	table, err := Run(nil, "ctr", "tasks", "ps", containerID(pod, container))
	if err != nil {
		return err
	}
	for field := range strings.FieldsSeq(table) {
		pid, _ := strconv.Atoi(field)
		if command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); string(command) == name+"\n" {
			process, _ := os.FindProcess(pid) // cannot fail on Linux
			return process.Kill()
		}
	}
	return fmt.Errorf("%s is not among the processes of %s: %s", name, container, table)
}

// KillSandbox sends SIGKILL to the pod's pause container.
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
