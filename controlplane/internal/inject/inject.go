// Package inject works out the patch that puts initd into a pod, or makes its sidecars native.
//
// A pod may arrive already injected: the webhook can see it twice, and people copy pods and keep old
// manifests. So planning has three steps. Undo our earlier changes, edit the clean pod, and emit the
// difference between the pod that came and the pod that should be.
package inject

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/names"
	"github.com/lastcall/lastcall/internal/token"
)

// DefaultHoldTimeout is how long a workload waits for its proxy, unless the operator says otherwise.
const DefaultHoldTimeout = 2 * time.Minute

// Injector holds the settings of an installation.
type Injector struct {
	Profiles   profile.Set
	Image      string
	PullPolicy corev1.PullPolicy
	// PullSecrets are for the webhook alone. In a manifest they would keep the pod from getting its ServiceAccount's.
	PullSecrets []string
	// OwnPullSecrets are those with which the controlplane gets Image.
	OwnPullSecrets []corev1.LocalObjectReference
	// ImageVolume mounts Image, in place of copying initd out of it.
	ImageVolume bool
	// AnnotationRoute has initd watch the pod's annotations for a token.
	AnnotationRoute bool
	HoldTimeout     time.Duration
	// NativeSidecars is set if the cluster has them, and we may use them.
	NativeSidecars bool
	// Route is what the controller may do to the sidecars that we leave as they are.
	Route policy.ReplaceRoute
	// KeepsWarnings writes the warnings to the pod. The webhook needs that, because its own go to the Job controller, which drops them.
	KeepsWarnings bool

	// Defaults are those of the pod's namespace.
	Defaults policy.Defaults
	// FailingPod names a pod of that namespace that cannot pull Image now.
	FailingPod string
	// ReadJob is nil for a pod with no Job, and returns nil if that cannot be read. It is called only where the answer matters.
	ReadJob func() *policy.Job
}

// Result is what to do with one pod.
type Result struct {
	// Decision is Injected, or why the pod is not.
	Decision reason.Reason
	// Patch, under any decision but Injected, only takes an earlier injection out, or keeps the warnings.
	Patch []Operation
	// Choice and Holds are set if the pod is injected.
	Choice Choice
	Holds  []Hold
	// These are the warnings for the pod's author, by kind.
	BadAnnotations, NotWrapped, Guesses []string
}

// Warnings returns them all.
func (r Result) Warnings() []string {
	return slices.Concat(r.BadAnnotations, r.NotWrapped, r.Guesses, r.Choice.warnings())
}

// With returns the injector for a namespace that has those defaults.
func (in Injector) With(defaults policy.Defaults) Injector {
	in.Defaults = defaults
	return in
}

// Plan never fails, and never changes pod. What it cannot do becomes a warning.
func (in Injector) Plan(pod *corev1.Pod, keys []token.PublicKey) Result {
	wanted, result := in.wanted(pod, keys)
	if in.KeepsWarnings {
		wanted = withWarnings(wanted, result)
	}
	result.Patch = diff(pod, wanted)
	if result.Decision == reason.Injected && len(result.Patch) == 0 {
		result.Decision = reason.AlreadyInjected
	}
	return result
}

// wanted returns the pod as it should be, which may be pod itself.
func (in Injector) wanted(pod *corev1.Pod, keys []token.PublicKey) (*corev1.Pod, Result) {
	if policy.HasTooManyContainers(&pod.Spec) {
		warning := fmt.Sprintf("left unchanged: the pod has more than the limit of %d containers", policy.MaxContainers)
		return pod, Result{Decision: reason.TooLarge, NotWrapped: []string{warning}}
	}
	clean, previous := undo(pod, in.Profiles)
	profiles := slices.Concat(in.Profiles, previous.profiles)
	summary := policy.Summarize(clean, profiles).WithDefaults(in.Defaults)
	if summary.LongRunning {
		return clean, Result{Decision: reason.LongRunning}
	}
	if in.Defaults.LeftOut() {
		return clean, Result{Decision: reason.OptedOut}
	}
	result := Result{BadAnnotations: summary.Annotations.Warnings}
	if verdict, exempt := policy.Exempt(summary); exempt {
		result.Decision = verdict.Reason
		return clean, result
	}
	if summary.Manager != nil { // policy exempts such a pod only if it has no initd to stop
		result.Decision = reason.ManagedElsewhere
		return clean, result
	}
	if summary.Annotations.Method == policy.MethodReplace {
		result.Decision = reason.LeftToReplace
		return clean, result
	}

	p := &plan{Injector: in, pod: clean.DeepCopy(), summary: summary, keys: keys, previous: previous}
	edited := p.edit()
	result.NotWrapped = p.warnings
	if edited {
		result.Decision, result.Choice, result.Holds, result.Guesses = reason.Injected, p.choice, p.record.Holds, p.guesses
		return p.pod, result
	}
	switch {
	case len(p.warnings) > 0:
		result.Decision = reason.NotWrapped
	case len(p.sidecarsWithoutInitd()) > 0:
		result.Decision = reason.LeftToReplace
	default:
		result.Decision = reason.AlreadyInjected // by its author
	}
	return clean, result
}

// plan edits a copy of a clean pod.
type plan struct {
	Injector
	pod      *corev1.Pod
	summary  *policy.Pod
	keys     []token.PublicKey
	previous previousInjection

	// containers are in the order in which they should start.
	containers []*container
	facts
	choice Choice
	record record

	warnings, guesses []string
}

// facts are about the whole pod. They are worked out once, and not for each sidecar.
type facts struct {
	sidecarCount int
	// ownNative is the index of the first native sidecar that the pod came with, or -1.
	ownNative int
	emptyDirs map[string]bool
	// keepsFirst and keepsOrdinary are the profiles of an owner that reads containers[0], or needs the sidecars in that list.
	keepsFirst, keepsOrdinary *profile.Profile
	// declinesHold has the profiles whose mesh the pod tells not to hold it.
	declinesHold map[*profile.Profile]bool
	job          func() *policy.Job
}

func (p *plan) readFacts() {
	p.facts = facts{
		sidecarCount: len(p.sidecars()), ownNative: policy.OwnNativeSidecar(p.pod, p.Profiles),
		keepsFirst: p.Profiles.AgainstReordering(&p.pod.ObjectMeta), keepsOrdinary: p.Profiles.AgainstNative(&p.pod.ObjectMeta),
		emptyDirs: map[string]bool{}, declinesHold: map[*profile.Profile]bool{},
		job: func() *policy.Job { return &policy.Job{} },
	}
	if p.ReadJob != nil && p.pod.Spec.RestartPolicy == corev1.RestartPolicyNever { // only such a Job can have a podFailurePolicy
		p.job = sync.OnceValue(p.ReadJob)
	}
	for i := range p.pod.Spec.Volumes {
		p.emptyDirs[p.pod.Spec.Volumes[i].Name] = p.pod.Spec.Volumes[i].EmptyDir != nil
	}
	for _, known := range p.Profiles {
		if known.NoHold.AskedIn(p.pod.Annotations) {
			p.declinesHold[known] = true
		}
	}
}

// edit reports false if the pod is better left as it was.
func (p *plan) edit() bool {
	if obstacle := obstacle(p.pod); obstacle != "" {
		p.warn("%s, or set %s=false to silence this", obstacle, names.Enabled)
		return false
	}
	p.readContainers()
	p.readFacts()
	p.choice = p.chooseMethod()
	if p.choice.Method == policy.MethodNative {
		p.makeNative()
	} else if !p.addInitd() {
		return false
	}
	p.writeRecord()

	if validation.ValidateAnnotationsSize(p.pod.Annotations) != nil {
		p.warn("the pod's annotations are too near Kubernetes' limit of 256 KiB to take ours; shorten them")
		return false
	}
	return true
}

// addInitd reports false if there is no sidecar that it can wrap.
func (p *plan) addInitd() bool {
	p.chooseSidecarsToWrap()
	sidecars := p.wrappedSidecars()
	if len(sidecars) == 0 {
		return false
	}

	p.assignPorts()
	p.skipPorts()
	p.planHold()
	for _, c := range p.containers {
		if c.wrapped {
			p.wrapSidecar(c)
		} else if c.IsWorkload() {
			p.wrapWorkload(c)
		}
	}
	if p.summary.Annotations.OrderShutdown {
		p.orderShutdown(sidecars) // after the wrapping, which must see only the containers' own hooks
	}
	p.supplyInitd(sidecars)
	p.applyOrder()
	return true
}

func (p *plan) warn(format string, args ...any) {
	p.warnings = append(p.warnings, fmt.Sprintf(format, args...))
}

// Leave makes the sidecars native for good, and takes every trace of Lastcall out. It reports false unless the pod
// asks for that method, and has a sidecar. If they cannot be native, the result has no patch, and says why.
func (in Injector) Leave(pod *corev1.Pod) (result Result, asked bool) {
	if policy.Summarize(pod, in.Profiles).Annotations.Method != policy.MethodNative {
		return Result{}, false
	}
	wanted, result := in.wanted(pod, nil)
	if result.Decision != reason.Injected {
		return result, result.Decision == reason.NotWrapped
	}
	objection := result.Choice
	if objection.Method == policy.MethodNative && objection.Subject != "" {
		// The webhook would only warn of the Job's podFailurePolicy. Here it is refused, since nothing warns once Lastcall is gone.
		objection.Reason = reason.FailurePolicy
	}
	if objection.Reason != reason.Requested {
		warning := "cannot use the method native, because " + objection.because()
		return Result{Decision: reason.NotWrapped, NotWrapped: []string{warning}}, true
	}
	isOurs := func(key, _ string) bool { return strings.HasPrefix(key, names.Prefix) }
	maps.DeleteFunc(wanted.Annotations, isOurs)
	maps.DeleteFunc(wanted.Labels, isOurs)
	result.Patch = diff(pod, wanted)
	return result, true
}
