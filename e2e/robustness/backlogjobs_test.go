//go:build e2e

package robustness

import (
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// trait is one thing that a Job of the backlog may have.
type trait string

const (
	meshProxy     trait = "a mesh's proxy"
	namedProxy    trait = "a proxy by name alone, which exits 143"
	helper        trait = "a helper that exits 143"
	shellHelper   trait = "a helper under a shell"
	oddHelper     trait = "a helper whose command the exit image lacks"
	initdByHand   trait = "a helper with an initd that never answers"
	crashedHelper trait = "a helper that has crashed"

	needsSecret  trait = "variables from a Secret"
	needsKey     trait = "a variable from a key"
	needsPath    trait = "a PATH from a ConfigMap"
	needsSubPath trait = "a key mounted by subPath"
	staysAway    trait = "what is taken away does not come back"
	alwaysPulls  trait = "the pull policy Always"
	noPullSecret trait = "no pull Secret"
	preStopHook  trait = "a preStop hook"

	onFailure     trait = "restartPolicy OnFailure"
	retryingPeer  trait = "a pod that needs a retry after the install"
	failedWork    trait = "work that fails"
	oldFailure    trait = "work that failed a week ago"
	exitCodeRule  trait = "a podFailurePolicy"
	nativeSidecar trait = "a native sidecar"
	queued        trait = "an owner that compares images"
	sharedPIDs    trait = "a shared PID namespace"
	asksForIt     trait = "the method replace"
)

// rounds is how many times work is released after the install. Round 0 is the work that ended before it.
const rounds = 3

// hungJob is a Job that is made before the install.
type hungJob struct {
	name                      string
	traits                    []trait
	round                     int
	backoffLimit, parallelism int32
}

func (j hungJob) has(anyOf ...trait) bool {
	return slices.ContainsFunc(anyOf, func(t trait) bool { return slices.Contains(j.traits, t) })
}

func (j hungJob) hasHelper() bool {
	return j.has(helper, shellHelper, oddHelper, initdByHand, crashedHelper)
}

func (g generator) hungJob(number int) hungJob {
	j := hungJob{name: fmt.Sprint("hung-", number), backoffLimit: []int32{0, 1, 2, 3, 6}[g.IntN(5)], parallelism: 1}
	maybe := func(n int, possible bool, choices ...trait) {
		if g.oneIn(n) && possible { // the draw comes first, so that every cluster gets the same Jobs as far as it can run them
			j.traits = append(j.traits, choices[g.IntN(len(choices))])
		}
	}
	if g.oneIn(3) {
		j.round = 1 + g.IntN(rounds)
	}
	maybe(2, true, meshProxy, meshProxy, meshProxy, namedProxy)
	maybe(3, true, onFailure)
	maybe(12, j.has(meshProxy) && !j.has(onFailure), crashedHelper)
	maybe(3, j.has(meshProxy, namedProxy) && !j.hasHelper(), helper, shellHelper)
	maybe(1, !j.has(meshProxy, namedProxy), helper, helper, helper, shellHelper, shellHelper, shellHelper, oddHelper, initdByHand)

	maybe(6, !j.has(onFailure, crashedHelper), failedWork)
	maybe(2, j.has(failedWork) && j.round == 0, oldFailure)
	maybe(5, !j.has(onFailure) && kube.Minor >= 26, exitCodeRule)
	if g.oneIn(4) && j.has(onFailure) {
		j.parallelism = 2 + g.Int32N(3)
	}
	maybe(2, j.parallelism > 1 && j.backoffLimit >= 2 && j.round > 0, retryingPeer)

	running := j.has(helper, shellHelper) && !j.has(failedWork, retryingPeer) // a retry needs what the first run had
	maybe(2, running, needsSecret, needsSecret, needsKey, needsKey, needsSubPath)
	maybe(3, running && j.has(shellHelper) && !j.has(needsSecret, needsKey, needsSubPath), needsPath)
	maybe(3, j.losesSomething(), staysAway)
	maybe(3, running, alwaysPulls)
	maybe(3, j.has(alwaysPulls), noPullSecret)
	maybe(6, j.has(helper, shellHelper), preStopHook)
	maybe(15, kube.Minor >= 29, nativeSidecar)
	maybe(15, true, queued)
	maybe(10, true, sharedPIDs)
	maybe(2, true, asksForIt)
	return j
}

func (j hungJob) losesSomething() bool { return j.has(needsSecret, needsKey, needsPath, needsSubPath) }

// mustEnd is what the manual promises. It takes whether any pod may be replaced, and whether the exit image and
// what the Job has lost are there now.
func (j hungJob) mustEnd(replacesAny, hasImage, mended bool) bool {
	if j.has(crashedHelper) || j.has(nativeSidecar) && j.has(meshProxy, namedProxy) || j.has(oldFailure) && j.backoffLimit > 0 {
		return false
	}
	codeCounts := !j.has(failedWork) || j.has(exitCodeRule)
	replacesHelper, restarts := j.hasHelper() && (codeCounts || j.has(preStopHook)), int32(0)
	for _, costsOne := range []bool{replacesHelper, j.has(namedProxy) && codeCounts} {
		if costsOne {
			restarts++
		}
	}
	if restarts == 0 {
		return true
	}
	if j.has(retryingPeer) {
		restarts++
	}
	helperCan := !j.has(oddHelper, initdByHand, needsSubPath, noPullSecret, staysAway) && (mended || !j.losesSomething())
	return (replacesAny || j.has(asksForIt)) && hasImage && !j.has(queued) && (!replacesHelper || helperCan) &&
		(!j.has(onFailure) || restarts < j.backoffLimit)
}

// job takes the name of the helper's image in a registry.
func (j hungJob) job(pulledImage string) *batchv1.Job {
	work := ""
	if j.round > 0 {
		work = "-until-released"
	}
	if j.has(failedWork) {
		work += " -exit=3"
	}
	pod := pods.New(j.name, pods.Work("main", work))
	pod.Spec.TerminationGracePeriodSeconds = new(int64(10))
	if j.has(retryingPeer) {
		const secondRetries = `[ $JOB_COMPLETION_INDEX != 1 ] || exec /standin work -until-released=/podinfo/annotations -first-run=fail`
		pod.Spec.Containers[0].Command = []string{"sh", "-c", secondRetries}
	}
	if j.hasHelper() {
		j.addHelper(pod, pulledImage)
	}
	for _, t := range j.traits {
		if option := podTraits[t]; option != nil {
			option(pod)
		}
	}
	if !j.has(noPullSecret) {
		pod.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "pull"}}
	}

	job := pods.Job(pod)
	job.Spec.BackoffLimit, job.Spec.Parallelism, job.Spec.Completions = &j.backoffLimit, &j.parallelism, &j.parallelism
	job.Spec.CompletionMode = new(batchv1.IndexedCompletion)
	if j.has(exitCodeRule) {
		job.Spec.PodFailurePolicy = &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{
			Action:      batchv1.PodFailurePolicyActionIgnore,
			OnExitCodes: &batchv1.PodFailurePolicyOnExitCodesRequirement{Operator: "In", Values: []int32{137, 143}},
		}}}
	}
	return job
}

var podTraits = map[trait]pods.Option{
	meshProxy: func(pod *corev1.Pod) {
		pods.With(pods.Istio.Idle(""))(pod)
		pods.Istio.Mark(pod)
	},
	namedProxy: pods.With(corev1.Container{Name: "linkerd-proxy", Image: pods.ShipperImage, Args: []string{"-exit=143"}}),
	onFailure:  pods.OnFailure,
	nativeSidecar: func(pod *corev1.Pod) {
		pod.Spec.InitContainers = []corev1.Container{pods.Standin("uploader", "agent")}
		pod.Spec.InitContainers[0].RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	},
	queued:     pods.Label("kueue.x-k8s.io/managed", "true"),
	sharedPIDs: func(pod *corev1.Pod) { pod.Spec.ShareProcessNamespace = new(true) },
	asksForIt:  pods.Annotate(names.Method, "replace"),
}

func (j hungJob) addHelper(pod *corev1.Pod, pulledImage string) {
	c, own := corev1.Container{Name: "helper", Image: pods.ShipperImage}, corev1.LocalObjectReference{Name: j.name}
	for _, t := range j.traits {
		switch t {
		case helper:
			c.Args = []string{"-exit=143"}
		case shellHelper:
			c.Command = []string{"sh", "-c", `trap 'exit 143' TERM; echo started; /bin/sleep 86400 & wait`}
		case oddHelper:
			c.Command = []string{"/standin", "agent", "-exit=143"}
		case initdByHand:
			c.Command = []string{"/opt/initd", "--", "/standin", "agent", "-exit=143"}
		case crashedHelper:
			c.Command = []string{"sh", "-c", "echo started; exit 7"}
		case needsSecret:
			c.EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: own}}}
		case needsPath:
			c.EnvFrom = []corev1.EnvFromSource{{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: own}}}
		case needsKey:
			key := &corev1.ConfigMapKeySelector{LocalObjectReference: own, Key: "PATH"}
			c.Env = []corev1.EnvVar{{Name: "KEY", ValueFrom: &corev1.EnvVarSource{ConfigMapKeyRef: key}}}
		case needsSubPath:
			source := corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: own}}
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "keys", VolumeSource: source})
			c.VolumeMounts = []corev1.VolumeMount{{Name: "keys", MountPath: "/etc/key", SubPath: "PATH"}}
		case alwaysPulls:
			c.Image, c.ImagePullPolicy = pulledImage, corev1.PullAlways
		case preStopHook:
			c.Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"/bin/sleep",
				"0"}}}}
		}
	}
	pods.With(c)(pod)
	pod.Annotations[names.Sidecars] = c.Name
}
