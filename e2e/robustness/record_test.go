//go:build e2e

package robustness

import (
	"context"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/lastcall/lastcall/e2e/pods"
)

// recorder keeps every version of every Job's pod.
type recorder struct {
	mu           sync.Mutex
	observations []Observation
	// latest is the latest version of each Job's first pod.
	latest map[string]podVersion
	// refused has the UID of each pod that is left, and says why.
	refused []string
	logs    map[string]map[string][]string
}

type podVersion struct {
	Observation
	pod *corev1.Pod
}

func newRecorder(t *testing.T) *recorder {
	r := &recorder{latest: map[string]podVersion{}, logs: map[string]map[string][]string{}}
	informer := coreinformers.NewFilteredPodInformer(kube, "", 0,
		nil, func(options *metav1.ListOptions) { options.LabelSelector = "job-name" })
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { r.record(object.(*corev1.Pod), false) },
		UpdateFunc: func(_, object any) { r.record(object.(*corev1.Pod), false) },
		DeleteFunc: func(object any) {
			if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = missed.Obj
			}
			r.record(object.(*corev1.Pod), true)
		},
	})
	must(t, err)
	go informer.RunWithContext(t.Context())

	events := coreinformers.NewFilteredEventInformer(kube, "", 0,
		nil, func(options *metav1.ListOptions) { options.FieldSelector = "source=lastcall,type=Warning" })
	_, err = events.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(object any) { r.recordRefusal(object.(*corev1.Event)) }})
	must(t, err)
	go events.RunWithContext(t.Context())
	return r
}

// recordRefusal takes only the causes that this mix can meet. A failed pull, patch or rehearsal excuses no pod.
func (r *recorder) recordRefusal(event *corev1.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	says := func(anyOf ...string) bool {
		return slices.ContainsFunc(anyOf, func(words string) bool { return strings.Contains(event.Message, words) })
	}
	noSignal := says("it may not exit 0", "still runs after its grace", "it is not running")
	noReplacement := says("nobody has asked", "backoffLimit") || says("in vault-agent") && says("lacks its command")
	lostAStart := event.Reason == "LeftRunning" && says("has exited 128")
	missedBesideUploader := event.Reason == "LeftRunning" && says("the native sidecar uploader")
	if noSignal && noReplacement || lostAStart || missedBesideUploader {
		r.refused = append(r.refused, string(event.InvolvedObject.UID))
	}
}

func (r *recorder) refusals() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.refused)
}

func (r *recorder) record(pod *corev1.Pod, gone bool) {
	o := observe(pod, gone)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.observations = append(r.observations, o)
	if first, seen := r.latest[o.Job]; !seen || first.UID == o.UID {
		r.latest[o.Job] = podVersion{o, pod}
	}
}

var timestamp = regexp.MustCompile(`^[\d:.]{15} `)

// recordLogs reads the log of each container that has run, waiting for a kubelet that is down.
func (r *recorder) recordLogs(ctx context.Context, job string) {
	version, _ := r.latestOf(job)
	client, logs := kube.CoreV1().Pods(version.pod.Namespace), map[string][]string{}
	for _, c := range version.with(Workload, Sidecar, NativeSidecar, OwnInit) {
		if c.Exit == nil && !runs(version.pod, c.Name) {
			continue
		}
		var log []byte
		// A kubelet that has just started answers that there is no such pod, so that is tried again too.
		_ = wait.PollUntilContextCancel(ctx, 500*time.Millisecond, true, func(context.Context) (_ bool, err error) {
			log, err = client.GetLogs(version.pod.Name, &corev1.PodLogOptions{Container: c.Name}).DoRaw(ctx)
			return err == nil || apierrors.IsBadRequest(err), nil // the second if it has no log
		})
		for line := range strings.Lines(string(log)) {
			logs[c.Name] = append(logs[c.Name], timestamp.ReplaceAllString(strings.TrimSpace(line), ""))
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.logs[job] = logs
}

func (r *recorder) all() []Observation {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.observations)
}

func (r *recorder) latestOf(job string) (podVersion, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	version, seen := r.latest[job]
	return version, seen
}

func observe(pod *corev1.Pod, gone bool) Observation {
	o := Observation{
		Job: pod.Labels["job-name"], UID: string(pod.UID), IP: pod.Status.PodIP, Phase: string(pod.Status.Phase),
		Created: pod.CreationTimestamp.Time, Seen: time.Now(), Deleting: pod.DeletionTimestamp != nil || gone, Gone: gone,
	}
	add := func(name string, role Role) {
		status := pods.Status(pod, name)
		replaced := slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
			return c.Name == name && strings.HasSuffix(c.Image, "-exit")
		})
		signalled := slices.ContainsFunc(pod.Spec.EphemeralContainers, func(c corev1.EphemeralContainer) bool {
			return c.TargetContainerName == name
		})
		o.Containers = append(o.Containers,
			Container{name, role, replaced, signalled, exitOf(status.State), exitOf(status.LastTerminationState)})
	}
	for _, c := range pod.Spec.InitContainers {
		switch {
		case c.Name == "lastcall-install":
			add(c.Name, Installer)
		case c.RestartPolicy != nil:
			add(c.Name, NativeSidecar)
		default:
			add(c.Name, OwnInit)
		}
	}
	for _, c := range pod.Spec.Containers {
		if strings.HasPrefix(c.Name, "main") {
			add(c.Name, Workload)
			continue
		}
		add(c.Name, Sidecar)
		hasInitd := len(c.Command) > 0 && path.Base(c.Command[0]) == "initd"
		o.Unmanaged = o.Unmanaged || !hasInitd && c.Name != shipperName
	}
	return o
}

func exitOf(state corev1.ContainerState) *Exit {
	ended := state.Terminated
	if ended == nil {
		return nil
	}
	return &Exit{Code: ended.ExitCode, Reason: ended.Reason, Message: ended.Message, At: ended.FinishedAt.Time}
}
