// Package cli is `kubectl lastcall`.
package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/yamldoc"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/cluster"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/diagnose"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/manualstop"
	"github.com/lastcall/lastcall/internal/version"
)

const (
	exitFailed = 1
	exitUsage  = 2
	// exitFinding means that the command worked, and the answer is no.
	exitFinding = 3
)

// exitError is an error with an exit code other than exitFailed.
type exitError struct {
	error
	code int
}

func usageError(message string) error { return exitError{errors.New(message), exitUsage} }
func finding(message string) error    { return exitError{errors.New(message), exitFinding} }

// app is what the commands share.
type app struct {
	genericiooptions.IOStreams
	kube *genericclioptions.ConfigFlags
	// home is Lastcall's own namespace.
	home string
}

// Run returns the exit code.
func Run(ctx context.Context, args []string, streams genericiooptions.IOStreams) int {
	a := &app{IOStreams: streams, kube: genericclioptions.NewConfigFlags(true)}
	root := a.rootCommand()
	root.SetArgs(args)
	started := false
	root.PersistentPreRun = func(*cobra.Command, []string) { started = true }

	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintln(a.ErrOut, "error:", printable(explain(err)))
	if exit, ok := errors.AsType[exitError](err); ok {
		return exit.code
	}
	if _, refused := errors.AsType[manualstop.Refusal](err); refused {
		return exitFinding
	}
	if !started {
		return exitUsage
	}
	return exitFailed
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "kubectl-lastcall",
		Short: "See why a meshed Job is stuck, and end it",
		Long: `See why a meshed Job is stuck, and end it.

Exit codes: 0 success, 1 failure, 2 bad usage, 3 the answer is no (a check
failed, a stop or a rescue was unsafe, or "status --exit-code" found a hung pod).`,
		Version:       version.Version,
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl lastcall"},
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("kubectl-lastcall {{.Version}}\n")
	root.SetIn(a.In)
	root.SetOut(a.Out)
	root.SetErr(a.ErrOut)

	flags := root.PersistentFlags()
	a.kube.AddFlags(flags)
	// kubectl's rarer flags work, but would bury ours in the help.
	flags.VisitAll(func(flag *pflag.Flag) {
		flag.Hidden = !slices.Contains([]string{"namespace", "context", "kubeconfig", "as"}, flag.Name)
	})
	flags.StringVar(&a.home, "lastcall-namespace", installation.DefaultNamespace, "Namespace that Lastcall is installed in")
	_ = root.RegisterFlagCompletionFunc("namespace", a.completeNamespaces)
	_ = root.RegisterFlagCompletionFunc("context", a.completeContexts)

	root.AddCommand(a.statusCommand(), a.stopCommand(), a.rescueCommand(), a.checkCommand(), a.injectCommand(),
		a.profileCommand(), a.wrapImageCommand(), a.keysCommand())
	return root
}

// explain shortens the errors that people meet most.
func explain(err error) string {
	request, isRequest := errors.AsType[*url.Error](err)
	dial, isDial := errors.AsType[*net.OpError](err)
	if isRequest && isDial {
		if address, err := url.Parse(request.URL); err == nil {
			what := "the cluster"
			if strings.HasPrefix(address.Path, "/v2/") {
				what = "the registry"
			}
			return fmt.Sprintf("cannot reach %s at %s: %v", what, address.Host, dial.Err)
		}
	}
	return err.Error()
}

// printable makes one line of text that came from a cluster or a file, and disarms any escape sequence in it.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, strings.Join(strings.Fields(text), " "))
}

func (a *app) warn(message string) { fmt.Fprintln(a.ErrOut, "warning:", printable(message)) }

func (a *app) connect(ctx context.Context) (*cluster.Cluster, error) {
	loader := a.kube.ToRawKubeConfigLoader()
	// kubectl would fall back on localhost:8080, which only makes for a confusing error.
	raw, err := loader.RawConfig()
	if err == nil && len(raw.Clusters) == 0 && *a.kube.APIServer == "" && os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		return nil, errors.New("no cluster is configured: set KUBECONFIG or use --kubeconfig")
	}
	server, err := a.kube.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	namespace, _, err := loader.Namespace()
	if err != nil {
		return nil, err
	}
	return cluster.Connect(ctx, server, a.home, namespace)
}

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
