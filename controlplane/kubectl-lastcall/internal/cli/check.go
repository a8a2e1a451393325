package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/cluster"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/diagnose"
)

type checkCommand struct {
	*app
	output    format
	pull, all bool
}

func (a *app) checkCommand() *cobra.Command {
	c := &checkCommand{app: a}
	command := &cobra.Command{
		Use:   "check",
		Short: "Verify the installation, and give the fix for each failure",
		Example: `  kubectl lastcall check --lastcall-namespace platform -o json

  # Also make sure that each namespace with Jobs can pull Lastcall's image
  kubectl lastcall check -A --pull`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return c.run(command.Context()) },
	}
	c.output.addFlag(command, "json", "yaml")
	command.Flags().BoolVar(&c.pull, "pull", false, "Run a short pod from Lastcall's image in the namespace, and delete it")
	command.Flags().BoolVarP(&c.all, "all-namespaces", "A", false,
		fmt.Sprintf("Try each namespace in scope that has Jobs, %d a second, and print only the problems", diagnose.NamespacesPerSecond))
	return command
}

func (c *checkCommand) run(ctx context.Context) error {
	installed, err := c.connect(ctx)
	switch {
	case err != nil:
		return err
	case installed.NotInstalled():
		return finding(
			fmt.Sprintf("Lastcall is not installed in namespace %s: apply install.yaml, or use --lastcall-namespace", installed.Home))
	case installed.DeploymentErr != nil:
		return installed.DeploymentErr
	}

	var result diagnose.CheckReport
	if c.all {
		result, err = c.checkAll(ctx, installed)
	} else {
		diagnose.Check(ctx, installed, c.pull, func(item diagnose.CheckResult) {
			result.Items = append(result.Items, item)
			c.print(item)
		})
	}
	if err == nil && c.output.structured() {
		err = printStructured(c.Out, c.output, result)
	}
	failed := slices.DeleteFunc(result.Items, func(item diagnose.CheckResult) bool { return item.Result != diagnose.Failed })
	if err == nil && len(failed) > 0 {
		return finding(diagnose.Count(len(failed), "check") + " failed")
	}
	return err
}

func (c *checkCommand) checkAll(ctx context.Context, installed *cluster.Cluster) (diagnose.CheckReport, error) {
	const eraseLine = "\r\x1b[K"
	show := func(progress string) {
		if printers.IsTerminal(c.ErrOut) {
			fmt.Fprint(c.ErrOut, eraseLine+progress)
		}
	}
	result, err := diagnose.CheckAll(ctx, installed, c.pull, func(done, total int) {
		show(fmt.Sprintf("%d of %d namespaces", done, total))
	})
	show("")
	for _, item := range result.Items {
		c.print(item)
	}
	if err == nil && !c.output.structured() {
		fmt.Fprintf(c.Out, "Checked the installation, and %s with Jobs.\n", diagnose.Count(result.Namespaces, "namespace"))
	}
	return result, err
}

func (c *checkCommand) print(item diagnose.CheckResult) {
	if c.output.structured() {
		return
	}
	fmt.Fprintf(c.Out, "%-5s %-17s %s\n", item.Result, item.Name, printable(strings.TrimPrefix(item.Namespace+": "+item.Message, ": ")))
	if item.Fix != "" {
		fmt.Fprintf(c.Out, "%23s fix: %s\n", "", printable(item.Fix))
	}
}
