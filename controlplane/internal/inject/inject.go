// Package inject works out the patch that puts initd into a pod.
//
// The webhook may see a pod twice, with other injectors adding containers in between. So every step
// states what the pod should look like, and patches only what differs.
package inject

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/proto/names"
	"github.com/lastcall/lastcall/proto/token"
)

// Decisions, beside the reasons for which policy exempts a pod.
const (
	Injected        policy.Reason = "Injected"
	AlreadyInjected policy.Reason = "AlreadyInjected"
)

// DefaultHoldTimeout is how long a workload waits for its proxy, unless the operator says otherwise.
const DefaultHoldTimeout = 2 * time.Minute

// Injector holds the settings of an installation.
type Injector struct {
	Profiles   profile.Set
	Image      string
	PullPolicy corev1.PullPolicy
	// ImageVolume mounts Image, in place of copying initd out of it.
	ImageVolume bool
	// AnnotationRoute has initd watch the pod's annotations for a token.
	AnnotationRoute bool
	HoldTimeout     time.Duration
}

// Result is what to do with one pod.
type Result struct {
	Decision policy.Reason
	Patch    []Operation
	// BadAnnotations and NotWrapped are warnings for the pod's author.
	BadAnnotations, NotWrapped []string
}

// plan is a Result in the making. Its operations use the indices of the pod as it came, so the
// steps that move or insert containers come last.
type plan struct {
	Injector
	patch
	pod      *corev1.Pod
	summary  *policy.Pod
	keys     []token.PublicKey
	warnings []string
}

// Plan never fails, and never changes pod. What it cannot do becomes a warning.
func (in Injector) Plan(pod *corev1.Pod, keys []token.PublicKey) Result {
	summary := policy.Summarize(pod, in.Profiles)
	if summary.LongRunning {
		return Result{Decision: policy.LongRunning}
	}
	result := Result{BadAnnotations: summary.Settings.Warnings}
	if verdict, exempt := policy.Exempt(summary); exempt {
		result.Decision = verdict.Reason
		return result
	}

	p := &plan{Injector: in, pod: pod, summary: summary, keys: keys}
	sidecars := p.wrappableSidecars()
	if len(sidecars) > 0 {
		p.assignPorts(sidecars)
		for _, s := range sidecars {
			p.wrapSidecar(s)
		}
		p.wrapWorkload()
		p.skipPorts(sidecars)
		p.holdWorkload(sidecars)
		p.supplyInitd(sidecars[0].spec)
	}

	result.Patch, result.NotWrapped = p.operations, p.warnings
	switch {
	case len(result.Patch) > 0:
		result.Decision = Injected
	case len(sidecars) == 0 && len(p.warnings) > 0:
		result.Decision = policy.NotWrapped
	default:
		result.Decision = AlreadyInjected
	}
	return result
}

// sidecar is a container that we wrap.
type sidecar struct {
	index   int
	spec    *corev1.Container
	profile *profile.Profile
	// child is the command that initd runs, ahead of the container's args.
	child []string
	port  int
}

func (p *plan) wrappableSidecars() (sidecars []*sidecar) {
	if p.pod.Spec.OS != nil && p.pod.Spec.OS.Name != corev1.Linux || p.pod.Spec.NodeSelector[corev1.LabelOSStable] == string(corev1.Windows) {
		p.warn("initd runs only on Linux; set %s=false to silence this", names.Enabled)
		return nil
	}
	for i, c := range p.summary.Containers {
		if c.Sidecar == nil {
			if p.summary.Settings.Commands[c.Name] != nil {
				p.warn("%s%s is ignored, because %s is not a sidecar; if it is one, add it to %s", names.CommandPrefix, c.Name, c.Name, names.Sidecars)
			}
			continue
		}
		s := &sidecar{index: i, spec: &p.pod.Spec.Containers[i], profile: c.Sidecar.Profile, port: c.Sidecar.Port}
		switch {
		case c.Sidecar.Initd == policy.InjectedInitd:
			_, s.child = launch.Split(s.spec.Command)
		case c.Sidecar.Initd == policy.DeclaredInitd:
			continue // its author has set initd up
		case len(s.spec.Command) > 0:
			s.child = s.spec.Command
		case p.summary.Settings.Commands[c.Name] != nil:
			s.child = literal(p.summary.Settings.Commands[c.Name]...)
		case len(s.profile.Entrypoint) > 0:
			s.child = literal(s.profile.Entrypoint...)
		case !s.profile.CommandInArgs || len(s.spec.Args) == 0:
			p.warn("cannot wrap %s, because its entrypoint is not known; unless its image holds initd, set its command or the annotation %s%s",
				c.Name, names.CommandPrefix, c.Name)
			continue
		}
		sidecars = append(sidecars, s)
	}
	return sidecars
}

func (p *plan) warn(format string, args ...any) {
	p.warnings = append(p.warnings, fmt.Sprintf(format, args...))
}
