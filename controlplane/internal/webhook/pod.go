package webhook

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/events"
	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
)

// maxObjects bounds decoding, where three bytes of JSON can become a 400-byte container.
const maxObjects = 20_000

func (h *Handler) reviewPod(ctx context.Context, request *admissionv1.AdmissionRequest, start time.Time) *admissionv1.AdmissionResponse {
	var pod corev1.Pod
	result := h.decide(ctx, request, &pod)
	isTrial := request.DryRun != nil && *request.DryRun || pod.GenerateName == installation.TrialPrefix
	if h.dryRun && !isTrial { // a dry run writes no warning to the pod
		for _, warning := range slices.Concat(result.NotWrapped, result.Guesses) {
			h.announce(request.Namespace, &pod, "would warn: "+warning)
		}
	}
	if h.dryRun && len(result.Patch) > 0 {
		action := "would undo an earlier injection of the pod"
		if result.Decision == reason.Injected {
			action = inject.WouldInject + result.Choice.String()
		}
		if !isTrial {
			h.announce(request.Namespace, &pod, action)
		}
		result.Decision, result.Patch = reason.DryRun, nil
		result.NotWrapped = append(result.NotWrapped, "dry run: "+action)
	}

	response := allow(request, result.Warnings())
	if len(result.Patch) > 0 {
		response.Patch, _ = json.Marshal(result.Patch) // cannot fail for this type
		response.PatchType = new(admissionv1.PatchTypeJSONPatch)
	}
	if !isTrial {
		h.count(result, time.Since(start))
	}
	return response
}

// announce tells the pod's owner. An admission warning goes to the controller that made the pod, where nobody reads it.
func (h *Handler) announce(namespace string, pod *corev1.Pod, action string) {
	name := cmp.Or(pod.Name, pod.GenerateName)
	if owner := metav1.GetControllerOf(pod); owner != nil {
		about := &policy.Pod{Namespace: namespace, Name: name}
		h.record(events.Event{Pod: about, Owner: owner, Reason: reason.DryRun, Occasion: action, Message: action})
	} else {
		h.log.Info().Str("pod", namespace+"/"+name).Msg(action)
	}
}

func (h *Handler) count(result inject.Result, took time.Duration) {
	h.metrics.AdmissionDuration.Observe(took.Seconds())
	h.metrics.Admissions.WithLabelValues(string(result.Decision)).Inc()
	if result.Decision == reason.Injected {
		h.metrics.Methods.WithLabelValues(string(result.Choice.Method), string(result.Choice.Reason)).Inc()
	}
}

// decide reads the request into pod.
func (h *Handler) decide(ctx context.Context, request *admissionv1.AdmissionRequest, pod *corev1.Pod) (result inject.Result) {
	leaveAlone := func(cause string) inject.Result {
		return inject.Result{Decision: reason.Unreadable, NotWrapped: []string{"left unchanged: " + cause}}
	}
	switch {
	case request.Kind.Kind != "Pod" || request.Operation != admissionv1.Create || request.SubResource != "":
		return leaveAlone("only the creation of a pod can be injected; check the webhook's rules")
	case bytes.Count(request.Object.Raw, []byte("{")) > maxObjects:
		return leaveAlone(fmt.Sprintf("the pod holds more than %d objects; swap the sidecar's image instead", maxObjects))
	}
	if err := json.Unmarshal(request.Object.Raw, pod); err != nil {
		return leaveAlone(fmt.Sprintf("cannot read the pod: %.160q", err.Error()))
	}
	// Under failurePolicy Fail, a bug of ours would otherwise keep the pod out.
	if !h.guard.Run(request.Namespace, cmp.Or(pod.Name, pod.GenerateName), func() { result = h.plan(ctx, request.Namespace, pod) }) {
		return leaveAlone("internal error; see the controlplane's log")
	}
	return result
}
