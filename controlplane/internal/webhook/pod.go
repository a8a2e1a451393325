package webhook

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/inject"
)

const (
	// maxObjects bounds decoding, where three bytes of JSON can become a 400-byte container.
	maxObjects = 20_000

	unreadable inject.Decision = "Unreadable"
	dryRun     inject.Decision = "DryRun"
)

func (h *Handler) reviewPod(ctx context.Context, request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
	result := h.decide(ctx, request)
	if h.dryRun && len(result.Patch) > 0 {
		action := "would undo an earlier injection of this pod"
		if result.Decision == inject.Injected {
			action = "would inject this pod, by " + result.Choice.String()
		}
		h.log.Info().Str("namespace", request.Namespace).Int("changes", len(result.Patch)).Msg(action)
		result.Decision, result.Patch = dryRun, nil
		result.NotWrapped = append(result.NotWrapped, "dry run: "+action)
	}
	h.metrics.Admissions.WithLabelValues(string(result.Decision)).Inc()
	if result.Decision == inject.Injected {
		h.metrics.Methods.WithLabelValues(string(result.Choice.Method), string(result.Choice.Reason)).Inc()
	}

	response := allow(request, result.Warnings())
	if len(result.Patch) > 0 {
		response.Patch, _ = json.Marshal(result.Patch) // cannot fail for this type
		response.PatchType = new(admissionv1.PatchTypeJSONPatch)
	}
	return response
}

func (h *Handler) decide(ctx context.Context, request *admissionv1.AdmissionRequest) (result inject.Result) {
	leaveAlone := func(cause string) inject.Result {
		return inject.Result{Decision: unreadable, NotWrapped: []string{"left unchanged: " + cause}}
	}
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
	// Under failurePolicy Fail, a bug of ours would otherwise keep the pod out.
	if !h.guard.Run(request.Namespace, cmp.Or(pod.Name, pod.GenerateName), func() { result = h.plan(ctx, request.Namespace, &pod) }) {
		return leaveAlone("internal error; see the controlplane's log")
	}
	return result
}
