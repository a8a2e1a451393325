// Package events records Events on pods, once each, however many replicas try.
//
// client-go's recorder cannot do that, because it names an Event by the clock. Here the name comes
// from what happened, so the API server turns the second copy away.
package events

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/metrics"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
)

const (
	maxQueued  = 20_000
	maxMessage = 1024
	writers    = 4
	// flushTime is how long queued Events may delay a shutdown.
	flushTime = 2 * time.Second
)

// Event is something that happened to a pod.
type Event struct {
	Pod *policy.Pod
	// Owner, if set, gets the Event, for a pod that does not exist yet.
	Owner *metav1.OwnerReference
	// Container is empty for an Event about the whole pod.
	Container string
	Reason    reason.Reason
	// Route is set in a dry run, to the one by which the container would end. The plugin reads it from the Event's action.
	Route policy.Route
	// Occasion tells apart Events with the same pod, container and reason.
	Occasion string
	Warning  bool
	Message  string
	// Count, if set, is called unless another replica has recorded the Event, so that a sum over replicas is right.
	Count func()

	at time.Time
}

// Recorder writes Events in the background, so that a slow API server delays no stop.
type Recorder struct {
	client  coreclient.EventsGetter
	metrics *metrics.Metrics
	log     zerolog.Logger
	queue   chan *Event
}

// NewRecorder returns a recorder that only queues until Run.
func NewRecorder(client coreclient.EventsGetter, m *metrics.Metrics, log zerolog.Logger) *Recorder {
	return &Recorder{client: client, metrics: m, log: log, queue: make(chan *Event, maxQueued)}
}

// Record logs the Event and queues it. It never blocks.
func (r *Recorder) Record(event Event) {
	entry := r.log.Info()
	if event.Warning {
		entry = r.log.Warn()
	}
	if event.Owner != nil {
		entry.Str("owner", event.Owner.Kind+"/"+event.Owner.Name)
	}
	entry.Str("pod", event.Pod.Namespace+"/"+event.Pod.Name).Str("reason", string(event.Reason)).Msg(event.Message)

	event.at = time.Now()
	select {
	case r.queue <- &event:
	default:
		r.metrics.EventsDropped.Inc()
		event.count()
	}
}

// Run writes Events until ctx ends, and then for a moment more.
func (r *Recorder) Run(ctx context.Context) {
	writing, stopWriting := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWriting()
	context.AfterFunc(ctx, func() { time.AfterFunc(flushTime, stopWriting) })
	var group sync.WaitGroup
	for range writers {
		group.Go(func() {
			for writing.Err() == nil {
				select {
				case event := <-r.queue:
					r.write(writing, event)
				case <-ctx.Done():
					if len(r.queue) == 0 {
						return
					}
				}
			}
		})
	}
	group.Wait()
}

func (r *Recorder) write(ctx context.Context, event *Event) {
	worthRetrying := func(err error) bool {
		return ctx.Err() == nil && !apierrors.IsAlreadyExists(err) && !apierrors.IsForbidden(err) && !apierrors.IsInvalid(err) &&
			!apierrors.IsNotFound(err)
	}
	err := retry.OnError(wait.Backoff{Duration: 500 * time.Millisecond, Factor: 2, Steps: 6}, worthRetrying, func() error {
		_, err := r.client.Events(event.Pod.Namespace).Create(ctx, event.object(), metav1.CreateOptions{})
		return err
	})
	if apierrors.IsAlreadyExists(err) {
		return
	}
	event.count()
	if err != nil {
		r.metrics.EventsDropped.Inc()
		r.log.Warn().Err(err).Str("pod", event.Pod.Namespace+"/"+event.Pod.Name).Msg("cannot record an Event")
	}
}

func (e *Event) count() {
	if e.Count != nil {
		e.Count()
	}
}

// FieldPath is how an Event points at one container of its pod.
func FieldPath(container string) string { return "spec.containers{" + container + "}" }

func (e *Event) object() *corev1.Event {
	about := corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: e.Pod.Namespace, Name: e.Pod.Name, UID: e.Pod.UID}
	if e.Owner != nil {
		about.APIVersion, about.Kind, about.Name, about.UID = e.Owner.APIVersion, e.Owner.Kind, e.Owner.Name, e.Owner.UID
	}
	digest := sha256.Sum256(fmt.Appendln(nil, about.UID, e.Container, e.Reason, e.Occasion))
	prefix := strings.TrimRight(about.Name[:min(len(about.Name), 200)], "-.")
	object := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: fmt.Sprintf("%s.%x", prefix, digest[:8])},
		InvolvedObject: about,
		Type:           corev1.EventTypeNormal,
		Reason:         string(e.Reason),
		Action:         string(e.Route),
		Message:        strings.ToValidUTF8(e.Message[:min(len(e.Message), maxMessage)], ""),
		Source:         corev1.EventSource{Component: installation.Component},
		FirstTimestamp: metav1.NewTime(e.at),
		LastTimestamp:  metav1.NewTime(e.at),
		Count:          1,
	}
	if e.Container != "" {
		object.InvolvedObject.FieldPath = FieldPath(e.Container)
	}
	if e.Warning {
		object.Type = corev1.EventTypeWarning
	}
	return object
}
