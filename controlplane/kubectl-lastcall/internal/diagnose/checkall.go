package diagnose

import (
	"context"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/cluster"
)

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
