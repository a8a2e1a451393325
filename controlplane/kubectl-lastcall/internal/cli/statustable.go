package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/diagnose"
)

// maxFixes is how many fixes are printed under a table that the user did not narrow down.
const maxFixes = 10

func (s *statusCommand) print(result diagnose.Report) error {
	if len(result.Items)+len(result.Jobs) == 0 {
		fmt.Fprintln(s.ErrOut, "No pods that can finish were found.")
		return nil
	}
	if len(result.Items) > 0 {
		if err := s.table()(result.Items); err != nil {
			return err
		}
	}
	s.printJobs(result.Jobs)
	if totals := totalsOf(result); len(totals) > 0 {
		fmt.Fprintf(s.Out, "\n%s.\n", strings.Join(totals, ".\n"))
	}
	s.printAdvice(result)
	return nil
}

// table returns a printer that keeps its columns from one call to the next.
func (s *statusCommand) table() func([]diagnose.PodReport) error {
	out := printers.GetNewTabWriter(s.Out)
	line := func(namespace string, always, wide []string, last string) {
		always = s.inNamespace(append([]string{namespace}, always...)...)
		if s.output.chosen == "wide" {
			always = append(always, wide...)
		}
		fmt.Fprintln(out, strings.Join(append(always, last), "\t"))
	}
	line("NAMESPACE", []string{"NAME", "SIDECARS", "AGE", "WAITING", "WORK", "JOB THEN", "REASON"},
		[]string{"CPU", "MEMORY", "NODE", "METHOD"}, "VERDICT")
	return func(rows []diagnose.PodReport) error {
		for _, row := range rows {
			method := "<none>"
			if row.Method != nil {
				method = string(row.Method.Name)
			}
			line(row.Namespace,
				[]string{
					row.Name, cmp.Or(strings.Join(row.Sidecars, ","), "<none>"), since(row.Created), since(row.WaitingSince),
					orDash(row.Outcome.Work), orDash(row.Outcome.Job), string(row.Reason),
				},
				[]string{row.CPU.String(), row.Memory.String(), cmp.Or(row.Node, "<none>"), method},
				printable(row.Message))
		}
		return out.Flush()
	}
}

func (s *statusCommand) printJobs(jobs []diagnose.JobReport) {
	for _, job := range jobs {
		fmt.Fprintln(s.Out, printable("job/"+job.Name+" "+job.Message))
	}
}

func (s *statusCommand) printAdvice(result diagnose.Report) {
	inFull := s.pods.Named() || s.output.chosen == "wide"
	var fixes []string
	for _, row := range result.Items {
		if row.Fix != "" {
			fixes = append(fixes, printable(row.Name+": "+row.Fix))
		}
		if !inFull {
			continue
		}
		if row.Method != nil {
			fmt.Fprintln(s.ErrOut, printable(row.Name+": "+row.Method.Message))
		}
		for _, detail := range row.Details {
			s.warn(row.Name + ": " + detail)
		}
	}
	if !inFull && len(fixes) > maxFixes {
		fixes = append(fixes[:maxFixes], fmt.Sprintf("and %d more, which -o wide prints", len(fixes)-maxFixes))
	}
	// The commands can be pasted as they stand, so their notes are comments.
	var script []string
	for _, command := range result.Commands() {
		for note := range strings.Lines(command.Note) {
			script = append(script, "# "+printable(note))
		}
		script = append(script, printable(command.Line))
	}
	title := "What to do"
	for _, lines := range [][]string{script, fixes} {
		if len(lines) > 0 {
			fmt.Fprintf(s.Out, "\n%s:\n  %s\n", title, strings.Join(lines, "\n  "))
			title = "What else to do"
		}
	}
}

func orDash[T ~string](text T) string { return cmp.Or(string(text), "-") }

func since(start time.Time) string {
	if start.IsZero() {
		return "-"
	}
	return duration.HumanDuration(time.Since(start))
}

func totalsOf(result diagnose.Report) (lines []string) {
	add := func(total diagnose.Total, noun, after string) {
		var held []string
		if !total.CPU.IsZero() {
			held = append(held, total.CPU.String()+" CPU")
		}
		if !total.Memory.IsZero() {
			held = append(held, total.Memory.String()+" of memory")
		}
		if len(held) > 0 {
			after += ", holding " + strings.Join(held, " and ")
		}
		if total.Pods > 0 {
			lines = append(lines, diagnose.Count(total.Pods, noun)+after)
		}
	}
	add(result.Stuck, "stuck pod", "")
	add(result.Suspected, "pod", " that may hang on an unnamed sidecar")
	add(result.OutOfScope, "hung pod", " outside Lastcall's scope")
	return lines
}
