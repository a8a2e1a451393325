package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lastcall/lastcall/controlplane/internal/yamldoc"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/diagnose"
)

// format is the value of -o.
type format struct {
	chosen  string
	allowed []string
}

func (f *format) addFlag(command *cobra.Command, allowed ...string) {
	f.allowed = allowed
	command.Flags().VarP(f, "output", "o", "Output format: "+strings.Join(allowed, ", "))
	_ = command.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(allowed, cobra.ShellCompDirectiveNoFileComp))
}

func (f *format) String() string { return f.chosen }
func (f *format) Type() string   { return "format" }

func (f *format) Set(text string) error {
	if !slices.Contains(f.allowed, text) {
		return fmt.Errorf("use one of %s", strings.Join(f.allowed, ", "))
	}
	f.chosen = text
	return nil
}

func (f *format) structured() bool { return f.chosen == "json" || f.chosen == "yaml" }

type document interface {
	diagnose.Report | diagnose.PodReport | diagnose.TemplatesReport | diagnose.CheckReport
}

func printStructured[T document](out io.Writer, f format, value T) error {
	encoded, err := json.MarshalIndent(value, "", "  ")
	if err == nil && f.chosen == "yaml" {
		encoded, err = yamldoc.FromJSON(encoded, nil)
	}
	if err == nil {
		_, err = fmt.Fprintln(out, strings.TrimSuffix(string(encoded), "\n"))
	}
	return err
}
