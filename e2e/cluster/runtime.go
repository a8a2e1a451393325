package cluster

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/e2e/pods"
)

// These change the runtime of node.sh behind the kubelet's back.

// RemoveImage takes an image off the node, under that name.
func RemoveImage(image string) error {
	_, err := Run(nil, "ctr", "images", "remove", image)
	return err
}

// Backdate makes a container of each pod seem to have exited a week ago. The runtime reads its records
// only when it starts, and so does the kubelet, so both are restarted.
func (c *Cluster) Backdate(ctx context.Context, container string, exited ...*corev1.Pod) error {
	records := filepath.Join(os.Getenv("NODE_STATE"), "containerd/io.containerd.grpc.v1.cri/containers")
	weekAgo := time.Now().Add(-7 * 24 * time.Hour)
	for _, pod := range exited {
		path := filepath.Join(records, containerID(pod, container), "status")
		record, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		record = regexp.MustCompile(`("(Started|Finished)At":)\d+`).ReplaceAll(record, fmt.Append([]byte("${1}"), weekAgo.UnixNano()))
		if err := os.WriteFile(path, record, 0o600); err != nil {
			return err
		}
	}
	if _, err := Run(nil, os.Getenv("E2E_NODE"), "restart", "containerd"); err != nil {
		return err
	}
	if _, err := Run(nil, os.Getenv("E2E_NODE"), "restart", "kubelet"); err != nil {
		return err
	}
	for _, pod := range exited {
		named := metav1.ListOptions{FieldSelector: "metadata.name=" + pod.Name}
		if _, err := c.AwaitPod(ctx, pod.Namespace, named, func(pod *corev1.Pod) bool {
			ended := pods.Status(pod, container).State.Terminated
			return ended != nil && time.Since(ended.FinishedAt.Time) > 24*time.Hour
		}); err != nil {
			return fmt.Errorf("%s does not show its new age: %w", pod.Name, err)
		}
	}
	return nil
}
