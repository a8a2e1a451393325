package inject

import (
	batchv1 "k8s.io/api/batch/v1"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

// AnyExitCode stands for the policy of a Job that could not be read.
var AnyExitCode = &batchv1.PodFailurePolicy{
	Rules: []batchv1.PodFailurePolicyRule{{OnExitCodes: &batchv1.PodFailurePolicyOnExitCodesRequirement{}}},
}

// seenByFailurePolicy returns a sidecar whose exit code a rule of the Job could match, or "". A native sidecar keeps
// its own code, which we cannot know, and a rule that names no container looks at it too.
func (p *plan) seenByFailurePolicy() string {
	if p.FailurePolicy == nil {
		return ""
	}
	for _, c := range p.sidecars() {
		if policy.SeesExitCodeOf(p.FailurePolicy.Rules, c.Name) {
			return c.Name
		}
	}
	return ""
}
