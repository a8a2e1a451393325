package inject

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/proto/names"
	"github.com/lastcall/lastcall/proto/restart"
)

func (p *plan) wrapSidecar(s *sidecar) {
	settings := p.summary.Settings
	config := s.profile.Launch(p.keys, settings.Grace)
	config.Container, config.Port = s.spec.Name, s.port
	if p.pod.Spec.HostNetwork {
		config.TrustLoopback, config.QuitURL = false, ""
	}

	p.mount(s.index, binMount)
	p.exposeField(s.index, launch.PodUIDVariable, "metadata.uid")
	if p.AnnotationRoute {
		p.mount(s.index, podInfoMount)
		config.AnnotationsFile = path.Join(podInfoMount.MountPath, annotationsFile)
	}
	if settings.WrapWorkload {
		p.mount(s.index, tombstonesMount)
		config.Tombstone, config.StopAfter = tombstonePath(s.spec.Name), p.dependents(s)
		config.Linger, config.KeepOnFailure = settings.Linger, settings.KeepOnFailure
	}
	p.setCommand(s.index, underInitd(config.Args(), s.child))
}

// dependents lists what must end before s does. A container that we could not wrap is listed too:
// its tombstone never comes, which leaves the stop to the controller.
func (p *plan) dependents(s *sidecar) (dependents []restart.Dependent) {
	for i, c := range p.summary.Containers {
		if c.Stage() >= p.summary.Containers[s.index].Stage() {
			continue
		}
		dependent := restart.Dependent{Name: c.Name, Policy: c.Restart, Sidecar: c.Sidecar != nil}
		if p.summary.CanRestartAll || restartsUnseen(&p.pod.Spec.Containers[i], c.Restart) {
			dependent.Policy = restart.Policy{Mode: restart.Always}
		}
		dependents = append(dependents, dependent)
	}
	// Sorted, because holding the workload reorders the containers.
	slices.SortFunc(dependents, func(a, b restart.Dependent) int { return strings.Compare(a.Name, b.Name) })
	return dependents
}

// restartsUnseen reports whether a tombstone could mislead. After a failed probe the kubelet restarts
// a container even if it exits 0, and a preStop hook can make it exit with no signal to give that away.
func restartsUnseen(container *corev1.Container, policy restart.Policy) bool {
	probed := container.LivenessProbe != nil || container.StartupProbe != nil
	hooked := container.Lifecycle != nil && container.Lifecycle.PreStop != nil
	return probed && hooked && (policy.Mode != restart.Never || len(policy.Rules) > 0)
}

func (p *plan) wrapWorkload() {
	if !p.summary.Settings.WrapWorkload {
		return
	}
	for i, c := range p.summary.Containers {
		command := p.pod.Spec.Containers[i].Command
		switch {
		case c.Sidecar != nil || len(command) > 0 && command[0] == policy.InjectedPath:
		case len(command) == 0:
			p.warn("%s cannot wrap %s, because its command is not in the spec; set it, or leave the stop to the controller", names.WrapWorkload, c.Name)
		default:
			p.mount(i, binMount)
			p.mount(i, tombstonesMount)
			config := launch.NewAwait()
			config.NoWait, config.Tombstone = true, tombstonePath(c.Name)
			config.IgnoreEnv = true // the workload may run scuttle itself, and those variables are not for us
			p.setCommand(i, underInitd(append(config.Args(), "--"), command))
		}
	}
}

func tombstonePath(container string) string {
	return path.Join(tombstonesMount.MountPath, container)
}

func underInitd(args, child []string) []string {
	return slices.Concat([]string{policy.InjectedPath}, literal(args...), child)
}
