package policy

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/launch"
)

// Each signal and each rehearsal is an ephemeral container. The pod keeps those, so every replica and the plugin
// see the same evidence, and a restart loses none.

const (
	// maxAttempts bounds the signals for one sidecar, and also its rehearsals. No container can be removed again.
	maxAttempts = 8
	// firstPause comes after the first attempt that has failed. Each later pause is four times as long.
	firstPause = 10 * time.Second

	exitFailedToSignal = 1
	exitKilled         = 137
)

// attemptName holds the kind, the sidecar's place in spec.containers, a number, and a digest of the image that
// we asked for, which a webhook may rewrite. Running pods carry such names.
var attemptName = regexp.MustCompile(`^lastcall-(signal|rehearsal)-([0-9]{1,4})-([0-9]{1,6})-[0-9a-f]{8}$`)

var attemptKinds = map[Action]string{Signal: "signal", Rehearse: "rehearsal"}

// attempt is what the pod shows of one of those containers.
type attempt struct {
	name   string
	action Action
	// number is one more than the ephemeral containers that the pod had before. Their order in the spec says nothing.
	number int
	// forThisRun and forced describe a signal.
	forThisRun, forced bool

	// An attempt that has not passed and has no problem is under way. If it has a problem and has not finished, the kubelet keeps trying.
	passed, unpulled bool
	problem          string
	finished         time.Time
	exitCode         int32
}

func imageDigest(image string) string { return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(image))) }

func (a attempt) uses(image string) bool { return strings.HasSuffix(a.name, imageDigest(image)) }

// readAttempts returns them by the name of their sidecar, oldest first.
func readAttempts(pod *corev1.Pod) (attempts map[string][]attempt) {
	statuses := map[string]corev1.ContainerStatus{}
	for _, status := range pod.Status.EphemeralContainerStatuses {
		statuses[status.Name] = status
	}
	for i := range pod.Spec.EphemeralContainers {
		spec := &pod.Spec.EphemeralContainers[i]
		parts := attemptName.FindStringSubmatch(spec.Name)
		if parts == nil {
			continue
		}
		place, _ := strconv.Atoi(parts[2])
		number, _ := strconv.Atoi(parts[3])
		if place >= len(pod.Spec.Containers) {
			continue
		}
		a, sidecar := attempt{name: spec.Name, action: Rehearse, number: number}, pod.Spec.Containers[place].Name
		if parts[1] == attemptKinds[Signal] {
			config, _ := launch.ParseRescue(spec.Command[min(2, len(spec.Command)):]) // the ID comes before any newer flag
			a.action, a.forThisRun, a.forced = Signal, config.ContainerID == runtimeID(pod, sidecar), config.KillAfter > 0
		}
		a.readStatus(statuses[spec.Name], spec.Image)
		if attempts == nil {
			attempts = map[string][]attempt{}
		}
		attempts[sidecar] = append(attempts[sidecar], a)
	}
	for _, ofOne := range attempts {
		slices.SortFunc(ofOne, func(a, b attempt) int { return a.number - b.number })
	}
	return attempts
}

func (a *attempt) readStatus(status corev1.ContainerStatus, image string) {
	// Under OnFailure the kubelet shows one that failed to start as waiting, although it never starts it again.
	waiting, ended := status.State.Waiting, cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
	switch {
	case ended != nil:
		a.finished, a.exitCode = ended.FinishedAt.Time, ended.ExitCode
		// A signal's container is killed with the sidecar's PID namespace, if the sidecar is the quicker to exit.
		a.passed = ended.ExitCode == 0 || a.action == Signal && ended.ExitCode == exitKilled
		if !a.passed {
			a.problem = fmt.Sprintf("has exited %d: %s", ended.ExitCode, oneLine(cmp.Or(ended.Message, ended.Reason)))
		}
	case podspec.CannotPull(status):
		a.unpulled, a.problem = true, "cannot start: its node cannot pull "+oneLine(image)
	case waiting != nil && !slices.Contains([]string{"", "ContainerCreating", "PodInitializing"}, waiting.Reason):
		a.problem = "cannot start: " + oneLine(cmp.Or(waiting.Message, waiting.Reason))
	}
}

// oneLine makes text from a pod's status short, and safe to print. A runtime puts the cause at the end.
func oneLine(text string) string {
	const longest = 300
	text = strings.ToValidUTF8(text[max(0, len(text)-longest):], "")
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " ")
}

// attemptsOn returns a sidecar's attempts of one kind. A rescue starts afresh, so it counts only the older ones that are
// under way, and signals that were sent.
func (x *planning) attemptsOn(sidecar Container, action Action) []attempt {
	return slices.DeleteFunc(slices.Clone(x.pod.attempts[sidecar.Name]), func(a attempt) bool {
		outdated := a.number <= x.ContainersBeforeRescue && !a.finished.IsZero() && (a.action == Rehearse || !a.passed)
		return a.action != action || outdated
	})
}

func (x *planning) lastAttempt(sidecar Container, action Action, counts func(attempt) bool) (attempt, bool) {
	for _, a := range slices.Backward(x.attemptsOn(sidecar, action)) {
		if counts(a) {
			return a, true
		}
	}
	return attempt{}, false
}

// mayTryAgain reports whether the pause after a failure is over. A signal that was not permitted never will be.
func (x *planning) mayTryAgain(sidecar Container, failed attempt) bool {
	count := len(x.attemptsOn(sidecar, failed.action))
	final := failed.finished.IsZero() || count >= maxAttempts || failed.action == Signal && failed.exitCode == exitFailedToSignal
	return !x.ByHand && !final && x.now.Sub(failed.finished) >= firstPause<<(2*(count-1))
}

// whyNoContainer is empty if the pod may be given one more.
func (x *planning) whyNoContainer(sidecar Container, action Action) string {
	switch {
	case x.Refusal != "":
		return "the cluster refuses our ephemeral container: " + oneLine(x.Refusal)
	case len(x.attemptsOn(sidecar, action)) >= maxAttempts:
		return fmt.Sprintf("it has had %d %ss, which is all that a sidecar gets", maxAttempts, attemptKinds[action])
	}
	return ""
}

func (x *planning) awaitKubelet(sidecar Container, a attempt) {
	if !a.passed {
		x.leave(Cause{Reason: reason.NoInitd, Container: sidecar.Name, Passing: true, Why: "the kubelet has yet to run " + a.name})
	}
}

// HasAttempts reports whether any sidecar has been signalled or rehearsed.
func (p *Pod) HasAttempts() bool { return len(p.attempts) > 0 }

// CannotPullSignal reports whether a signal is waiting for the image that holds initd.
func (p *Pod) CannotPullSignal() bool {
	for _, attempts := range p.attempts {
		if slices.ContainsFunc(attempts, func(a attempt) bool { return a.action == Signal && a.unpulled }) {
			return true
		}
	}
	return false
}

// ContainerFor returns the ephemeral container that carries out a signal or a rehearsal.
func (p Planner) ContainerFor(pod *corev1.Pod, summary *Pod, step Step) corev1.EphemeralContainer {
	place := IndexOf(summary.Containers, step.Sidecar.Name)
	container := p.rehearsal(&pod.Spec.Containers[place])
	if step.Action == Signal {
		container = p.signaller(pod, summary, &pod.Spec.Containers[place], step)
	}
	number := len(pod.Spec.EphemeralContainers) + 1
	container.Name = fmt.Sprintf("lastcall-%s-%d-%d-%s", attemptKinds[step.Action], place, number, imageDigest(container.Image))
	return container
}
