package diagnose

import (
	"context"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/cluster"
)

const (
	reapply = "apply the manifests again, or run helm upgrade"
	// settleTime is how long after a rollout the Service may still lead to an old replica, or to none.
	settleTime = 30 * time.Second
)

// The results of a check. It is skipped if the caller may not look.
const (
	passed  = "ok"
	warned  = "warn"
	Failed  = "FAIL"
	skipped = "skip"
)

// CheckReport is the output of `check`.
type CheckReport struct {
	Items []CheckResult `json:"items"`
}

// CheckResult is what one check has found.
type CheckResult struct {
	Name    string `json:"name"`
	Result  string `json:"result"`
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`

	// transient is set for a result that a rollout can cause for a moment.
	transient bool
}

func pass(message string) CheckResult { return CheckResult{Result: passed, Message: message} }

func caution(message, fix string) CheckResult {
	return CheckResult{Result: warned, Message: message, Fix: fix}
}

func fail(message, fix string) CheckResult {
	return CheckResult{Result: Failed, Message: message, Fix: fix}
}

func failure(err error, fix string) CheckResult {
	if apierrors.IsForbidden(err) {
		return CheckResult{Result: skipped, Message: err.Error()}
	}
	return fail(err.Error(), fix)
}

func (r CheckResult) mayBeTransient() CheckResult {
	r.transient = r.Result == Failed
	return r
}

type checker struct {
	*cluster.Cluster
}

// Check hands each result to found as it comes. With pull, it also runs a pod from Lastcall's image.
func Check(ctx context.Context, installed *cluster.Cluster, pull bool, found func(CheckResult)) {
	c := &checker{installed}
	retryUntil := time.Now()
	if *c.Deployment.Spec.Replicas > 0 && isSettling(c.Deployment, time.Now()) {
		retryUntil = retryUntil.Add(settleTime)
	}
	run := func(name string, check func(context.Context) CheckResult) {
		var result CheckResult
		_ = wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) { // the result stands
			result = check(ctx)
			return !result.transient || time.Now().After(retryUntil), nil
		})
		result.Name = name
		found(result)
	}
	run("replicas", c.checkReplicas)
	run("rbac", c.checkRBAC)
	run("keys", c.checkKeys)
	run("profiles", c.checkProfiles)
	if c.Config.Webhook {
		run("image", c.checkImages)
		run("certificate", c.checkCertificate)
		run("webhook order", c.checkWebhookOrder)
		run("injection", c.checkInjection)
		run("native sidecars", c.checkNativeSidecars)
	}
	if c.patchesPods() {
		run("admission policy", c.checkAdmissionPolicy)
	}
	if pull {
		run("image pull", c.checkPull)
	}
}

// isSettling reports whether a rollout is under way, or has only just ended.
func isSettling(deployment *appsv1.Deployment, now time.Time) bool {
	recent := func(condition appsv1.DeploymentCondition) bool {
		return now.Sub(condition.LastUpdateTime.Time) < 2*settleTime
	}
	return deployment.Status.ObservedGeneration < deployment.Generation || slices.ContainsFunc(deployment.Status.Conditions, recent)
}
