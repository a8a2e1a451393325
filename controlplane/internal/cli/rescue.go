package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

const (
	concurrentRescues = 8
	// pullPatience allows for the node fetching our image.
	pullPatience = 2 * time.Minute
)

type rescueCommand struct {
	*app
	cluster *cluster
	pods    selection
	dryRun  bool
	image   string
	uid     int64
	// printing keeps concurrent rescues from mixing their lines.
	printing sync.Mutex
}

func (a *app) rescueCommand() *cobra.Command {
	r := &rescueCommand{app: a}
	command := &cobra.Command{
		Use:   "rescue [POD | job/NAME]...",
		Short: "End stuck pods whose sidecars have no initd",
		Long: `End stuck pods whose sidecars have no initd, such as pods older than Lastcall.

An ephemeral container stops each sidecar, so the sidecar needs no shell. Only
pods whose workload has ended for good are touched. With no initd, the sidecar's
own exit code counts, and one that is not 0 fails the pod.`,
		Example: `  # See what would happen
  kubectl lastcall rescue -A --dry-run

  # End one Job
  kubectl lastcall rescue job/migrate`,
		ValidArgsFunction: a.completePods,
		RunE:              func(command *cobra.Command, args []string) error { return r.run(command.Context(), args) },
	}
	r.pods.addFlags(command)
	command.Flags().BoolVar(&r.dryRun, "dry-run", false, "Only say what would be stopped")
	command.Flags().StringVar(&r.image, "image", "", "Lastcall's image (default the installed one)")
	command.Flags().Int64Var(&r.uid, "uid", -1, "User that the sidecars run as, where the pod does not say")
	return command
}

func (r *rescueCommand) run(ctx context.Context, args []string) (err error) {
	if err := r.pods.setNames(args); err != nil {
		return err
	}
	if r.cluster, err = r.connect(ctx); err != nil {
		return err
	}
	stuck, err := r.findStuck(ctx)
	if err != nil {
		return err
	}
	if len(stuck) == 0 {
		fmt.Fprintln(r.ErrOut, "No pod needs rescuing.")
		return nil
	}
	if r.image = cmp.Or(r.image, r.cluster.image); r.image == "" && !r.dryRun {
		return fmt.Errorf("give Lastcall's image with --image, since it cannot be looked up: %w", r.cluster.deploymentErr)
	}

	var group errgroup.Group
	group.SetLimit(concurrentRescues)
	failures := make([]error, len(stuck))
	for i, pod := range stuck {
		group.Go(func() error {
			if err := r.rescue(ctx, pod); err != nil {
				failures[i] = fmt.Errorf("%s/%s: %w", pod.Namespace, pod.Name, err)
			}
			return nil
		})
	}
	_ = group.Wait()
	switch failures = slices.DeleteFunc(failures, func(err error) bool { return err == nil }); len(failures) {
	case 0:
		return nil
	case 1:
		return failures[0]
	}
	for _, failure := range failures {
		r.warn(failure.Error())
	}
	return fmt.Errorf("could not rescue %d of %d pods", len(failures), len(stuck))
}

// findStuck passes over the pods that need no rescue, unless the user named them.
func (r *rescueCommand) findStuck(ctx context.Context) (stuck []*corev1.Pod, err error) {
	var refusal error
	err = r.pods.each(ctx, r.cluster, func(pod *corev1.Pod) {
		summary := r.cluster.summarize(ctx, pod)
		verdict := policy.Decide(summary, time.Now())
		switch bare := slices.ContainsFunc(summary.RunningSidecars(), func(s policy.Container) bool { return s.Sidecar.Initd != policy.InjectedInitd }); {
		case verdict.Reason == policy.WorkloadEnded && bare:
			stuck = append(stuck, pod)
		case len(r.pods.names) == 0 || verdict.Reason == policy.Finished:
		case verdict.Reason == policy.WorkloadEnded:
			refusal = finding(fmt.Sprintf("pod/%s has initd; use `kubectl lastcall stop`", pod.Name))
		default:
			refusal = finding(fmt.Sprintf("pod/%s is not stuck: %s", pod.Name, verdict))
		}
	})
	if err == nil && refusal != nil && len(stuck) > 0 {
		r.warn(refusal.Error())
		return stuck, nil
	}
	return stuck, cmp.Or(err, refusal)
}

func (r *rescueCommand) rescue(ctx context.Context, pod *corev1.Pod) error {
	summary := r.cluster.summarize(ctx, pod) // findStuck has read its namespace, so this only reads the cache
	say := func(message string) {
		r.printing.Lock()
		defer r.printing.Unlock()
		fmt.Fprintf(r.Out, "%s/%s: %s\n", pod.Namespace, pod.Name, message)
	}
	for _, sidecar := range summary.RunningSidecars() {
		if risk := exitCodeRisk(sidecar); risk != "" {
			r.printing.Lock()
			r.warn(pod.Namespace + "/" + pod.Name + ": " + risk)
			r.printing.Unlock()
		}
		if r.dryRun {
			say("would stop " + sidecar.Name)
			continue
		}
		var giveUp func(*corev1.Pod) error
		var err error
		if sidecar.Sidecar.Initd == policy.InjectedInitd {
			// The controller stops it too, once the sidecars before it are gone. Either of us will do.
			_ = r.cluster.kill(ctx, summary, sidecar)
		} else if giveUp, err = r.sendRescuer(ctx, pod, summary.GraceFor(sidecar), sidecar); err != nil {
			return err
		}
		outcome, err := r.cluster.awaitExit(ctx, summary, sidecar, summary.GraceFor(sidecar)+pullPatience, giveUp)
		if err != nil {
			return err
		}
		if outcome == restarted {
			return fmt.Errorf("%s %s, because it did not exit 0; delete the pod", sidecar.Name, outcome)
		}
		say(sidecar.Name + " " + outcome)
	}
	return nil
}

func exitCodeRisk(sidecar policy.Container) string {
	consequence := "fail the pod"
	if sidecar.Restart.Restarts(1) {
		consequence = "make the kubelet restart it"
	}
	switch p := sidecar.Sidecar.Profile; {
	case sidecar.Sidecar.Initd == policy.InjectedInitd:
	case p.TermExitCode != 0:
		return fmt.Sprintf("%s exits %d when stopped, which will %s", sidecar.Name, p.TermExitCode, consequence)
	case !sidecar.Sidecar.Selected:
		return fmt.Sprintf("if %s does not exit 0 when stopped, that will %s", sidecar.Name, consequence)
	}
	return ""
}
