package inject

import (
	"cmp"
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/internal/launch"
)

// supervise has initd do for a sidecar what the kubelet does for a native one.
func (p *plan) supervise(c *container, config *launch.Sidecar) {
	// A container with restart rules of its own means its exit codes to reach the kubelet.
	config.Restart = p.summary.Annotations.RestartSidecars && len(c.Restart.Rules) == 0
	// Where the workload can signal the sidecar, an exit with 0 may be its doing.
	config.RestartOnZero = config.Restart && c.Sidecar.Profile.ExitsZeroOnCrash && !podspec.SharesProcesses(p.pod)
	// A profile that only describes the image says nothing of a script that runs in it.
	config.AlwaysSignal = config.AlwaysSignal && (c.Sidecar.Selected || p.Profiles.CertainlyRunBy(&p.pod.ObjectMeta, c.spec) != nil)
	config.TerminationLog = terminationLog(c.spec)
	config.PreStop, _ = convertHook(c.spec) // the kubelet cannot run such a hook either
	if lifecycle := c.spec.Lifecycle; lifecycle != nil && lifecycle.StopSignal != nil {
		if signal, err := launch.ParseSignal(string(*lifecycle.StopSignal)); err == nil {
			config.StopSignal = signal
		}
	}

	// After a dead sandbox the kubelet brings back only what failed. Where it brings back nothing,
	// a failure would only fail the pod.
	config.TermGrace, config.TermExitCode = p.summary.TerminationGrace, new(0)
	if c.FailsOnSIGTERM() {
		config.TermExitCode = new(policy.ExitAfterSIGTERM)
	}
	if p.summary.Annotations.OrderShutdown {
		p.outliveOthers(c, config)
	}
	config.OwnNetwork = !p.pod.Spec.HostNetwork && slices.ContainsFunc(c.spec.VolumeMounts, isHostsFile)
}

func terminationLog(c *corev1.Container) string {
	return path.Join("/", cmp.Or(c.TerminationMessagePath, corev1.TerminationMessagePathDefault))
}

func (p *plan) outliveOthers(sidecar *container, config *launch.Sidecar) {
	config.Tombstone, config.ProbeGrace = sharedPath(sidecar.Name), p.probeGrace(sidecar.spec)
	if probe := sidecar.spec.LivenessProbe; probe != nil {
		config.Liveness = convertProbe(probe, sidecar.spec, sidecar.Sidecar.Profile.Probe)
	}
	for _, c := range p.containersWhere(func(c *container) bool { return c.Stage() < sidecar.Stage() }) {
		config.Outlive = append(config.Outlive, c.Name)
		if rerunsAfterProbe(c.spec, *c.Restart) || restartsToResize(c.spec) {
			config.Reruns = append(config.Reruns, c.Name)
		}
	}
	slices.Sort(config.Outlive)
	slices.Sort(config.Reruns)
}

func restartsToResize(c *corev1.Container) bool {
	return slices.ContainsFunc(c.ResizePolicy, func(r corev1.ContainerResizePolicy) bool {
		return r.RestartPolicy == corev1.RestartContainer
	})
}

// probeGrace is 0 for a container that no probe can have killed.
func (p *plan) probeGrace(c *corev1.Container) time.Duration {
	var graces []time.Duration
	for _, probe := range []*corev1.Probe{c.LivenessProbe, c.StartupProbe} {
		if probe != nil && probe.TerminationGracePeriodSeconds != nil {
			graces = append(graces, policy.TerminationGrace(probe.TerminationGracePeriodSeconds))
		} else if probe != nil {
			graces = append(graces, p.summary.TerminationGrace)
		}
	}
	if len(graces) == 0 {
		return 0
	}
	if podspec.PreStop(c) != nil {
		return slices.Min(graces) / 2 // the hook uses up some of it before initd hears anything
	}
	return slices.Min(graces)
}

func isHostsFile(mount corev1.VolumeMount) bool {
	return path.Join("/", mount.MountPath) == "/etc/hosts"
}
