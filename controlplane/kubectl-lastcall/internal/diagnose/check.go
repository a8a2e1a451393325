package diagnose

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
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
	// Namespaces counts those that `check -A` has tried.
	Namespaces int `json:"namespaces,omitempty"`
}

// CheckResult is what one check has found.
type CheckResult struct {
	// Namespace is set only by `check -A`.
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	Result    string `json:"result"`
	Message   string `json:"message"`
	Fix       string `json:"fix,omitempty"`

	// transient is set for a result that a rollout can cause for a moment.
	transient bool
	// expected is set for a skip that the settings alone explain.
	expected bool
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
	// Namespace is the one to try pods in.
	Namespace string
	// retryUntil is when we stop repeating a check whose result is transient.
	retryUntil time.Time
	found      func(CheckResult)
}

func newChecker(installed *cluster.Cluster, found func(CheckResult)) *checker {
	c := &checker{Cluster: installed, Namespace: installed.Namespace, retryUntil: time.Now(), found: found}
	if *c.Deployment.Spec.Replicas > 0 && isSettling(c.Deployment, time.Now()) {
		c.retryUntil = c.retryUntil.Add(settleTime)
	}
	return c
}

// Check hands each result to found as it comes. With pull, it also runs a pod from Lastcall's image.
func Check(ctx context.Context, installed *cluster.Cluster, pull bool, found func(CheckResult)) {
	c := newChecker(installed, found)
	c.checkInstallation(ctx)
	c.checkNamespace(ctx, pull)
}

func (c *checker) checkInstallation(ctx context.Context) {
	c.run(ctx, "replicas", c.checkReplicas)
	c.run(ctx, "rbac", c.checkRBAC)
	c.run(ctx, "keys", c.checkKeys)
	c.run(ctx, "profiles", c.checkProfiles)
	if c.Config.Webhook {
		c.run(ctx, "certificate", c.checkCertificate)
		c.run(ctx, "webhook order", c.checkWebhookOrder)
	}
	if c.patchesPods() {
		c.run(ctx, "admission policy", c.checkAdmissionPolicy)
	}
}

func (c *checker) checkNamespace(ctx context.Context, pull bool) {
	if c.Config.Webhook {
		c.run(ctx, "injection", c.checkInjection)
		c.run(ctx, "native sidecars", c.checkNativeSidecars)
	}
	if pull {
		c.run(ctx, "image pull", c.checkPull)
	}
}

func (c *checker) run(ctx context.Context, name string, check func(context.Context) CheckResult) {
	var result CheckResult
	_ = wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) { // the last result is reported
		result = check(ctx)
		return !result.transient || time.Now().After(c.retryUntil), nil
	})
	result.Name = name
	c.found(result)
}

// isSettling reports whether a rollout is under way, or has only just ended.
func isSettling(deployment *appsv1.Deployment, now time.Time) bool {
	recent := func(condition appsv1.DeploymentCondition) bool {
		return now.Sub(condition.LastUpdateTime.Time) < 2*settleTime
	}
	return deployment.Status.ObservedGeneration < deployment.Generation || slices.ContainsFunc(deployment.Status.Conditions, recent)
}

const (
	// NamespacesPerSecond keeps `check -A` light on the cluster's other webhooks, which see each trial pod too.
	NamespacesPerSecond = 5
	// namespacesAtOnce bounds the pods that --pull runs.
	namespacesAtOnce = 4
)

// CheckAll checks the installation, and each namespace in scope that has a Job or a CronJob. It reports only the problems.
func CheckAll(ctx context.Context, installed *cluster.Cluster, pull bool, progress func(done, total int)) (CheckReport, error) {
	report := CheckReport{Items: []CheckResult{}}
	var mu sync.Mutex
	keep := func(result CheckResult) {
		mu.Lock()
		defer mu.Unlock()
		if result.Result != passed && !result.expected {
			report.Items = append(report.Items, result)
		}
	}
	c := newChecker(installed, keep)
	namespaces, err := c.namespacesWithJobs(ctx)
	if err != nil {
		return report, err
	}
	c.checkInstallation(ctx)

	var group errgroup.Group
	group.SetLimit(namespacesAtOnce)
	pace, done := rate.NewLimiter(NamespacesPerSecond, 1), 0
	for _, namespace := range namespaces {
		one := *c
		one.Namespace, one.found = namespace, func(result CheckResult) { result.Namespace = namespace; keep(result) }
		group.Go(func() error {
			if err := pace.Wait(ctx); err != nil {
				return err
			}
			defaults, _ := c.DefaultsIn(ctx, namespace) // if the namespace has opted out unseen, the trial says so
			inScope := !defaults.LeftOut() && !c.isGone(ctx, namespace)
			if inScope {
				one.checkNamespace(ctx, pull)
			}
			mu.Lock()
			defer mu.Unlock()
			if done++; inScope {
				report.Namespaces++
			}
			progress(done, len(namespaces))
			return nil
		})
	}
	err = group.Wait()
	slices.SortStableFunc(report.Items, func(a, b CheckResult) int { return strings.Compare(a.Namespace, b.Namespace) })
	return report, err
}

func (c *checker) namespacesWithJobs(ctx context.Context) ([]string, error) {
	found := sets.New[string]()
	cronJobs, err := c.BatchV1().CronJobs(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for i := range cronJobs.Items {
		found.Insert(cronJobs.Items[i].Namespace)
	}
	err = c.EachJob(ctx, metav1.NamespaceAll, "", func(job *batchv1.Job) { found.Insert(job.Namespace) })
	return slices.DeleteFunc(sets.List(found), c.excludes), err
}
