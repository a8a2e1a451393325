package manualstop

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

// saveLogs keeps what the kubelet drops with a replaced container: the log of its present run, and of the one before.
func (r *Rescuer) saveLogs(ctx context.Context, pod *corev1.Pod, sidecar policy.Container) (files []string, err error) {
	var runs []bool
	if sidecar.State != policy.NotStarted {
		runs = append(runs, false)
	}
	if sidecar.State == policy.Running && podspec.StatusOf(pod.Status.ContainerStatuses, sidecar.Name).RestartCount > 0 {
		runs = append(runs, true)
	}
	for _, previous := range runs {
		file, err := r.saveLog(ctx, pod, &corev1.PodLogOptions{Container: sidecar.Name, Previous: previous})
		if err != nil {
			return files, fmt.Errorf("the log of %s cannot be saved: %w", sidecar.Name, err)
		}
		files = append(files, file)
	}
	return files, nil
}

// saveLog makes a new file, which only this user can read, since a log may hold secrets.
func (r *Rescuer) saveLog(ctx context.Context, pod *corev1.Pod, which *corev1.PodLogOptions) (path string, err error) {
	log, err := r.Cluster.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, which).Stream(ctx)
	if err != nil {
		return "", err
	}
	defer log.Close()
	if err := os.MkdirAll(r.LogDir, 0o700); err != nil {
		return "", err
	}
	name := fmt.Sprintf("%s_%.100s_%s_", pod.Namespace, pod.Name, which.Container) // a file's name has at most 255 bytes
	if which.Previous {
		name += "previous_"
	}
	file, err := os.CreateTemp(r.LogDir, name+"*.log")
	if err != nil {
		return "", err
	}
	_, err = io.Copy(file, log)
	return file.Name(), errors.Join(err, file.Sync(), file.Close())
}
