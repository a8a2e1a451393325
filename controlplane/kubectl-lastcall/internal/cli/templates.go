package cli

import (
	"cmp"
	"context"
	"fmt"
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

	templates := [][]string{{"NAMESPACE", "NAME", "SIDECARS", "DEPENDS", "METHOD", "WHY"}}
	notes := [][]string{{"NAMESPACE", "NAME", "NOTE"}}
	for _, row := range result.Items {
		name := strings.ToLower(row.Kind) + "/" + row.Name
		templates = append(templates, []string{
			row.Namespace, name, cmp.Or(strings.Join(row.Sidecars, ","), "<none>"), string(row.Depends),
			cmp.Or(string(row.Method), "<none>"), row.Message,
		})
		for _, note := range notesOn(row) {
			notes = append(notes, []string{row.Namespace, name, note})
		}
	}
	pods := [][]string{{"NAMESPACE", "HUNG POD", "WAITING", "ROUTE", "WHY"}}
	for _, pod := range result.Pods {
		pods = append(pods, []string{pod.Namespace, pod.Name, since(pod.WaitingSince), string(pod.Route), pod.Message})
	}
	return s.printTables(templates, notes, pods)
}

func notesOn(row diagnose.TemplateReport) (notes []string) {
	for _, hold := range row.Holds {
		notes = append(notes, fmt.Sprintf("the workload is held until %s is ready, by a %s", hold.Sidecar, hold.By))
	}
	if row.Order != nil {
		notes = append(notes, "spec.containers becomes "+strings.Join(row.Order, ", "))
	}
	for _, warning := range row.Warnings {
		notes = append(notes, "warning: "+warning)
	}
	return notes
}

// printTables leaves out any that has only its heading. The first column of each is the namespace.
func (s *statusCommand) printTables(tables ...[][]string) error {
	for i, table := range slices.DeleteFunc(tables, func(table [][]string) bool { return len(table) == 1 }) {
		if i > 0 {
			fmt.Fprintln(s.Out)
		}
		out := printers.GetNewTabWriter(s.Out)
		for _, cells := range table {
			if !s.pods.AllNamespaces {
				cells = cells[1:]
			}
			for n := range cells {
				cells[n] = printable(cells[n])
			}
			fmt.Fprintln(out, strings.Join(cells, "\t"))
		}
		if err := out.Flush(); err != nil {
			return err
		}
	}
	return nil
}
