package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/cluster"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/diagnose"
)

type statusCommand struct {
	*app
	pods                       cluster.Selection
	output                     format
	watch, exitCode, templates bool
}

func (a *app) statusCommand() *cobra.Command {
	s := &statusCommand{app: a}
	command := &cobra.Command{
		Use:   "status [POD | job/NAME]...",
		Short: "Show each pod that can finish, and what it is waiting for",
		Long: `Show each pod that can finish, its sidecars, and the controller's verdict.
With Lastcall not installed, this is a survey of stuck Jobs.`,
		Example: `  # Find the stuck Jobs of a cluster, and the CPU and memory that they hold
  kubectl lastcall status -A

  # Follow one Job
  kubectl lastcall status job/migrate --watch

  # See what an install would do, or what an uninstall would leave hanging
  kubectl lastcall status -A --templates`,
		ValidArgsFunction: a.completePods,
		RunE:              func(command *cobra.Command, args []string) error { return s.run(command.Context(), args) },
	}
	addSelectionFlags(command, &s.pods)
	s.output.addFlag(command, "json", "yaml", "wide")
	command.Flags().BoolVarP(&s.watch, "watch", "w", false, "Keep going, and print each change")
	command.Flags().BoolVar(&s.exitCode, "exit-code", false,
		"Exit 3 if a pod hangs or may hang or, with --templates, if a template may depend on Lastcall")
	command.Flags().BoolVar(&s.templates, "templates", false, "Show what Lastcall does, or would do, to each CronJob, Job and hung pod")
	command.MarkFlagsMutuallyExclusive("templates", "watch")
	return command
}

func (s *statusCommand) run(ctx context.Context, args []string) error {
	if err := selectNames(&s.pods, args); err != nil {
		return err
	}
	if s.templates {
		return s.showTemplates(ctx)
	}
	if s.watch {
		return s.follow(ctx)
	}
	result, err := s.look(ctx)
	if err != nil {
		return err
	}
	for _, warning := range result.Warnings {
		s.warn(warning)
	}
	if s.output.structured() {
		err = printStructured(s.Out, s.output, result)
	} else {
		err = s.print(result)
	}
	if found := totalsOf(result); err == nil && s.exitCode && len(found) > 0 {
		return finding("found " + strings.Join(found, "; "))
	}
	return err
}

func (s *statusCommand) look(ctx context.Context) (diagnose.Report, error) {
	c, err := s.connect(ctx)
	if err != nil {
		return diagnose.Report{}, err
	}
	return diagnose.Survey(ctx, c, s.pods)
}

// follow polls, because a verdict also depends on the time, on Events and on the installation. It
// rests ten times as long as a look takes, which keeps it light on a large cluster.
func (s *statusCommand) follow(ctx context.Context) error {
	show := s.table()
	if s.output.structured() {
		show = s.stream
	}
	var shown map[types.UID]diagnose.PodReport
	var shownJobs []diagnose.JobReport
	for {
		start := time.Now()
		result, err := s.look(ctx)
		switch {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // Ctrl-C is how a watch ends
		case shown != nil && apierrors.IsNotFound(err): // what was named has been deleted
			return show(changes(shown, nil))
		case err != nil:
			return err
		case shown == nil:
			shown = map[types.UID]diagnose.PodReport{}
			for _, warning := range result.Warnings {
				s.warn(warning)
			}
		}
		if err := show(changes(shown, result.Items)); err != nil {
			return err
		}
		if !s.output.structured() && !slices.Equal(shownJobs, result.Jobs) {
			s.printJobs(result.Jobs)
			shownJobs = result.Jobs
		}
		select {
		case <-ctx.Done():
		case <-time.After(max(time.Second, 10*time.Since(start))):
		}
	}
}

// changes returns the rows that differ from shown, and brings shown up to date.
func changes(shown map[types.UID]diagnose.PodReport, rows []diagnose.PodReport) (changed []diagnose.PodReport) {
	gone := maps.Clone(shown)
	for _, row := range rows {
		if before := shown[row.UID]; before.Message != row.Message || before.Hangs() != row.Hangs() {
			changed = append(changed, row)
		}
		shown[row.UID] = row
		delete(gone, row.UID)
	}
	for uid, row := range gone {
		row.Diagnosis = diagnose.Diagnosis{Reason: reason.Finished, Message: "finished or deleted"}
		changed = append(changed, row)
		delete(shown, uid)
	}
	return changed
}

func (s *statusCommand) stream(rows []diagnose.PodReport) error {
	for _, row := range rows {
		if s.output.chosen == "yaml" {
			fmt.Fprintln(s.Out, "---")
		}
		if err := printStructured(s.Out, s.output, row); err != nil {
			return err
		}
	}
	return nil
}
