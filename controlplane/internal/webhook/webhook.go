// Package webhook answers admission reviews of pods. It never rejects one.
package webhook

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/rs/zerolog"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/metrics"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/proto/names"
)

const (
	// maxBodyBytes is above the API server's own limit of 3 MiB, so no real pod meets it.
	maxBodyBytes = 4 << 20
	// Larger requests take turns, which bounds the memory that a crowd of them can claim.
	usualBodyBytes = 128 << 10
	// maxObjects bounds decoding, where three bytes of JSON can become a 400-byte container.
	maxObjects = 20_000

	unreadable policy.Reason = "Unreadable"
)

// Handler is the webhook.
type Handler struct {
	plan     func(*corev1.Pod) inject.Result
	optedOut func(namespace string) bool
	dryRun   bool
	metrics  *metrics.Metrics
	log      zerolog.Logger
	bigTurn  chan struct{}
}

// New returns a handler that applies plan. In a dry run it only says what it would do.
func New(plan func(*corev1.Pod) inject.Result, optedOut func(namespace string) bool, dryRun bool, m *metrics.Metrics, log zerolog.Logger) *Handler {
	return &Handler{plan: plan, optedOut: optedOut, dryRun: dryRun, metrics: m, log: log, bigTurn: make(chan struct{}, 1)}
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
		case h.bigTurn <- struct{}{}:
			defer func() { <-h.bigTurn }()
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

	review.Response, review.Request = h.review(review.Request), nil
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review) // the caller has gone
	h.metrics.AdmissionDuration.Observe(time.Since(start).Seconds())
}

func (h *Handler) review(request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
	result := h.decide(request)
	if h.dryRun && len(result.Patch) > 0 {
		action := "would inject initd into"
		if result.Decision != inject.Injected {
			action = "would take initd out of"
		}
		h.log.Info().Str("namespace", request.Namespace).Int("changes", len(result.Patch)).Msg(action + " a pod")
		result.Decision, result.Patch = policy.DryRun, nil
		result.NotWrapped = append(result.NotWrapped, "dry run: "+action+" this pod")
	}
	h.metrics.Admissions.WithLabelValues(string(result.Decision)).Inc()

	response := &admissionv1.AdmissionResponse{UID: request.UID, Allowed: true}
	for _, warning := range slices.Concat(result.BadAnnotations, result.NotWrapped) {
		response.Warnings = append(response.Warnings, "lastcall: "+warning)
	}
	if len(result.Patch) > 0 {
		response.Patch, _ = json.Marshal(result.Patch) // cannot fail for this type
		response.PatchType = new(admissionv1.PatchTypeJSONPatch)
	}
	return response
}

func (h *Handler) decide(request *admissionv1.AdmissionRequest) (result inject.Result) {
	leaveAlone := func(cause string) inject.Result {
		return inject.Result{Decision: unreadable, NotWrapped: []string{"left unchanged: " + cause}}
	}
	// Under failurePolicy Fail, a bug of ours would otherwise keep the pod out.
	defer func() {
		if cause := recover(); cause != nil {
			h.log.Error().Str("panic", fmt.Sprint(cause)).Str("namespace", request.Namespace).Msg("cannot plan an injection")
			result = leaveAlone("internal error; see the controlplane's log")
		}
	}()

	switch {
	case request.Kind.Kind != "Pod" || request.Operation != admissionv1.Create || request.SubResource != "":
		return leaveAlone("only the creation of a pod can be injected; check the webhook's rules")
	case bytes.Count(request.Object.Raw, []byte("{")) > maxObjects:
		return leaveAlone(fmt.Sprintf("the pod holds more than %d objects; swap the sidecar's image instead", maxObjects))
	}
	var pod corev1.Pod
	if err := json.Unmarshal(request.Object.Raw, &pod); err != nil {
		return leaveAlone(fmt.Sprintf("cannot read the pod: %.160q", err.Error()))
	}
	if h.optedOut(request.Namespace) {
		// The label goes no further than the plan, which may have an earlier injection to take out.
		metav1.SetMetaDataLabel(&pod.ObjectMeta, names.Enabled, "false")
		return inject.Result{Decision: policy.OptedOut, Patch: h.plan(&pod).Patch}
	}
	return h.plan(&pod)
}
