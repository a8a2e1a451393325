package events

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/rs/zerolog"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/lastcall/lastcall/controlplane/internal/metrics"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
)

var pod = &policy.Pod{Namespace: "jobs", Name: "job", UID: "uid"}

func newRecorder(client *fake.Clientset) *Recorder {
	return NewRecorder(client.CoreV1(), metrics.New(), zerolog.Nop())
}

func stored(t *testing.T, client *fake.Clientset) int {
	list, err := client.CoreV1().Events("jobs").List(t.Context(), metav1.ListOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return len(list.Items)
}

func TestReplicasRecordAndCountEachEventOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewSimpleClientset()
		var counted atomic.Int32
		for range 3 {
			replica := newRecorder(client)
			go replica.Run(t.Context())
			for _, occasion := range []string{"first run", "second run"} {
				replica.Record(Event{
					Pod: pod, Container: "proxy", Reason: reason.StopWritten, Occasion: occasion, Count: func() { counted.Add(1) },
				})
			}
			time.Sleep(time.Second)
		}
		if stored(t, client) != 2 || counted.Load() != 2 {
			t.Errorf("%d Events, counted %d times; want 2", stored(t, client), counted.Load())
		}
	})
}

func TestOnlyAPassingFaultIsTriedAgain(t *testing.T) {
	for name, tc := range map[string]struct {
		fault           error
		stored, dropped int
	}{
		"an outage": {errors.New("connection refused"), 1, 0},
		"a refusal": {apierrors.NewForbidden(corev1.Resource("events"), "", errors.New("no Role")), 0, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			client, faults, counted := fake.NewSimpleClientset(), 3, 0
			client.PrependReactor("create", "events", func(clienttesting.Action) (bool, runtime.Object, error) {
				faults--
				return faults >= 0, nil, tc.fault
			})
			recorder := newRecorder(client)
			go recorder.Run(t.Context())
			recorder.Record(Event{Pod: pod, Reason: reason.DryRun, Count: func() { counted++ }})
			time.Sleep(time.Minute)
			synctest.Wait()
			dropped := int(testutil.ToFloat64(recorder.metrics.EventsDropped))
			if stored(t, client) != tc.stored || dropped != tc.dropped || counted != 1 {
				t.Errorf("after %s: %d stored, %d dropped, %d counted", name, stored(t, client), dropped, counted)
			}
		})
	}
}

func TestAFullQueueBlocksNoStop(t *testing.T) {
	recorder := newRecorder(fake.NewSimpleClientset())
	for range maxQueued + 1 {
		recorder.Record(Event{Pod: pod})
	}
	if dropped := testutil.ToFloat64(recorder.metrics.EventsDropped); dropped != 1 {
		t.Errorf("%v were dropped", dropped)
	}
}

func TestWhatIsQueuedIsWrittenAtShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewSimpleClientset()
		recorder := newRecorder(client)
		recorder.Record(Event{Pod: pod, Reason: reason.WorkloadEnded})
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		recorder.Run(ctx)
		if stored(t, client) != 1 {
			t.Error("the Event was lost")
		}
	})
}

func TestAnEventFitsTheAPIsLimits(t *testing.T) {
	event := Event{Pod: &policy.Pod{Name: strings.Repeat("a-", 126) + "a"}, Message: "a" + strings.Repeat("é", maxMessage)}
	object := event.object()
	if problems := validation.IsDNS1123Subdomain(object.Name); len(problems) > 0 {
		t.Errorf("%s: %q", object.Name, problems)
	}
	if len(object.Message) > maxMessage || !utf8.ValidString(object.Message) {
		t.Errorf("the message has %d bytes, and ends in %q", len(object.Message), object.Message[len(object.Message)-4:])
	}
}
