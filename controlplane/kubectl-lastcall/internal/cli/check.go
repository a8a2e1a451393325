package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/diagnose"
)

func (a *app) checkCommand() *cobra.Command {
	var output format
	var pull bool
	command := &cobra.Command{
		Use:   "check",
		Short: "Verify the installation, and give the fix for each failure",
		Example: `  kubectl lastcall check --lastcall-namespace platform -o json

  # Also make sure that a namespace can pull Lastcall's image
  kubectl lastcall check -n batch --pull`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return a.check(command.Context(), output, pull) },
	}
	output.addFlag(command, "json", "yaml")
	command.Flags().BoolVar(&pull, "pull", false, "Run a short pod from Lastcall's image in the namespace, and delete it")
	return command
}

func (a *app) check(ctx context.Context, output format, pull bool) error {
	c, err := a.connect(ctx)
	switch {
	case err != nil:
		return err
	case c.NotInstalled():
		return finding(fmt.Sprintf("Lastcall is not installed in namespace %s: apply install.yaml, or use --lastcall-namespace", c.Home))
	case c.DeploymentErr != nil:
		return c.DeploymentErr
	}

	var result diagnose.CheckReport
	failed := 0
	diagnose.Check(ctx, c, pull, func(item diagnose.CheckResult) {
		result.Items = append(result.Items, item)
		if item.Result == diagnose.Failed {
			failed++
		}
		if output.structured() {
			return
		}
		fmt.Fprintf(a.Out, "%-5s %-17s %s\n", item.Result, item.Name, printable(item.Message))
		if item.Fix != "" {
			fmt.Fprintf(a.Out, "%23s fix: %s\n", "", printable(item.Fix))
		}
	})
	if output.structured() {
		err = printStructured(a.Out, output, result)
	}
	if err == nil && failed > 0 {
		return finding(diagnose.Count(failed, "check") + " failed")
	}
	return err
}
