package policy

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/launch"
)

// A program that is signalled before it has set its handler dies with an error, or misses the signal.
const (
	// startTime is how long a sidecar with no probe must have run before it is signalled.
	startTime = 10 * time.Second
	// readyTime is how long a sidecar with a probe may take to pass it, before we look for another route.
	readyTime = 30 * time.Second
)

// drainTime is how long after its grace a program that we know may still end by itself. Linkerd's proxy can take that long.
// Any other may never have noticed the signal, as `sleep` does not when it is PID 1.
const drainTime = 2 * time.Minute

// loopbackURL is what the admission policy accepts for a quit URL.
var loopbackURL = regexp.MustCompile(`^https?://(localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?(/[^$]*)?$`)

// whyNoSignal returns a zero Cause only if the sidecar's own exit code cannot change the result.
func (x *planning) whyNoSignal(sidecar Container) Cause {
	last, tried := x.lastSignal(sidecar)
	switch {
	case !x.Covers(x.pod) || x.Image == "":
		return Cause{Why: "that is turned off for this pod"}
	case tried && last.problem != "" && !x.mayTryAgain(sidecar, last):
		return Cause{Why: last.name + " " + last.problem}
	case tried && last.passed && x.now.Sub(last.finished) > x.pod.GraceFor(sidecar):
		draining := sidecar.Sidecar.ExitsZero && x.now.Sub(last.finished) <= x.pod.GraceFor(sidecar)+drainTime
		return Cause{Why: "it has had one signal, and still runs after its grace", Passing: draining}
	case tried && last.problem == "" && !last.forced:
		return Cause{}
	case sidecar.Sidecar.HasPreStop && !sidecar.Sidecar.Profile.CarriesTraffic:
		return Cause{Why: "nothing would run its preStop hook"}
	}
	exitCodeCounts := !x.workFailed || sidecar.Restart.Mode != string(corev1.RestartPolicyNever) || len(sidecar.Restart.Rules) > 0
	switch {
	case !sidecar.Sidecar.ExitsZero && exitCodeCounts:
		return Cause{Why: "it may not exit 0"}
	case !sidecar.Sidecar.ExitsZero && x.failurePolicySees(sidecar):
		return Cause{Why: "the podFailurePolicy of its Job could match its exit code"}
	case sidecar.State != Running:
		return Cause{Why: "it is not running", Passing: !x.ByHand}
	case exitCodeCounts && !x.hasStarted(sidecar) && x.now.Sub(sidecar.changed()) > readyTime:
		return Cause{Why: "it is not ready, and may exit with an error if it is still starting"}
	}
	return Cause{Why: x.whyNoContainer(sidecar, Signal)}
}

// hasStarted goes by the sidecar's probe, unless that may be waiting for the workload.
func (x *planning) hasStarted(sidecar Container) bool {
	probed, old := sidecar.Sidecar.HasProbe, x.now.Sub(sidecar.changed()) >= startTime
	needsProbe := probed && sidecar.Sidecar.Profile.Probe != profile.ProbeIgnore && !x.workFailed
	return probed && sidecar.Ready || old && !needsProbe
}

// signal sends only one to each run of a sidecar, since many programs answer a second with an error.
func (x *planning) signal(step Step) Action {
	last, tried := x.lastSignal(step.Sidecar)
	if step.Forced {
		last, tried = x.lastForcedSignal(step.Sidecar)
	}
	switch {
	case tried && last.problem == "":
		x.awaitKubelet(step.Sidecar, last)
	case !step.Forced && !x.hasStarted(step.Sidecar):
		x.leave(Cause{
			Reason: reason.NoInitd, Container: step.Sidecar.Name, Passing: true,
			Why: step.Sidecar.Name + " is signalled once it has started",
		})
	default:
		return Signal
	}
	return Wait
}

func (x *planning) lastSignal(sidecar Container) (attempt, bool) {
	return x.lastAttempt(sidecar, Signal, func(a attempt) bool { return a.forThisRun && (a.passed || a.uses(x.Image)) })
}

func (x *planning) lastForcedSignal(sidecar Container) (attempt, bool) {
	return x.lastAttempt(sidecar, Signal, func(a attempt) bool { return a.forced && a.number > x.ContainersBeforeRescue })
}

// WasSignalled reports whether a sidecar's present run has had a signal of ours, as far as the pod shows.
func (p *Pod) WasSignalled(sidecar Container) bool {
	return slices.ContainsFunc(p.attempts[sidecar.Name], func(a attempt) bool { return a.forThisRun && a.problem == "" })
}

// signaller runs `initd rescue` among the sidecar's processes.
func (p Planner) signaller(pod *corev1.Pod, summary *Pod, spec *corev1.Container, step Step) corev1.EphemeralContainer {
	known := step.Sidecar.Sidecar.Profile
	config := launch.Rescue{ContainerID: runtimeID(pod, spec.Name), StopSignal: known.StopSignal, SignalGroup: known.SignalGroup}
	if spec.Lifecycle != nil && spec.Lifecycle.StopSignal != nil {
		config.StopSignal, _ = launch.ParseSignal(string(*spec.Lifecycle.StopSignal)) // the API server has checked it
	}
	if loopbackURL.MatchString(known.QuitURL) && !pod.Spec.HostNetwork { // there, the URL could be another pod's
		config.QuitURL = known.QuitURL
	}
	if step.Forced {
		config.KillAfter = max(time.Second, summary.GraceFor(step.Sidecar))
	}
	return corev1.EphemeralContainer{TargetContainerName: spec.Name, EphemeralContainerCommon: corev1.EphemeralContainerCommon{
		Image: p.Image, ImagePullPolicy: corev1.PullIfNotPresent,
		Command:                  append([]string{installation.InitdInImage}, config.Args()...),
		SecurityContext:          p.asUserOf(pod, spec),
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}}
}

// runtimeID is a container's ID without the runtime's name.
func runtimeID(pod *corev1.Pod, container string) string {
	_, id, _ := strings.Cut(podspec.StatusOf(pod.Status.ContainerStatuses, container).ContainerID, "://")
	return id
}

// asUserOf becomes the sidecar's user, who may signal it with no capability at all.
func (p Planner) asUserOf(pod *corev1.Pod, sidecar *corev1.Container) *corev1.SecurityContext {
	own := cmp.Or(sidecar.SecurityContext, &corev1.SecurityContext{})
	shared := cmp.Or(pod.Spec.SecurityContext, &corev1.PodSecurityContext{})
	user := cmp.Or(own.RunAsUser, shared.RunAsUser, p.User)
	reported := podspec.StatusOf(pod.Status.ContainerStatuses, sidecar.Name).User
	if user == nil && reported != nil && reported.Linux != nil {
		user = &reported.Linux.UID
	}
	// If only its image knows the user, root will do, where the pod allows root.
	if nonRoot := cmp.Or(own.RunAsNonRoot, shared.RunAsNonRoot); user == nil && (nonRoot == nil || !*nonRoot) {
		user = new(int64(0))
	}

	security := installation.Restricted(pod, *sidecar)
	isRoot := user != nil && *user == 0
	if isRoot { // a program that starts as root often changes its user
		security.Capabilities.Add = []corev1.Capability{"KILL"}
	}
	security.RunAsUser, security.RunAsNonRoot = user, new(!isRoot)
	return security
}

// exitsZero reports whether a container is certain to exit 0 when it is signalled.
func exitsZero(pod *corev1.Pod, c *corev1.Container, profiles profile.Set) bool {
	// The kernel shields a shell from the signal only if it is PID 1.
	shellWouldDie := podspec.SharesProcesses(pod) && len(c.Command) > 0 && strings.HasSuffix(c.Command[0], "sh")
	hasOwnSignal := c.Lifecycle != nil && c.Lifecycle.StopSignal != nil
	known := profiles.CertainlyRunBy(&pod.ObjectMeta, c)
	return known != nil && known.TermExitCode != nil && *known.TermExitCode == 0 && !shellWouldDie && !hasOwnSignal
}
