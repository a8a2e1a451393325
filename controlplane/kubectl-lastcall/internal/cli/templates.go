package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/cli-runtime/pkg/printers"

	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/diagnose"
)

func (s *statusCommand) showTemplates(ctx context.Context) error {
	if s.pods.Named() {
		return usageError("--templates takes no names; narrow it with --namespace or --selector")
	}
	c, err := s.connect(ctx)
	if err != nil {
		return err
	}
	result, err := diagnose.Templates(ctx, c, s.pods)
	if err != nil {
		return err
	}
	if s.output.structured() {
		err = printStructured(s.Out, s.output, result)
	} else {
		err = s.printPreview(result, c.NotInstalled())
	}
	dependent := slices.DeleteFunc(result.Items, func(row diagnose.TemplateReport) bool { return row.Depends == diagnose.Independent })
	if err == nil && s.exitCode && len(dependent) > 0 {
		return finding(diagnose.Count(len(dependent), "template") + " may depend on Lastcall")
	}
	return err
}

func (s *statusCommand) printPreview(result diagnose.TemplatesReport, notInstalled bool) error {
	if notInstalled {
		fmt.Fprintln(s.ErrOut, "Lastcall is not installed. This is what it would do with its default settings.")
	} else if result.Preview {
		fmt.Fprintln(s.ErrOut, "Lastcall is in a dry run. This is what it would do otherwise.")
	}
	if len(result.Items)+len(result.Pods) == 0 {
		fmt.Fprintln(s.ErrOut, "No CronJobs, unfinished Jobs or hung pods were found.")
		return nil
	}

	templates := [][]string{s.inNamespace("NAMESPACE", "NAME", "SIDECARS", "DEPENDS", "METHOD", "WHY")}
	for _, row := range result.Items {
		templates = append(templates, s.inNamespace(row.Namespace, nameOfTemplate(row), cmp.Or(strings.Join(row.Sidecars, ","), "<none>"),
			string(row.Depends), cmp.Or(string(row.Method), "<none>"), row.Message))
	}
	pods := [][]string{s.inNamespace("NAMESPACE", "HUNG POD", "WAITING", "WORK", "JOB THEN", "ROUTE", "WHY")}
	for _, pod := range result.Pods {
		pods = append(pods, s.inNamespace(pod.Namespace, pod.Name, since(pod.WaitingSince),
			orDash(pod.Outcome.Work), orDash(pod.Outcome.Job), string(pod.Route), pod.Message))
	}
	if err := s.printTable(templates); err != nil {
		return err
	}
	s.printNotes(result.Items)
	if len(templates) > 1 && len(pods) > 1 {
		fmt.Fprintln(s.Out)
	}
	return s.printTable(pods)
}

func nameOfTemplate(row diagnose.TemplateReport) string {
	return strings.ToLower(row.Kind) + "/" + row.Name
}

// printNotes gives each note once, under the names of the templates that share it.
func (s *statusCommand) printNotes(rows []diagnose.TemplateReport) {
	holders, dependent := map[string][]string{}, []string{}
	for _, row := range rows {
		name := strings.Join(s.inNamespace(row.Namespace, nameOfTemplate(row)), "/")
		if row.Depends == diagnose.Depends {
			dependent = append(dependent, name)
		}
		for _, note := range notesOn(row) {
			holders[note] = append(holders[note], name)
		}
	}
	notes := map[string][]string{}
	for _, note := range slices.Sorted(maps.Keys(holders)) {
		heading := "For " + strings.Join(holders[note], ", ")
		if len(dependent) > 1 && slices.Equal(holders[note], dependent) {
			heading = "For all that depend on Lastcall"
		}
		notes[heading] = append(notes[heading], printable(note))
	}
	for _, heading := range slices.Sorted(maps.Keys(notes)) {
		fmt.Fprintf(s.Out, "\n%s:\n  %s\n", printable(heading), strings.Join(notes[heading], "\n  "))
	}
}

func notesOn(row diagnose.TemplateReport) (notes []string) {
	for _, hold := range row.Holds {
		notes = append(notes, hold.Describe())
	}
	if row.Order != nil {
		notes = append(notes, "spec.containers becomes "+strings.Join(row.Order, ", "))
	}
	for _, warning := range row.Warnings {
		notes = append(notes, "warning: "+warning)
	}
	return notes
}

// inNamespace drops the first cell, unless we look in every namespace.
func (s *statusCommand) inNamespace(cells ...string) []string {
	if s.pods.AllNamespaces {
		return cells
	}
	return cells[1:]
}

// printTable prints nothing for a table that has only its heading.
func (s *statusCommand) printTable(table [][]string) error {
	if len(table) == 1 {
		return nil
	}
	out := printers.GetNewTabWriter(s.Out)
	for _, cells := range table {
		for i := range cells {
			cells[i] = printable(cells[i])
		}
		fmt.Fprintln(out, strings.Join(cells, "\t"))
	}
	return out.Flush()
}
