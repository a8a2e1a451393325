package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

type statusCommand struct {
	*app
	pods            selection
	output          format
	watch, exitCode bool
}

func (a *app) statusCommand() *cobra.Command {
	s := &statusCommand{app: a}
	command := &cobra.Command{
		Use:   "status [POD | job/NAME]...",
		Short: "Show each pod that can finish, and what it is waiting for",
		Long:  "Show each pod that can finish, its sidecars, and the controller's verdict.\nWith Lastcall not installed, this is a survey of stuck Jobs.",
		Example: `  # Find the stuck Jobs of a cluster, and the CPU and memory that they hold
  kubectl lastcall status -A

  # Follow one Job
  kubectl lastcall status job/migrate --watch`,
		ValidArgsFunction: a.completePods,
		RunE:              func(command *cobra.Command, args []string) error { return s.run(command.Context(), args) },
	}
	s.pods.addFlags(command)
	s.output.addFlag(command, "json", "yaml", "wide")
	command.Flags().BoolVarP(&s.watch, "watch", "w", false, "Keep going, and print each change")
	command.Flags().BoolVar(&s.exitCode, "exit-code", false, "Exit 3 if a pod is stuck")
	return command
}

func (s *statusCommand) run(ctx context.Context, args []string) error {
	if err := s.pods.setNames(args); err != nil {
		return err
	}
	if s.watch {
		return s.follow(ctx)
	}
	result, err := s.look(ctx)
	if err != nil {
		return err
	}
	switch {
	case s.output.structured():
		err = printStructured(s.Out, s.output, result)
	case len(result.Items) == 0:
		fmt.Fprintln(s.ErrOut, "No pods that can finish were found.")
	default:
		err = s.table()(result.Items)
		s.printFooter(result)
	}
	if err == nil && s.exitCode && result.Stuck.Pods > 0 {
		return finding("found " + count(result.Stuck.Pods, "stuck pod"))
	}
	return err
}

func (s *statusCommand) look(ctx context.Context) (report, error) {
	c, err := s.connect(ctx)
	if err != nil {
		return report{}, err
	}
	return c.survey(ctx, &s.pods)
}

// follow polls, because a verdict also depends on the time, on Events and on the installation. It
// rests ten times as long as a look takes, which keeps it light on a large cluster.
func (s *statusCommand) follow(ctx context.Context) error {
	show := s.table()
	if s.output.structured() {
		show = s.stream
	}
	var shown map[types.UID]podReport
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
			shown = map[types.UID]podReport{}
		}
		if err := show(changes(shown, result.Items)); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
		case <-time.After(max(time.Second, 10*time.Since(start))):
		}
	}
}

// changes returns the rows that differ from shown, and brings shown up to date.
func changes(shown map[types.UID]podReport, rows []podReport) (changed []podReport) {
	gone := maps.Clone(shown)
	for _, row := range rows {
		if before := shown[row.uid]; before.Message != row.Message || before.Stuck != row.Stuck {
			changed = append(changed, row)
		}
		shown[row.uid] = row
		delete(gone, row.uid)
	}
	for uid, row := range gone {
		row.Reason, row.Message, row.Details, row.Stuck = policy.Finished, "finished or deleted", nil, false
		changed = append(changed, row)
		delete(shown, uid)
	}
	return changed
}

func (s *statusCommand) stream(rows []podReport) error {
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

// table returns a printer that keeps its columns from one call to the next.
func (s *statusCommand) table() func([]podReport) error {
	out := printers.GetNewTabWriter(s.Out)
	line := func(namespace string, always, wide []string, last string) {
		if s.pods.allNamespaces {
			always = append([]string{namespace}, always...)
		}
		if s.output.chosen == "wide" {
			always = append(always, wide...)
		}
		fmt.Fprintln(out, strings.Join(append(always, last), "\t"))
	}
	line("NAMESPACE", []string{"NAME", "SIDECARS", "AGE", "REASON"}, []string{"CPU", "MEMORY", "NODE", "METHOD"}, "VERDICT")
	return func(rows []podReport) error {
		for _, row := range rows {
			method := "<none>"
			if row.Method != nil {
				method = string(row.Method.Name)
			}
			line(row.Namespace,
				[]string{row.Name, cmp.Or(strings.Join(row.Sidecars, ","), "<none>"), duration.HumanDuration(time.Since(row.Created)), string(row.Reason)},
				[]string{row.CPU.String(), row.Memory.String(), cmp.Or(row.Node, "<none>"), method},
				printable(row.Message))
		}
		return out.Flush()
	}
}

func (s *statusCommand) printFooter(result report) {
	if len(s.pods.names) > 0 || s.output.chosen == "wide" {
		for _, row := range result.Items {
			if row.Method != nil {
				fmt.Fprintln(s.ErrOut, printable(row.Name+": "+row.Method.Message))
			}
			for _, detail := range row.Details {
				s.warn(row.Name + ": " + detail)
			}
		}
	}
	if stuck := result.Stuck; stuck.Pods > 0 {
		fmt.Fprintf(s.Out, "\n%s, holding %s CPU and %s of memory. See `kubectl lastcall rescue --help`.\n",
			count(stuck.Pods, "stuck pod"), &stuck.CPU, &stuck.Memory)
	}
}
