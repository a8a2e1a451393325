package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/cli-runtime/pkg/printers"

	"github.com/lastcall/lastcall/controlplane/internal/diagnose"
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
		err = s.printTemplates(result.Items)
	}
	dependent := slices.DeleteFunc(result.Items, func(row diagnose.TemplateReport) bool { return row.Depends == diagnose.Independent })
	if err == nil && s.exitCode && len(dependent) > 0 {
		return finding(diagnose.Count(len(dependent), "template") + " may depend on Lastcall")
	}
	return err
}

func (s *statusCommand) printTemplates(rows []diagnose.TemplateReport) error {
	if len(rows) == 0 {
		fmt.Fprintln(s.ErrOut, "No CronJobs or unfinished Jobs were found.")
		return nil
	}
	out := printers.GetNewTabWriter(s.Out)
	line := func(namespace string, cells ...string) {
		if s.pods.AllNamespaces {
			cells = append([]string{namespace}, cells...)
		}
		fmt.Fprintln(out, strings.Join(cells, "\t"))
	}
	line("NAMESPACE", "NAME", "SIDECARS", "DEPENDS", "METHOD", "WHY")
	for _, row := range rows {
		line(row.Namespace, strings.ToLower(row.Kind)+"/"+row.Name, cmp.Or(strings.Join(row.Sidecars, ","), "<none>"),
			string(row.Depends), cmp.Or(string(row.Method), "<none>"), printable(row.Message))
	}
	return out.Flush()
}
