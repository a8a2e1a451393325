package main

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
)

func measureInject(context.Context, *cluster.Cluster) {
	for _, jobs := range []int{1_000, 10_000} {
		name := fmt.Sprint(jobs, " Jobs")
		took, peakMiB := timeInject(pods.JobList(jobs))
		report(name, took.Seconds(), "s")
		target(name+": peak RSS", peakMiB, "MiB", 400)
	}
	for _, count := range []int{2_000, 20_000} {
		took, _ := timeInject(pods.JobList(1, func(pod *corev1.Pod) {
			for i := range count {
				pod.Spec.Containers[1].Env = append(pod.Spec.Containers[1].Env, corev1.EnvVar{Name: fmt.Sprint("V", i), Value: "x"})
			}
		}))
		report(fmt.Sprint("a sidecar with ", count, " variables"), took.Seconds(), "s")
	}
}

func timeInject(input string) (took time.Duration, peakMiB float64) {
	cmd := exec.Command(cluster.Program("kubectl-lastcall"), "inject", "-f", "-")
	cmd.Stdin = strings.NewReader(input)
	start := time.Now()
	check(cmd.Run())
	return time.Since(start), float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
}
