// Package webhook answers admission reviews of pods, and warns the authors of Jobs. It never rejects anything.
package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/rs/zerolog"
	admissionv1 "k8s.io/api/admission/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/events"
	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/metrics"
	"github.com/lastcall/lastcall/controlplane/internal/panics"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

const (
	// maxBodyBytes is above the API server's own limit of 3 MiB, so no real pod meets it.
	maxBodyBytes = 4 << 20
	// Larger requests take turns, which bounds the memory that a crowd of them can claim.
	usualBodyBytes = 128 << 10
)

// Planner decides about a pod, which may not say its own namespace.
type Planner func(ctx context.Context, namespace string, pod *corev1.Pod) inject.Result

// Handler is the webhook.
type Handler struct {
	plan             Planner
	dryRun           bool
	record           func(events.Event)
	metrics          *metrics.Metrics
	log              zerolog.Logger
	guard            panics.Guard
	largeRequestSlot chan struct{}
}

// New returns a handler that applies plan. In a dry run it only says what it would do.
func New(plan Planner, dryRun bool, record func(events.Event), m *metrics.Metrics, log zerolog.Logger) *Handler {
	return &Handler{
		plan: plan, dryRun: dryRun, record: record, metrics: m, log: log, guard: panics.Guard{Count: m.Panics, Log: log},
		largeRequestSlot: make(chan struct{}, 1),
	}
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	start := time.Now()
	tooLarge := func() {
		http.Error(w, fmt.Sprintf("the request is larger than %d MiB", maxBodyBytes>>20), http.StatusRequestEntityTooLarge)
	}
	if r.ContentLength > maxBodyBytes {
		tooLarge()
		return
	}
	if r.ContentLength < 0 || r.ContentLength > usualBodyBytes {
		select {
		case h.largeRequestSlot <- struct{}{}:
			defer func() { <-h.largeRequestSlot }()
		case <-r.Context().Done():
			return
		}
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		tooLarge()
		return
	}
	var review admissionv1.AdmissionReview
	if err != nil || json.Unmarshal(body, &review) != nil || review.Request == nil {
		http.Error(w, "the request is not an AdmissionReview", http.StatusBadRequest)
		return
	}

	if review.Request.Kind.Group == batchv1.GroupName {
		review.Response = allow(review.Request, nil)
		h.guard.Run(review.Request.Namespace, review.Request.Name, func() { review.Response = reviewJob(review.Request) })
	} else {
		review.Response = h.reviewPod(r.Context(), review.Request, start)
	}
	review.Request = nil
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review) // the caller has gone
}

func allow(request *admissionv1.AdmissionRequest, warnings []string) *admissionv1.AdmissionResponse {
	response := &admissionv1.AdmissionResponse{UID: request.UID, Allowed: true}
	for _, warning := range warnings {
		response.Warnings = append(response.Warnings, "lastcall: "+warning)
	}
	return response
}

// nesting is the metadata at each level of a Job or a CronJob, and nothing else of it.
type nesting struct {
	Metadata struct{ Labels, Annotations map[string]string }
	Spec     struct{ JobTemplate, Template *nesting }
}

func (n *nesting) metadata() *metav1.ObjectMeta {
	if n == nil {
		return &metav1.ObjectMeta{}
	}
	return &metav1.ObjectMeta{Labels: n.Metadata.Labels, Annotations: n.Metadata.Annotations}
}

// reviewJob changes nothing. It is there because a pod never shows an annotation that was put on its Job.
func reviewJob(request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
	var outer nesting
	if json.Unmarshal(request.Object.Raw, &outer) != nil {
		return allow(request, nil)
	}
	job := outer.Spec.JobTemplate
	if job == nil {
		return allow(request, policy.Misplaced("Job", outer.metadata(), outer.Spec.Template.metadata()))
	}
	pod := job.Spec.Template.metadata()
	return allow(request, append(policy.Misplaced("CronJob", outer.metadata(), pod), policy.Misplaced("Job", job.metadata(), pod)...))
}
