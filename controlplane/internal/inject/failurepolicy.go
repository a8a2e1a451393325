package inject

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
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
		if slices.ContainsFunc(p.FailurePolicy.Rules, func(rule batchv1.PodFailurePolicyRule) bool {
			return rule.OnExitCodes != nil && (rule.OnExitCodes.ContainerName == nil || *rule.OnExitCodes.ContainerName == c.Name)
		}) {
			return c.Name
		}
	}
	return ""
}
