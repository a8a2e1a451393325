package inject

import (
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/names"
)

// Leave makes the sidecars native for good, and takes every trace of Lastcall out. It reports false unless the pod
// asks for that method, and has a sidecar. If they cannot be native, the result has no patch, and says why.
func (in Injector) Leave(pod *corev1.Pod) (result Result, asked bool) {
	if policy.Summarize(pod, in.Profiles).Annotations.Method != policy.MethodNative {
		return Result{}, false
	}
	wanted, result := in.wanted(pod, nil)
	if result.Decision != reason.Injected {
		return result, result.Decision == reason.NotWrapped
	}
	objection := result.Choice
	if objection.Method == policy.MethodNative && objection.Subject != "" {
		// The webhook would only warn of the Job's podFailurePolicy. Here it is refused, since nothing warns once Lastcall is gone.
		objection.Reason = reason.FailurePolicy
	}
	if objection.Reason != reason.Requested {
		return Result{Decision: reason.NotWrapped, NotWrapped: []string{"cannot use the method native, because " + objection.because()}}, true
	}
	isOurs := func(key, _ string) bool { return strings.HasPrefix(key, names.Prefix) }
	maps.DeleteFunc(wanted.Annotations, isOurs)
	maps.DeleteFunc(wanted.Labels, isOurs)
	result.Patch = diff(pod, wanted)
	return result, true
}
