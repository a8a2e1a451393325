package inject

import (
	"encoding/json"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/proto/names"
	"github.com/lastcall/lastcall/proto/restart"
	"github.com/lastcall/lastcall/proto/token"
)

func (p *plan) wrapSidecar(s *sidecar) {
	settings := p.summary.Settings
	flags := []string{"--container=" + s.spec.Name, "--public-keys=" + token.FormatKeys(p.keys), "--grace=" + settings.Grace.String()}
	if s.port != 0 {
		flags = append(flags, "--port="+strconv.Itoa(s.port))
	}
	if p.pod.Spec.HostNetwork {
		flags = append(flags, "--trust-loopback=false", "--quit-url=")
	} else if s.profile.QuitURL != "" {
		flags = append(flags, "--quit-url="+s.profile.QuitURL)
	}
	if s.profile.CarriesTraffic {
		flags = append(flags, "--carries-traffic")
	}
	if s.profile.SignalGroup {
		// The shell dies at once, and the container must not end before the program under it.
		flags = append(flags, "--signal-group", "--drain="+settings.Grace.String())
	}

	p.mount(s.index, binMount)
	p.exposeField(s.index, "INITD_POD_UID", "metadata.uid")
	if p.AnnotationRoute {
		p.mount(s.index, podInfoMount)
		flags = append(flags, "--annotations-file="+path.Join(podInfoMount.MountPath, annotationsFile))
	}
	if settings.WrapWorkload {
		p.mount(s.index, tombstonesMount)
		flags = append(flags, tombstoneFlag(s.spec.Name), "--stop-after="+p.dependents(s), "--linger="+settings.Linger.String())
		if settings.KeepOnFailure {
			flags = append(flags, "--keep-on-failure")
		}
	}
	p.setCommand(s.index, underInitd(flags, s.child))
}

// dependents lists what must end before s does. A container that we could not wrap is listed too:
// its tombstone never comes, which leaves the stop to the controller.
func (p *plan) dependents(s *sidecar) string {
	var dependents []restart.Dependent
	for i, c := range p.summary.Containers {
		if c.Sidecar != nil && (c.Sidecar.Profile.CarriesTraffic || !s.profile.CarriesTraffic) {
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
	encoded, _ := json.Marshal(dependents) // cannot fail for this type
	return string(encoded)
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
		case c.Sidecar != nil || len(command) > 0 && command[0] == policy.InjectedInitd:
		case len(command) == 0:
			p.warn("%s cannot wrap %s, because its command is not in the spec; set it, or leave the stop to the controller", names.WrapWorkload, c.Name)
		default:
			p.mount(i, binMount)
			p.mount(i, tombstonesMount)
			// The workload may run scuttle itself, and those variables are not for us.
			p.setCommand(i, underInitd([]string{"await", "--no-wait", "--ignore-env", tombstoneFlag(c.Name)}, command))
		}
	}
}

func tombstoneFlag(container string) string {
	return "--tombstone=" + path.Join(tombstonesMount.MountPath, container)
}

func underInitd(flags, child []string) []string {
	return slices.Concat([]string{policy.InjectedInitd}, literal(flags...), []string{"--"}, child)
}
