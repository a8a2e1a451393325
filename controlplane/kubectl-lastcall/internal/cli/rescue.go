package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/cluster"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/diagnose"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/manualstop"
)

const concurrentRescues = 8

type rescueCommand struct {
	*app
	pods                    cluster.Selection
	image, logDir           string
	uid                     int64
	dryRun, force, setPhase bool
	// printing keeps concurrent rescues from mixing their lines.
	printing sync.Mutex
}

func (a *app) rescueCommand() *cobra.Command {
	r := &rescueCommand{app: a}
	command := &cobra.Command{
		Use:   "rescue [POD | job/NAME]...",
		Short: "End stuck pods, even if their sidecars have no initd",
		Long: `End stuck pods, even if their sidecars have no initd.

Only pods whose workload has ended for good are touched. A sidecar is stopped
through its initd if it has one. If not, an ephemeral container signals it,
where its own exit code cannot fail the pod. Otherwise its log is saved, and it
gets the exit image once a rehearsal has shown that this runs. A pod that any of
this may fail is skipped, because its Job would then run the finished work
again. --set-phase ends such a pod all the same.`,
		Example: `  # See what would happen
  kubectl lastcall rescue -A --dry-run

  # End one Job
  kubectl lastcall rescue job/migrate`,
		ValidArgsFunction: a.completePods,
		RunE:              func(command *cobra.Command, args []string) error { return r.run(command.Context(), args) },
	}
	addSelectionFlags(command, &r.pods)
	flags := command.Flags()
	flags.BoolVar(&r.dryRun, "dry-run", false, "Only say what would be stopped")
	flags.BoolVar(&r.force, "force", false, "Also rescue pods that may fail or lose data, and kill a sidecar once its grace is over")
	flags.BoolVar(&r.setPhase, "set-phase", false,
		"Write the phase of a pod that would be skipped; the next pod on its node may be rejected")
	command.MarkFlagsMutuallyExclusive("force", "set-phase")
	flags.StringVar(&r.image, "image", "", "Lastcall's image, with the exit image beside it (default the installed one)")
	flags.StringVar(&r.logDir, "log-dir", "lastcall-logs", "Where to save the log of each sidecar whose image is replaced")
	flags.Int64Var(&r.uid, "uid", -1, "User that the sidecars run as, where the pod does not say")
	return command
}

func (r *rescueCommand) run(ctx context.Context, args []string) error {
	if err := selectNames(&r.pods, args); err != nil {
		return err
	}
	c, err := r.connect(ctx)
	if err != nil {
		return err
	}
	rescuer := manualstop.NewRescuer(c, r.image)
	rescuer.LogDir, rescuer.Force, rescuer.MaySetPhase = r.logDir, r.force, r.setPhase
	if r.uid >= 0 {
		rescuer.User = &r.uid
	}
	stuck, refusals, err := rescuer.FindStuck(ctx, r.pods)
	if err != nil {
		return err
	}
	if len(stuck) == 0 && len(refusals) > 0 {
		return refusals[0]
	}
	if len(stuck) == 0 {
		fmt.Fprintln(r.ErrOut, "No pod needs rescuing.")
		return nil
	}

	byJob := manualstop.Batches(stuck)
	forEach(byJob, func(batch []*manualstop.Rescue) { rescuer.Assess(ctx, batch) })
	var batches [][]*manualstop.Rescue
	for _, batch := range byJob {
		batches = append(batches, manualstop.SplitUnlessReplacing(batch)...)
	}
	for _, refusal := range refusals {
		r.warn(refusal.Error())
	}
	r.announce(stuck)
	if r.dryRun {
		fmt.Fprintf(r.Out, "Would end %d of %s.\n", len(stuck)-skipped(stuck), diagnose.Count(len(stuck), "pod"))
		return nil
	}
	if err := r.rescueAll(ctx, rescuer, batches, len(stuck)); err != nil || skipped(stuck) == 0 {
		return err
	}
	return finding(fmt.Sprintf("ended %d, and skipped %s; `kubectl lastcall status` says how to end each",
		len(stuck)-skipped(stuck), diagnose.Count(skipped(stuck), "pod")))
}

func skipped(rescues []*manualstop.Rescue) int {
	return len(slices.DeleteFunc(slices.Clone(rescues), func(rescue *manualstop.Rescue) bool { return rescue.Skipped == "" }))
}

// announce says what is known before anything is stopped.
func (r *rescueCommand) announce(stuck []*manualstop.Rescue) {
	if slices.ContainsFunc(stuck, func(rescue *manualstop.Rescue) bool { return rescue.SetsPhase }) {
		r.warn(manualstop.PhaseRisk)
	}
	how := map[policy.Route]string{policy.ByInitd: "its initd", policy.BySignal: "a signal", policy.ByReplacing: "the exit image"}
	for _, rescue := range stuck {
		if rescue.Skipped != "" {
			r.say(rescue, "skipped, because "+rescue.Skipped)
			continue
		}
		for _, risk := range rescue.Risks {
			r.warn(nameOf(rescue) + ": " + risk)
		}
		switch {
		case r.dryRun && rescue.SetsPhase:
			r.say(rescue, "would set its phase")
		case r.dryRun:
			for _, step := range rescue.Steps {
				r.say(rescue, "would stop "+step.Sidecar.Name+", by "+how[step.Route])
			}
		}
	}
}

func (r *rescueCommand) rescueAll(ctx context.Context, rescuer *manualstop.Rescuer, batches [][]*manualstop.Rescue, pods int) error {
	failures := make(chan error, pods)
	forEach(batches, func(batch []*manualstop.Rescue) {
		for _, rescue := range batch {
			if rescue.Skipped != "" {
				continue
			}
			err := rescuer.Run(ctx, rescue, func(message string) { r.say(rescue, message) })
			if _, refused := errors.AsType[manualstop.Refusal](err); refused {
				rescue.Skipped = err.Error()
				r.say(rescue, rescue.Skipped)
			} else if err != nil {
				failures <- fmt.Errorf("%s: %w", nameOf(rescue), err)
			}
		}
	})
	close(failures)
	failed := len(failures)
	if failed <= 1 {
		return <-failures
	}
	for failure := range failures {
		r.warn(failure.Error())
	}
	return fmt.Errorf("could not rescue %d of %d pods", failed, pods)
}

func forEach(batches [][]*manualstop.Rescue, do func([]*manualstop.Rescue)) {
	var group errgroup.Group
	group.SetLimit(concurrentRescues)
	for _, batch := range batches {
		group.Go(func() error { do(batch); return nil })
	}
	_ = group.Wait()
}

func (r *rescueCommand) say(rescue *manualstop.Rescue, message string) {
	r.printing.Lock()
	defer r.printing.Unlock()
	fmt.Fprintln(r.Out, printable(nameOf(rescue)+": "+message))
}

func nameOf(rescue *manualstop.Rescue) string { return rescue.Pod.Namespace + "/" + rescue.Pod.Name }
