package controller

import (
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall/lastcall/controlplane/internal/events"
	"github.com/lastcall/lastcall/controlplane/internal/metrics"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/names"
)

func TestEachKindOfHungPodIsCountedApart(t *testing.T) {
	withController(t, func(f *fixture) {
		requests := func(pod *corev1.Pod) {
			pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{
				"cpu": resource.MustParse("250m"), "memory": resource.MustParse("1Ki"),
			}
		}
		second := func(name string) func(*corev1.Pod) {
			return func(pod *corev1.Pod) { pod.Spec.Containers[1].Name, pod.Status.ContainerStatuses[1].Name = name, name }
		}
		f.put("bare", requests)
		f.put("bare-too", requests)
		f.put("unnamed", requests, second("log-sidecar"))
		f.put("at-work", requests, second("upload"))
		f.put("opted-out", requests, annotated(names.Enabled, "false"))
		f.put("lastcall-check-x", requests, annotated(names.Enabled, "false"))
		f.after(time.Hour, "")

		got := f.Overdue(time.Now())
		if got.ByReason["NoInitd"] != 2 || got.Suspected != 1 || got.OutOfScope != 1 ||
			got.MilliCPU != 500 || got.Memory != 2048 || got.LongestWait != time.Hour {
			t.Errorf("got %+v", got)
		}
	})
}

func TestAPodEndsOnceByTheRouteOfItsLastSidecar(t *testing.T) {
	finished := func(name, helperSays, proxySays string) *corev1.Pod {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "jobs", Name: name, UID: types.UID(name)}}
		for container, message := range map[string]string{"main": "", "istio-proxy": proxySays, "vault-agent": helperSays} {
			pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: container})
			pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
				Name: container, State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: message}},
			})
		}
		return pod
	}
	countAtOnce := func(config *Config) {
		config.Record = func(event events.Event) {
			if event.Count != nil {
				event.Count()
			}
		}
	}
	withConfiguredController(t, countAtOnce, func(f *fixture) {
		const byAnnotation, fastPath = `initd: {"byAnnotation":true}`, `initd: {"fastPath":true}`
		f.put("called")
		f.put("second") // another replica's call was the first
		f.recordReports(finished("called", byAnnotation, ""))
		f.recordReports(finished("called", "", ""))
		f.recordReports(finished("second", "", ""))
		f.recordReports(finished("walled", byAnnotation, byAnnotation))
		f.recordReports(finished("fast", fastPath, fastPath))
		for _, route := range []string{metrics.RouteCall, metrics.RouteAnnotation, metrics.RouteTombstone} {
			if ended := testutil.ToFloat64(f.Metrics.PodsEnded.WithLabelValues(route)); ended != 1 {
				t.Errorf("%v pods ended by %s", ended, route)
			}
		}
	})
}

func TestASuspectedPodGetsOneEventAndNoStop(t *testing.T) {
	withController(t, func(f *fixture) {
		redis := func(pod *corev1.Pod) {
			pod.Spec.Containers[1], pod.Status.ContainerStatuses[1].Name = corev1.Container{Name: "cache", Image: "redis"}, "cache"
		}
		f.put("job", redis)
		f.put("opted-out", redis, annotated(names.Enabled, "false"))
		f.expect(5*time.Second, "job", 0)
		f.expect(10*time.Second, "job", 0, reason.MaybeSidecar)
		f.put("job", redis, annotated("unrelated", "change"))
		f.expect(time.Hour, "job", 0, reason.MaybeSidecar)
	})
}
