package inject

import (
	"cmp"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/internal/names"
	"github.com/lastcall/lastcall/internal/restart"
)

var (
	podUIDVariable = corev1.EnvVar{Name: launch.PodUIDVariable, ValueFrom: &corev1.EnvVarSource{FieldRef: podField("metadata.uid")}}
	podIPVariable  = corev1.EnvVar{Name: names.PodIPVariable, ValueFrom: &corev1.EnvVarSource{FieldRef: podField("status.podIP")}}
)

func (p *plan) wrapSidecar(c *container) {
	asked := p.summary.Annotations
	config := c.Sidecar.Profile.Launch(p.keys, p.summary.GraceFor(c.Container))
	config.Container, config.Port, config.Hold, config.Readiness = c.Name, c.port, c.hold, c.readiness
	if c.certainty == guessed {
		config.GuessedFrom = c.Sidecar.Profile.Name // a wrong guess is our fault, so initd keeps trying and does not fail the pod
	} else {
		config.StartErrorFile = terminationLog(c.spec)
	}
	p.supervise(c, &config)
	if p.pod.Spec.HostNetwork {
		config.TrustLoopback, config.QuitURL = false, ""
		config.FirstPort = cmp.Or(asked.Port, config.FirstPort)
	}

	c.mount(binMount)
	c.setVariable(podUIDVariable)
	if p.AnnotationRoute {
		c.mount(podInfoMount)
		config.AnnotationsFile = path.Join(podInfoMount.MountPath, annotationsFile)
	}
	if needsPodIP(append([]launch.Probe{config.Liveness}, c.readiness.Probes...)) {
		c.setVariable(podIPVariable)
	}
	if asked.WrapWorkload {
		config.Tombstone, config.StopAfter = sharedPath(c.Name), p.dependents(c)
		config.Linger, config.KeepOnFailure = asked.Linger, asked.KeepOnFailure
		config.PassOnFailure = p.summary.MayShareFailure(c.Container) && p.job().LetsShareFailure(c.Name)
	}
	if p.usesSharedVolume(c) {
		c.mount(sharedMount)
	}

	p.recordSidecar(c)
	c.spec.Command = underInitd(config.Args(), c.child)
}

func (p *plan) usesSharedVolume(sidecar *container) bool {
	asked := p.summary.Annotations
	return asked.WrapWorkload || asked.OrderShutdown || sidecar.readiness.File != "" || len(sidecar.hold.Files) > 0
}

func (p *plan) recordSidecar(c *container) {
	if !c.Sidecar.Selected {
		p.record.Named = append(p.record.Named, c.Name)
	}
	if len(c.spec.Command) == 0 && len(c.child) > 0 {
		if p.record.Entrypoints == nil {
			p.record.Entrypoints = map[string][]string{}
		}
		p.record.Entrypoints[c.Name] = c.child
	}
}

// dependents lists what must end before the sidecar does. A container that we could not wrap is listed
// too: its tombstone never comes, which leaves the stop to the controller.
func (p *plan) dependents(sidecar *container) (dependents []restart.Dependent) {
	for _, c := range p.containers {
		if c.Stage() >= sidecar.Stage() {
			continue
		}
		dependent := restart.Dependent{Name: c.Name, Policy: *c.Restart, Sidecar: c.Sidecar != nil}
		if p.summary.CanRestartAll || restartsUnseen(c.spec, *c.Restart) || p.rerunsInNewSandbox(c) {
			dependent.Policy = restart.Policy{Mode: restart.Always}
		}
		dependents = append(dependents, dependent)
	}
	slices.SortFunc(dependents, func(a, b restart.Dependent) int { return strings.Compare(a.Name, b.Name) })
	return dependents
}

// rerunsInNewSandbox is for a container whose own policy is Never. If its pod has no init container,
// the kubelet runs it again in a new sandbox all the same, where its old tombstone still lies.
func (p *plan) rerunsInNewSandbox(c *container) bool {
	return p.ImageVolume && p.pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure && c.Restart.Mode == restart.Never
}

// restartsUnseen reports whether a tombstone could mislead. After a failed probe the kubelet restarts
// a container even if it exits 0, and a preStop hook can make it exit with no signal to give that away.
// For a resize it restarts one whatever its policy says.
func restartsUnseen(container *corev1.Container, policy restart.Policy) bool {
	return rerunsAfterProbe(container, policy) && podspec.PreStop(container) != nil || restartsToResize(container)
}

func rerunsAfterProbe(container *corev1.Container, policy restart.Policy) bool {
	probed := container.LivenessProbe != nil || container.StartupProbe != nil
	return probed && (policy.Mode != restart.Never || len(policy.Rules) > 0)
}

// wrapWorkload adds no variable, so that the workload's environment stays its own.
func (p *plan) wrapWorkload(c *container) {
	fastPath := p.summary.Annotations.WrapWorkload
	obstacle := cmp.Or(when(len(c.spec.Command) == 0, "its command is not in the spec; set it"),
		when(c.losesCapabilities, "its program would lose any file capability; drop ALL capabilities"))
	if fastPath && obstacle != "" {
		if p.summary.Asks(names.WrapWorkload) { // a default is for the containers that it suits
			p.warn("%s cannot wrap %s, because %s, or leave the stop to the controller", names.WrapWorkload, c.Name, obstacle)
		}
		return
	}
	if !fastPath && len(c.hold.Files) == 0 {
		return
	}

	config := launch.NewAwait()
	config.Hold, config.NoWait = c.hold, len(c.hold.Files) == 0
	config.IgnoreEnv = true // the workload may run scuttle itself, and those variables are not for us
	if fastPath {
		config.Tombstone = sharedPath(c.Name)
	} else if p.summary.Annotations.OrderShutdown {
		config.Announce = sharedPath(c.Name)
	}
	config.StartErrorFile = terminationLog(c.spec)
	shared := sharedMount
	shared.ReadOnly = !fastPath && !p.summary.Annotations.OrderShutdown
	c.mount(binMount)
	c.mount(shared)
	c.spec.Command = underInitd(append(config.Args(), "--"), c.spec.Command)
}

func underInitd(args, child []string) []string {
	return slices.Concat([]string{policy.InjectedPath}, literal(args...), child)
}
