package inject

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/human"
	"github.com/lastcall/lastcall/internal/names"
)

// objection is a known cost that a method has for some pods.
type objection struct {
	to     target
	reason reason.Reason
	// find returns what the objection is about, or "" if it does not hold for this sidecar.
	find func(*plan, *container) (subject string)
	// advice says how to take the objection away, if the pod's author can.
	advice string
	// binding is set if the pod cannot overrule it by asking for the method.
	binding bool
}

// target is what an objection is to. One to the hook or to a guess still allows initd, if the sidecars cannot be native.
type target uint8

const (
	toInitd target = 1 << iota
	toHook
	toGuess
	toNative
)

// maxWrapped keeps the patch in proportion to the pod, since each initd is told the names of the other containers.
const maxWrapped = 16

// tightMemory is a limit of which initd, which needs about 7 MiB, would take nearly half.
var tightMemory = resource.MustParse("16Mi")

// objections has the binding ones first, and last the one that must read the pod's Job.
var objections = []objection{
	{to: toInitd, reason: reason.TooManySidecars, find: (*plan).hasTooManySidecars, binding: true},
	{to: toInitd, reason: reason.EntrypointUncertain, find: (*plan).hasUnknownEntrypoint, binding: true},
	{to: toGuess, reason: reason.EntrypointUncertain, find: (*plan).hasGuessedEntrypoint},
	{to: toInitd, reason: reason.OwnNativeSidecar, find: (*plan).nativeSidecarThatOutlives},
	{
		to: toInitd, reason: reason.NoPullSecret, find: (*plan).missingPullSecret,
		advice: "put it in the namespace, and in the chart value webhook.imagePullSecrets",
	},
	{
		to: toInitd, reason: reason.PullFails, find: func(p *plan, _ *container) string { return p.FailingPod },
		advice: "mend that, or delete that pod",
	},
	{
		to: toInitd, reason: reason.FileCapabilities, find: (*plan).mayLoseFileCapabilities,
		advice: "if it has none, drop ALL capabilities, or set " + names.Method + "=initd",
	},
	{to: toInitd, reason: reason.TightMemory, find: (*plan).hasTightMemory, advice: "raise it above 16Mi"},
	{to: toHook, reason: reason.OwnerReadsFirstContainer, find: (*plan).ownerThatAHookMisleads},

	{to: toNative, reason: reason.NativeUnavailable, find: (*plan).lacksNativeSidecars, binding: true},
	{to: toNative, reason: reason.OwnRestartPolicy, find: (*plan).hasOwnRestartPolicy, binding: true},
	{to: toNative, reason: reason.MayWaitForWorkload, find: (*plan).waitsForWorkload, binding: true, advice: ifItDoesNotWait},
	{to: toNative, reason: reason.NeedsInitd, find: (*plan).settingThatNeedsInitd},
	{to: toNative, reason: reason.OwnerNeedsContainers, find: (*plan).ownerAgainstNative},
	{
		to: toNative, reason: reason.MayNeedContainer, find: (*plan).ignoredContainer,
		advice: "if they do not, set " + names.Method + "=native",
	},
	{to: toNative, reason: reason.MustFollowInitContainer, find: (*plan).initContainerToFollow, advice: "list that sidecar after it"},
	{to: toNative, reason: reason.DeclinedByPod, find: (*plan).annotationAgainstNative},
	{to: toNative, reason: reason.MayWaitForWorkload, find: (*plan).wouldBlockWorkload, advice: ifItDoesNotWait},
	{to: toNative, reason: reason.OldCNIPlugin, find: (*plan).pluginOverlooksNative},
	{to: toNative, reason: reason.MeshServesProbes, find: (*plan).wouldLoseProbes},
	{to: toNative, reason: reason.FailurePolicy, find: (*plan).isSeenByFailurePolicy, advice: "give each of its rules a containerName"},
}

const ifItDoesNotWait = "if it does not, set " + names.HoldWorkload + "=true"

// finding is an objection that holds.
type finding struct {
	objection
	subject string
}

// String quotes the subject, since anyone can write a record.
func (f finding) String() string { return f.reason.Say(human.Quote(f.subject)) }

func (f finding) withAdvice() string { return strings.TrimSuffix(f.String()+"; "+f.advice, "; ") }

// objectionsTo yields each objection that holds for any of the sidecars, once.
func (p *plan) objectionsTo(to target, sidecars []*container) iter.Seq[finding] {
	return func(yield func(finding) bool) {
		for _, o := range objections {
			subject := ""
			for i := 0; o.to&to != 0 && subject == "" && i < len(sidecars); i++ {
				subject = o.find(p, sidecars[i])
			}
			if subject != "" && !yield(finding{o, subject}) {
				return
			}
		}
	}
}

func (p *plan) firstObjection(to target, sidecars ...*container) (finding, bool) {
	for found := range p.objectionsTo(to, sidecars) {
		return found, true
	}
	return finding{}, false
}

func when(holds bool, subject string) string {
	if holds {
		return subject
	}
	return ""
}

func (p *plan) hasTooManySidecars(c *container) string {
	return when(p.sidecarCount > maxWrapped, c.Name)
}

func (p *plan) hasUnknownEntrypoint(c *container) string { return when(c.certainty == unknown, c.Name) }

func (p *plan) hasGuessedEntrypoint(c *container) string { return when(c.certainty == guessed, c.Name) }

// isKnownToRunUnderInitd is true of a sidecar in a stored manifest, which must keep working as it has.
func (p *plan) isKnownToRunUnderInitd(c *container) bool {
	_, wasWrapped := p.previous.entrypoints[c.Name]
	return wasWrapped && p.previous.image != p.Image
}

func (p *plan) nativeSidecarThatOutlives(c *container) string {
	if p.ownNative < 0 || !c.isProxy() {
		return ""
	}
	return p.pod.Spec.InitContainers[p.ownNative].Name
}

// missingPullSecret takes our image for a private one if our own pods name a Secret.
func (p *plan) missingPullSecret(*container) string {
	isOurs := func(secret corev1.LocalObjectReference) bool { return slices.Contains(p.OwnPullSecrets, secret) }
	if len(p.OwnPullSecrets) == 0 || len(p.PullSecrets) > 0 || slices.ContainsFunc(p.pod.Spec.ImagePullSecrets, isOurs) {
		return ""
	}
	return p.OwnPullSecrets[0].Name
}

// mayLoseFileCapabilities trusts the programs of the built-in profiles to need none from the runtime's own exec.
func (p *plan) mayLoseFileCapabilities(c *container) string {
	if !c.losesCapabilities || p.isKnownToRunUnderInitd(c) {
		return ""
	}
	known := p.Profiles.CertainlyRunBy(&p.pod.ObjectMeta, c.spec)
	return when(known == nil || !known.IsBuiltIn(), c.Name)
}

// losesCapabilities reports whether a program's file capabilities would be lost under a wrapper. Without privilege
// escalation, only the first program that the runtime starts can claim them. Root has them anyway.
func losesCapabilities(pod *corev1.Pod, c *corev1.Container) bool {
	security := c.SecurityContext
	if security == nil || security.AllowPrivilegeEscalation == nil || *security.AllowPrivilegeEscalation {
		return false
	}
	user := cmp.Or(security.RunAsUser, cmp.Or(pod.Spec.SecurityContext, &corev1.PodSecurityContext{}).RunAsUser)
	if user != nil && *user == 0 {
		return false
	}
	isAll := func(name corev1.Capability) bool { return strings.EqualFold(string(name), "ALL") }
	return security.Capabilities == nil || len(security.Capabilities.Add) > 0 || !slices.ContainsFunc(security.Capabilities.Drop, isAll)
}

func (p *plan) hasTightMemory(c *container) string {
	limit := c.spec.Resources.Limits.Memory()
	return when(!limit.IsZero() && limit.Cmp(tightMemory) <= 0 && !p.isKnownToRunUnderInitd(c), c.Name)
}

func (p *plan) ownerThatAHookMisleads(c *container) string {
	first := p.containers[0]
	getsHook := p.wantsHold(c) && podspec.PostStart(c.spec) == nil && first.Stage() < c.Stage() && !first.canWaitByItself()
	if p.keepsFirst == nil || !getsHook || len(readinessProbes(c)) == 0 {
		return ""
	}
	return p.keepsFirst.Name
}

func (p *plan) lacksNativeSidecars(c *container) string { return when(!p.NativeSidecars, c.Name) }

func (p *plan) hasOwnRestartPolicy(c *container) string {
	return when(c.spec.RestartPolicy != nil, c.Name)
}

func (p *plan) waitsForWorkload(c *container) string {
	return when(c.Sidecar.Profile.Probe == profile.ProbeIgnore && c.spec.StartupProbe != nil, c.Name)
}

func (p *plan) settingThatNeedsInitd(*container) string {
	asked := p.summary.Annotations
	return cmp.Or(when(asked.Linger > 0, names.Linger), when(asked.KeepOnFailure, names.KeepOnFailure),
		when(!asked.RestartSidecars, names.RestartSidecars))
}

func (p *plan) ownerAgainstNative(*container) string {
	return cmp.Or(p.keepsOrdinary, &profile.Profile{}).Name
}

func (p *plan) ignoredContainer(*container) string {
	if i := slices.IndexFunc(p.containers, func(c *container) bool { return c.Ignored && !c.EndedByOwner() }); i >= 0 {
		return p.containers[i].Name
	}
	return ""
}

// initContainerToFollow is for a proxy that would go ahead of the pod's own native sidecar, and so of each later init
// container. One that shares an emptyDir with the proxy may write its configuration.
func (p *plan) initContainerToFollow(proxy *container) string {
	if p.nativeSidecarThatOutlives(proxy) == "" {
		return ""
	}
	mounted := map[string]bool{}
	for _, mount := range proxy.spec.VolumeMounts {
		mounted[mount.Name] = p.emptyDirs[mount.Name]
	}
	for i := p.ownNative; i < len(p.pod.Spec.InitContainers); i++ {
		later := &p.pod.Spec.InitContainers[i]
		shares := slices.ContainsFunc(later.VolumeMounts, func(mount corev1.VolumeMount) bool { return mounted[mount.Name] })
		if !podspec.IsNative(later) && (shares || later.Name == proxy.Sidecar.Profile.CNI.Validator) {
			return later.Name
		}
	}
	return ""
}

func (p *plan) annotationAgainstNative(c *container) string {
	key := c.Sidecar.Profile.NativeAnnotation
	native, err := human.Bool(p.pod.Annotations[key])
	return when(err == nil && !native, key)
}

// wouldBlockWorkload finds a sidecar that would hold the workload, once native, but does not now and was not
// asked to. If it waits for the workload in turn, the pod never starts.
func (p *plan) wouldBlockWorkload(c *container) string {
	holds := c.spec.StartupProbe != nil || podspec.PostStart(c.spec) != nil && !p.isAheadOf(c, (*container).IsWorkload)
	return when(holds && !c.isProxy() && !p.wantsHold(c), c.Name)
}

func (p *plan) pluginOverlooksNative(c *container) string {
	return when(c.Sidecar.Profile.PluginOverlooksNative(p.pod, c.spec), c.Name)
}

func (p *plan) wouldLoseProbes(c *container) string {
	isHTTP := func(probe *corev1.Probe) bool { return probe != nil && probe.HTTPGet != nil }
	servesThem := func(mesh *container) bool {
		if mesh == c || mesh.Sidecar == nil {
			return false
		}
		_, marked := p.pod.Annotations[mesh.Sidecar.Profile.ProbesMark]
		return marked
	}
	probed := isHTTP(c.spec.StartupProbe) || isHTTP(c.spec.ReadinessProbe) || isHTTP(c.spec.LivenessProbe)
	return when(probed && slices.ContainsFunc(p.containers, servesThem), c.Name)
}

// isSeenByFailurePolicy matters because a native sidecar keeps its own exit code, which we cannot know.
func (p *plan) isSeenByFailurePolicy(c *container) string {
	job := p.job()
	return when(job == nil || job.SeesExitCodeOf(c.Name), c.Name)
}
