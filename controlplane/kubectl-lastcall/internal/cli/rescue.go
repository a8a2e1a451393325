package cli

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/cluster"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/diagnose"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/manualstop"
)

const concurrentRescues = 8

type rescueCommand struct {
	*app
	rescuer manualstop.Rescuer
	pods    cluster.Selection
	image   string
	dryRun  bool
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
through its initd if it has one. If not, it is given the exit image. Where that
cannot run, an ephemeral container signals it, and its own exit code counts. A
pod that this may fail is skipped, because its Job would then run the finished
work again. --set-phase ends such a pod all the same.`,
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
	flags.BoolVar(&r.rescuer.Force, "force", false, "Rescue pods that may fail too, and kill a sidecar once its grace is over")
	flags.BoolVar(&r.rescuer.MaySetPhase, "set-phase", false,
		"Write the phase of a pod that would be skipped; the next pod on its node may be rejected")
	command.MarkFlagsMutuallyExclusive("force", "set-phase")
	flags.StringVar(&r.image, "image", "", "Lastcall's image, with the exit image beside it (default the installed one)")
	flags.Int64Var(&r.rescuer.UID, "uid", -1, "User that the sidecars run as, where the pod does not say")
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
	r.rescuer.Cluster, r.rescuer.Means = c, manualstop.MeansIn(c, r.image)
	stuck, refusals, err := r.rescuer.FindStuck(ctx, r.pods)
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

	forEach(stuck, func(rescue *manualstop.Rescue) { r.rescuer.Assess(ctx, rescue) })
	chosen := slices.DeleteFunc(slices.Clone(stuck), func(rescue *manualstop.Rescue) bool { return rescue.Skipped != "" })
	for _, refusal := range refusals {
		r.warn(refusal.Error())
	}
	r.announce(stuck)
	if r.dryRun {
		fmt.Fprintf(r.Out, "Would end %d of %s.\n", len(chosen), diagnose.Count(len(stuck), "pod"))
		return nil
	}
	if err := r.rescueAll(ctx, chosen); err != nil || len(chosen) == len(stuck) {
		return err
	}
	return finding(fmt.Sprintf("ended %d, and skipped %s; `kubectl lastcall status` says how to end each",
		len(chosen), diagnose.Count(len(stuck)-len(chosen), "pod")))
}

// announce says what is known before anything is stopped.
func (r *rescueCommand) announce(stuck []*manualstop.Rescue) {
	if slices.ContainsFunc(stuck, func(rescue *manualstop.Rescue) bool { return rescue.SetsPhase }) {
		r.warn(manualstop.PhaseRisk)
	}
	for _, rescue := range stuck {
		if rescue.Risk != "" && rescue.Skipped == "" && !rescue.SetsPhase {
			r.warn(nameOf(rescue) + ": " + rescue.Risk)
		}
		switch {
		case rescue.Skipped != "":
			r.say(rescue, "skipped, because "+rescue.Skipped)
		case r.dryRun && rescue.SetsPhase:
			r.say(rescue, "would set its phase")
		case r.dryRun:
			for _, sidecar := range rescue.Summary.SidecarsLeft() {
				r.say(rescue, "would stop "+sidecar.Name)
			}
		}
	}
}

func (r *rescueCommand) rescueAll(ctx context.Context, rescues []*manualstop.Rescue) error {
	failures := make(chan error, len(rescues))
	forEach(rescues, func(rescue *manualstop.Rescue) {
		if err := r.rescuer.Run(ctx, rescue, func(message string) { r.say(rescue, message) }); err != nil {
			failures <- fmt.Errorf("%s: %w", nameOf(rescue), err)
		}
	})
	close(failures)
	failed := len(failures)
	if failed == 0 {
		return nil
	}
	if failed == 1 {
		return <-failures
	}
	for failure := range failures {
		r.warn(failure.Error())
	}
	return fmt.Errorf("could not rescue %d of %d pods", failed, len(rescues))
}

func forEach(rescues []*manualstop.Rescue, do func(*manualstop.Rescue)) {
	var group errgroup.Group
	group.SetLimit(concurrentRescues)
	for _, rescue := range rescues {
		group.Go(func() error { do(rescue); return nil })
	}
	_ = group.Wait()
}

func (r *rescueCommand) say(rescue *manualstop.Rescue, message string) {
	r.printing.Lock()
	defer r.printing.Unlock()
	fmt.Fprintln(r.Out, printable(nameOf(rescue)+": "+message))
}

func nameOf(rescue *manualstop.Rescue) string { return rescue.Pod.Namespace + "/" + rescue.Pod.Name }
