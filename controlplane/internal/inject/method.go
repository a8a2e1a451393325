package inject

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/proto/human"
	"github.com/lastcall/lastcall/proto/names"
)

// Choice is a pod's method, and why it got that one. It is part of the record.
type Choice struct {
	Method policy.Method `json:"name"`
	Reason ChoiceReason  `json:"reason"`
	// Subject is the container, annotation or profile that the reason is about.
	Subject string `json:"subject,omitempty"`
}

// ChoiceReason is a label of a metric too.
type ChoiceReason string

const (
	requested           ChoiceReason = "Requested"
	entrypointsCertain  ChoiceReason = "EntrypointsCertain"
	entrypointUncertain ChoiceReason = "EntrypointUncertain"

	// Why a pod that would have been native is not.
	nativeUnavailable    ChoiceReason = "NativeUnavailable"
	needsInitd           ChoiceReason = "NeedsInitd"
	ownerNeedsContainers ChoiceReason = "OwnerNeedsContainers"
	ownRestartPolicy     ChoiceReason = "OwnRestartPolicy"
	mayWaitForWorkload   ChoiceReason = "MayWaitForWorkload"
	mayNeedContainer     ChoiceReason = "MayNeedContainer"
	declinedByPod        ChoiceReason = "DeclinedByPod"
	failurePolicy        ChoiceReason = "FailurePolicy"
)

// ChoiceOf returns the method that a pod was given, and the sidecars that were made native. It
// reports false for a pod that was not injected, or only by a release that kept no such record.
func ChoiceOf(pod *corev1.Pod) (choice Choice, native []string, found bool) {
	r, _ := readRecord(pod)
	for _, moved := range r.Native {
		if indexOf(pod.Spec.InitContainers, moved.Container) >= 0 {
			native = append(native, moved.Container)
		}
	}
	return r.Choice, native, r.Choice.Method == policy.MethodInitd || r.Choice.Method == policy.MethodNative
}

func (c Choice) String() string { return fmt.Sprintf("method %s, because %s", c.Method, c.because()) }

// because quotes the subject, since anyone can write a record.
func (c Choice) because() string {
	subject := human.Quote(c.Subject)
	switch c.Reason {
	case requested:
		return names.Method + " says so"
	case entrypointsCertain:
		return "every sidecar's entrypoint is certain"
	case entrypointUncertain:
		return "the entrypoint of " + subject + " is not certain"
	case nativeUnavailable:
		return "the cluster has no native sidecars, or the chart value nativeSidecars is off"
	case needsInitd:
		return "only initd can honour " + subject
	case ownerNeedsContainers:
		return "the profile " + subject + " says that the pod's owner needs its sidecars in spec.containers"
	case declinedByPod:
		return "the pod sets " + subject + " to false"
	case failurePolicy:
		return "the Job's podFailurePolicy could match the exit code of " + subject + "; give each of its rules a containerName"
	case ownRestartPolicy:
		return subject + " has a restart policy of its own"
	case mayWaitForWorkload:
		return "the startup probe or postStart hook of " + subject + " may wait for the workload; if it does not, set " +
			names.HoldWorkload + "=true"
	case mayNeedContainer:
		return "the sidecars may need " + subject + ", which would start after them; if they do not, set " + names.Method + "=native"
	}
	return "of " + human.Quote(string(c.Reason))
}

// chooseMethod prefers initd, which ends a pod sooner and can do more. It gives all the sidecars one
// method: a native log shipper would start before an ordinary proxy, and stop after it.
func (p *plan) chooseMethod() Choice {
	asked, bare := p.summary.Annotations.Method, p.sidecarsWithoutInitd()
	uncertain := slices.IndexFunc(bare, func(c *container) bool { return c.certainty != certain })
	if asked == policy.MethodInitd {
		return initdBecause(requested, "")
	}
	if asked == policy.MethodAuto && uncertain < 0 {
		return initdBecause(entrypointsCertain, "")
	}
	if choice, found := p.obstacleToNative(); found {
		if asked == policy.MethodNative {
			p.warn("cannot use the method native, because %s", choice.because())
		}
		return choice
	}
	if asked == policy.MethodNative {
		return Choice{Method: policy.MethodNative, Reason: requested, Subject: p.seenByFailurePolicy()}
	}
	if choice, found := p.doubtAboutNative(); found {
		return choice
	}
	return Choice{Method: policy.MethodNative, Reason: entrypointUncertain, Subject: bare[uncertain].Name}
}

// warnings are for a pod that has asked for native sidecars, and has one that its Job's policy sees.
func (c Choice) warnings() []string {
	if c.Method != policy.MethodNative || c.Reason != requested || c.Subject == "" {
		return nil
	}
	return []string{"the sidecars are native as asked, but " + initdBecause(failurePolicy, c.Subject).because()}
}

func initdBecause(reason ChoiceReason, subject string) Choice {
	return Choice{Method: policy.MethodInitd, Reason: reason, Subject: subject}
}

// obstacleToNative finds what would keep the pod from running, whoever asked.
func (p *plan) obstacleToNative() (Choice, bool) {
	if !p.NativeSidecars {
		return initdBecause(nativeUnavailable, ""), true
	}
	for _, c := range p.sidecars() {
		if c.spec.RestartPolicy != nil {
			return initdBecause(ownRestartPolicy, c.Name), true
		}
		if c.Sidecar.Profile.Probe == profile.ProbeIgnore && c.spec.StartupProbe != nil {
			return initdBecause(mayWaitForWorkload, c.Name), true
		}
	}
	return Choice{}, false
}

// doubtAboutNative finds what keeps us from choosing it unasked.
func (p *plan) doubtAboutNative() (Choice, bool) {
	if lost := p.settingsThatNeedInitd(); len(lost) > 0 {
		return initdBecause(needsInitd, lost[0]), true
	}
	if sidecar := p.seenByFailurePolicy(); sidecar != "" {
		return initdBecause(failurePolicy, sidecar), true
	}
	if owner := p.Profiles.AgainstNative(&p.pod.ObjectMeta); owner != nil {
		return initdBecause(ownerNeedsContainers, owner.Name), true
	}
	for _, c := range p.containers {
		if c.Ignored && !c.EndedByOwner() {
			return initdBecause(mayNeedContainer, c.Name), true
		}
		if c.Sidecar == nil {
			continue
		}
		key := c.Sidecar.Profile.NativeAnnotation
		if native, err := human.Bool(p.pod.Annotations[key]); err == nil && !native {
			return initdBecause(declinedByPod, key), true
		}
		if p.wouldBlockWorkload(c) {
			return initdBecause(mayWaitForWorkload, c.Name), true
		}
	}
	return Choice{}, false
}

func (p *plan) settingsThatNeedInitd() (keys []string) {
	asked := p.summary.Annotations
	if asked.Linger > 0 {
		keys = append(keys, names.Linger)
	}
	if asked.KeepOnFailure {
		keys = append(keys, names.KeepOnFailure)
	}
	if !asked.RestartSidecars {
		keys = append(keys, names.RestartSidecars)
	}
	return keys
}

// wouldBlockWorkload reports whether a sidecar would hold the workload, once native, that does not
// now and was not asked to. If it waits for the workload in turn, the pod never starts.
func (p *plan) wouldBlockWorkload(sidecar *container) bool {
	if sidecar.isProxy() || p.wantsHold(sidecar) {
		return false
	}
	return sidecar.spec.StartupProbe != nil || postStart(sidecar.spec) != nil && !p.isAheadOf(sidecar, (*container).IsWorkload)
}
