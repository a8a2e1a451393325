package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/cluster"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/diagnose"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/manualstop"
)

func (a *app) stopCommand() *cobra.Command {
	var force bool
	command := &cobra.Command{
		Use:   "stop (POD | job/NAME)...",
		Short: "Stop a pod's sidecars by hand, through port-forward",
		Example: `  # End a pod that keep-on-failure kept for debugging
  kubectl lastcall stop job/migrate

  # Stop the sidecars although the workload still runs
  kubectl lastcall stop migrate-x7k2p --force`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: a.completePods,
		RunE:              func(command *cobra.Command, args []string) error { return a.stop(command.Context(), args, force) },
	}
	command.Flags().BoolVar(&force, "force", false, "Stop them even if the workload may still need them")
	return command
}

func (a *app) stop(ctx context.Context, args []string, force bool) error {
	var selection cluster.Selection
	if err := selectNames(&selection, args); err != nil {
		return err
	}
	c, err := a.connect(ctx)
	if err != nil {
		return err
	}
	var pods []*policy.Pod
	var unread error
	if err := c.EachPod(ctx, selection, func(pod *corev1.Pod) {
		summary, err := c.Summarize(ctx, pod)
		pods = append(pods, summary)
		unread = cmp.Or(unread, err)
	}); err != nil {
		return err
	}
	if unread != nil {
		return manualstop.Unsure(unread)
	}
	// Check every pod first, so that a refusal leaves nothing half done.
	for _, pod := range pods {
		if err := manualstop.MayStop(*pod, force); err != nil {
			return err
		}
	}

	stopped := 0
	for _, pod := range pods {
		for _, sidecar := range pod.RunningSidecars() {
			outcome, err := manualstop.Stop(ctx, c, pod, sidecar, "kubectl lastcall stop")
			if errors.Is(err, cluster.ErrNoInitd) {
				return fmt.Errorf("pod/%s: %w%s", pod.Name, err, diagnose.InsteadOfStop(ctx, c, pod.Name))
			} else if err != nil {
				return fmt.Errorf("pod/%s: %w", pod.Name, err)
			}
			fmt.Fprintf(a.Out, "pod/%s: %s %s\n", pod.Name, sidecar.Name, outcome)
			stopped++
		}
	}
	if stopped == 0 {
		fmt.Fprintln(a.ErrOut, "No sidecar is running.")
	}
	return nil
}
