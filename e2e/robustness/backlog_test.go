//go:build e2e

package robustness

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
)

var backlogSize = flag.Int("backlog", 40, "how many Jobs hang before the install")

const (
	ourImage  = "localhost/lastcall:dev"
	exitImage = ourImage + "-exit"
	// backlogTimeout allows for the kubelet's longest pause between two pulls, on a node with hundreds of pods.
	backlogTimeout = 15 * time.Minute
)

// backlog is a namespace of Jobs that are older than Lastcall.
type backlog struct {
	*testing.T
	namespace   string
	jobs        []hungJob
	replacesAny bool
	// ours has Lastcall's images, and theirs the helper's.
	ours, theirs *cluster.Registry
	// first are the pods that were made before the install, as they were then.
	first []corev1.Pod
}

func TestBacklog(t *testing.T) {
	t.Cleanup(func() { must(t, kube.Install(context.Background(), failurePolicyValue())) })
	for _, route := range []string{"auto", "true"} {
		t.Run("under "+route, func(t *testing.T) { runBacklog(t, route) })
	}
}

func runBacklog(t *testing.T, route string) {
	t.Logf("SEED=%d BACKLOG=%d", *seed, *backlogSize)
	must(t, kube.Uninstall(t.Context()))
	b, start := newBacklog(t), time.Now()
	b.replacesAny = route == "true"
	b.hang()
	t.Logf("%d pods were made in %s", len(b.first), time.Since(start).Round(time.Second))

	// Nothing is taken away between a rehearsal and its replacement. The manual states that limit.
	for round := range rounds + 1 {
		hasImage := round%2 == 0
		b.forJobsOf(round, func(j hungJob) { b.supply(j, false) })
		if !hasImage {
			b.ours.Down.Store(true)
			must(t, cluster.RemoveImage(b.ours.NameOf(exitImage)))
		}
		if round == 0 {
			must(t, kube.Install(t.Context(), "replaceRoute.enabled="+route, fmt.Sprint("webhook.enabled=", !b.replacesAny),
				"image.repository="+b.ours.Host+"/lastcall", "image.tag=dev", "imagePullSecrets={pull}", "webhook.imagePullSecrets={pull}"))
		} else {
			b.forJobsOf(round, b.release)
		}
		b.settle(round, hasImage, false)
		b.ours.Down.Store(false)
		b.forJobsOf(round, func(j hungJob) { b.supply(j, !j.has(staysAway)) })
		b.settle(round, true, true)
		t.Logf("round %d had ended after %s", round, time.Since(start).Round(time.Second))
	}
	b.check(b.look())
}

func newBacklog(t *testing.T) *backlog {
	b := &backlog{T: t, ours: cluster.NewRegistry(true), theirs: cluster.NewRegistry(false)}
	t.Cleanup(b.ours.Close)
	t.Cleanup(b.theirs.Close)
	must(t, b.ours.Push(cluster.Path("dist/lastcall.tar"), ourImage, exitImage))
	must(t, b.theirs.Push(kube.Archive(pods.ShipperImage), pods.ShipperImage))
	var err error
	b.namespace, err = kube.Namespace(t.Context(), "backlog", nil)
	must(t, err)
	must(t, errors.Join(cluster.AddPullSecret(b.namespace, b.ours.Host), cluster.AddPullSecret("lastcall", b.ours.Host)))
	t.Cleanup(func() {
		_, secretErr := cluster.Run(nil, "kubectl", "-n", "lastcall", "delete", "secret", "pull")
		_, namespaceErr := cluster.Run(nil, "kubectl", "delete", "namespace", b.namespace)
		must(t, errors.Join(secretErr, namespaceErr))
	})
	g := generator{rand.New(rand.NewPCG(*seed, 2))}
	for i := range *backlogSize {
		b.jobs = append(b.jobs, g.hungJob(i))
	}
	return b
}

func (b *backlog) forJobsOf(round int, do func(hungJob)) {
	for _, j := range b.jobs {
		if j.round == round {
			do(j)
		}
	}
}

// hang starts a few Jobs at a time, since a kubelet that is given hundreds at once fails some of their containers.
func (b *backlog) hang() {
	for some := range slices.Chunk(b.jobs, 20) {
		for _, j := range some {
			b.supply(j, true)
			_, err := kube.BatchV1().Jobs(b.namespace).Create(b.Context(), j.job(b.theirs.NameOf(pods.ShipperImage)),
				metav1.CreateOptions{})
			must(b.T, err)
		}
		b.await(func(now snapshot) (waiting []string) {
			for _, j := range some {
				notStarted := func(pod corev1.Pod) bool {
					return pod.Status.Phase != corev1.PodRunning || j.round == 0 && !workIsDone(&pod)
				}
				if len(now.pods[j.name]) < int(j.parallelism) || slices.ContainsFunc(now.pods[j.name], notStarted) {
					waiting = append(waiting, j.name+" has not started")
				}
			}
			return waiting
		})
	}
	now := b.look()
	var old []*corev1.Pod
	for _, j := range b.jobs {
		b.first = append(b.first, now.pods[j.name]...)
		if j.has(oldFailure) {
			old = append(old, &now.pods[j.name][0])
		}
	}
	must(b.T, kube.Backdate(b.Context(), "main", old...))
}

// supply puts what a Job's helper needs in place, or takes it away.
func (b *backlog) supply(j hungJob, there bool) {
	if !j.losesSomething() {
		return
	}
	kind, verb, data := "ConfigMap", "apply", `{"PATH": "/bin"}`
	switch {
	case j.has(needsSecret):
		if kind, data = "Secret", "{}"; !there {
			verb = "delete"
		}
	case !there && j.has(needsPath):
		data = `{"PATH": "/opt/bin"}`
	case !there:
		data = `{"other": ""}`
	}
	manifest := fmt.Appendf(nil, `{"apiVersion": "v1", "kind": %q, "metadata": {"name": %q}, "data": %s}`, kind, j.name, data)
	if _, err := cluster.Run(manifest, "kubectl", "-n", b.namespace, verb, "-f", "-"); err != nil && !j.has(staysAway) {
		b.Fatal(err)
	}
}

func (b *backlog) release(j hungJob) {
	for i, pod := range b.first {
		if pod.Labels["job-name"] == j.name {
			release(b.Context(), &b.first[i])
		}
	}
}

// snapshot is the namespace at one moment.
type snapshot struct {
	jobs map[string]batchv1.Job
	pods map[string][]corev1.Pod
	// warnings are Lastcall's latest, by pod.
	warnings map[types.UID]corev1.Event
}

func (b *backlog) look() snapshot {
	now := snapshot{map[string]batchv1.Job{}, map[string][]corev1.Pod{}, map[types.UID]corev1.Event{}}
	jobs, err := kube.BatchV1().Jobs(b.namespace).List(b.Context(), metav1.ListOptions{})
	must(b.T, err)
	for _, job := range jobs.Items {
		now.jobs[job.Name] = job
	}
	all, err := kube.CoreV1().Pods(b.namespace).List(b.Context(), metav1.ListOptions{})
	must(b.T, err)
	for _, pod := range all.Items {
		now.pods[pod.Labels["job-name"]] = append(now.pods[pod.Labels["job-name"]], pod)
	}
	events, err := kube.CoreV1().Events(b.namespace).List(b.Context(), metav1.ListOptions{FieldSelector: "source=lastcall,type=Warning"})
	must(b.T, err)
	for _, event := range events.Items {
		if before := now.warnings[event.InvolvedObject.UID]; !event.LastTimestamp.Before(&before.LastTimestamp) {
			now.warnings[event.InvolvedObject.UID] = event
		}
	}
	return now
}

// await looks until nothing is outstanding. If time runs out, it checks what there is.
func (b *backlog) await(outstanding func(snapshot) []string) {
	var waiting []string
	if wait.PollUntilContextTimeout(b.Context(), 3*time.Second, backlogTimeout, true, func(context.Context) (bool, error) {
		waiting = outstanding(b.look())
		return len(waiting) == 0, nil
	}) != nil {
		b.check(b.look())
		b.Fatalf("after %s:\n%s", backlogTimeout, strings.Join(waiting, "\n"))
	}
}

// settle returns once each pod up to that round has ended if it must, and otherwise has ended or has its Event.
func (b *backlog) settle(round int, hasImage, mended bool) {
	b.await(func(now snapshot) (waiting []string) {
		for _, j := range b.jobs {
			mustEnd := j.mustEnd(b.replacesAny, hasImage || j.round < round, mended || j.round < round)
			for _, pod := range b.firstPodsOf(j, now) {
				warning, warned := now.warnings[pod.UID]
				if j.round <= round && !pods.Final(&pod) && (mustEnd || !warned || !workIsDone(&pod)) {
					waiting = append(waiting, fmt.Sprintf("%s, with %q: %s", pod.Name, j.traits, warning.Message))
				}
			}
		}
		return waiting
	})
}

func (b *backlog) firstPodsOf(j hungJob, now snapshot) []corev1.Pod {
	return slices.DeleteFunc(slices.Clone(now.pods[j.name]), func(pod corev1.Pod) bool {
		return !slices.ContainsFunc(b.first, func(first corev1.Pod) bool { return first.UID == pod.UID })
	})
}

func workIsDone(pod *corev1.Pod) bool {
	ended := pods.Status(pod, "main").State.Terminated
	return ended != nil && (ended.ExitCode == 0 || pod.Spec.RestartPolicy == corev1.RestartPolicyNever)
}

// check shares no code with Lastcall.
func (b *backlog) check(now snapshot) {
	counts := map[string]int{}
	for _, j := range b.jobs {
		for _, t := range j.traits {
			counts["Jobs with "+string(t)]++
		}
		fault := func(what string) {
			counts["FAULT: "+what]++
			b.Errorf("%s, with %q: %s", j.name, j.traits, what)
		}
		failed := slices.ContainsFunc(now.jobs[j.name].Status.Conditions, func(c batchv1.JobCondition) bool {
			return c.Type == batchv1.JobFailed || c.Type == batchv1.JobFailureTarget
		})
		first := b.firstPodsOf(j, now)
		if reran := len(now.pods[j.name]) > len(first); !j.has(failedWork) && (failed || reran) {
			fault("it failed or reran after its work had succeeded")
		} else if j.has(oldFailure) && reran {
			fault("an old failure was run again")
		}
		for _, pod := range first {
			warning, warned := now.warnings[pod.UID]
			switch {
			case pod.Status.Phase == corev1.PodFailed && !j.has(failedWork):
				fault("a pod failed after its work had succeeded")
			case pods.Final(&pod) && slices.ContainsFunc(pod.Spec.Containers, isReplaced):
				counts["pods ended by the exit image"]++
			case pods.Final(&pod):
				counts["pods ended by signals alone"]++
			case warned:
				counts["pods left, with the Event "+warning.Reason]++
			default:
				fault("a pod was left with no Event")
			}
			if !b.replacesAny && !j.has(asksForIt) && !b.hasItsLogs(&pod) {
				fault("a log was lost without a request")
			}
		}
	}
	for _, what := range slices.Sorted(maps.Keys(counts)) {
		b.Logf("%5d %s", counts[what], what)
	}
}

func isReplaced(c corev1.Container) bool { return strings.HasSuffix(c.Image, "-exit") }

// hasItsLogs looks for the first line that each sidecar wrote.
func (b *backlog) hasItsLogs(pod *corev1.Pod) bool {
	return !slices.ContainsFunc(pod.Spec.Containers[1:], func(c corev1.Container) bool {
		log, err := kube.CoreV1().Pods(b.namespace).GetLogs(pod.Name, &corev1.PodLogOptions{Container: c.Name}).DoRaw(b.Context())
		return err != nil || !strings.Contains(string(log), "started")
	})
}
