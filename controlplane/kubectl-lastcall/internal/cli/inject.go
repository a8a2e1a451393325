package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/cluster"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/diagnose"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/manifest"
	"github.com/lastcall/lastcall/internal/token"
)

type injectCommand struct {
	*app
	files                    []string
	output                   format
	publicKeys, profilesFile string
	fromCluster              bool
	injector                 inject.Injector
	// cluster is nil without --from-cluster.
	cluster *cluster.Cluster
	// wrapped is set once a pod has got initd.
	wrapped bool
	// notNative counts the templates that asked to do without Lastcall, and cannot.
	notNative int
}

func (a *app) injectCommand() *cobra.Command {
	i := &injectCommand{app: a, injector: inject.Injector{PullPolicy: corev1.PullIfNotPresent}}
	command := &cobra.Command{
		Use:   "inject -f FILE",
		Short: "Print manifests as the webhook would change them",
		Long: `Print manifests as the webhook would change them, with no need for a cluster.

It reads YAML or JSON, and finds the pod template in any kind. It can wrap only
the sidecars that are in the file, so run the mesh's own inject command first.

With --native-sidecars, a template that has lastcall.dev/method=native gets
native sidecars and loses every trace of Lastcall.`,
		Example: `  # Review the change
  kubectl lastcall inject -f job.yaml | diff job.yaml -

  # Apply it, with the installed image, keys and profiles
  kubectl lastcall inject -f job.yaml --from-cluster | kubectl apply -f -`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return i.run(command.Context()) },
	}
	flags := command.Flags()
	flags.StringArrayVarP(&i.files, "filename", "f", nil, "File to read, or - for standard input; repeatable")
	i.output.addFlag(command, "yaml", "json")
	flags.BoolVar(&i.fromCluster, "from-cluster", false, "Take the settings below from the installation")
	flags.StringVar(&i.injector.Image, "image", installation.DefaultImage, "Lastcall's image")
	flags.StringVar(&i.publicKeys, "public-key", "", "Comma-separated keys to trust")
	flags.StringVar(&i.profilesFile, "profiles", "", "YAML file of further profiles")
	flags.BoolVar(&i.injector.AnnotationRoute, "annotation-route", true, "Have initd watch the pod's annotations")
	flags.BoolVar(&i.injector.ImageVolume, "image-volume", false, "Mount the image, in place of copying initd out of it")
	flags.BoolVar(&i.injector.NativeSidecars, "native-sidecars", false, "The cluster has native sidecars, and they may be used")
	for _, setting := range []string{"image", "public-key", "profiles", "annotation-route", "image-volume", "native-sidecars"} {
		command.MarkFlagsMutuallyExclusive("from-cluster", setting)
	}
	return command
}

func (i *injectCommand) run(ctx context.Context) error {
	if len(i.files) == 0 {
		return usageError("give a file with -f, or -f - for standard input")
	}
	keys, err := i.configure(ctx)
	if err != nil {
		return err
	}
	plan := func(template manifest.Template) []inject.Operation { return i.plan(ctx, template, keys) }

	// Nothing is printed until all is read, so that a pipe never gets half a result.
	var manifests []manifest.Manifest
	for _, file := range i.files {
		read, err := i.read(file)
		if err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
		for n := range read {
			if err := read[n].Patch(plan); err != nil {
				return fmt.Errorf("%s: document %d: %w", file, n+1, err)
			}
		}
		manifests = append(manifests, read...)
	}
	if i.wrapped && len(keys) == 0 {
		i.warn("no public key, so initd will refuse the controller unless the webhook adds one; use --public-key or --from-cluster")
	}
	write := manifest.WriteYAML
	if i.output.chosen == "json" {
		write = manifest.WriteJSON
	}
	if err := write(i.Out, manifests); err != nil || i.notNative == 0 {
		return err
	}
	return finding(diagnose.Count(i.notNative, "template") + " could not be made native, and came out unchanged")
}

func (i *injectCommand) plan(ctx context.Context, template manifest.Template, keys []token.PublicKey) []inject.Operation {
	injector := i.injector
	injector.ReadJob = func() *policy.Job { return &template.Job }
	if i.cluster != nil {
		defaults, err := i.cluster.DefaultsIn(ctx, cmp.Or(template.Namespace, i.cluster.Namespace))
		if err != nil {
			i.warn(template.Object + ": the webhook may decide otherwise: " + err.Error())
		}
		injector = injector.With(defaults)
	}
	if i.cluster == nil && injector.NativeSidecars {
		if result, asked := injector.Leave(template.Pod); asked {
			return i.leave(template, result)
		}
	}
	result := injector.Plan(template.Pod, keys)
	warnings := result.Warnings()
	if result.Decision != reason.LongRunning {
		warnings = append(warnings, policy.Misplaced(template.Kind, &template.Enclosing, &template.Pod.ObjectMeta)...)
	}
	for _, warning := range warnings {
		i.warn(template.Object + ": " + warning)
	}

	say := func(outcome string) { fmt.Fprintln(i.ErrOut, printable(template.Object+": "+outcome)) }
	switch {
	case result.Decision == reason.Injected:
		i.wrapped = i.wrapped || result.Choice.Method == policy.MethodInitd
		say(fmt.Sprintf("%s, by %s", result.Decision, result.Choice))
	case len(result.Patch) > 0:
		say(fmt.Sprintf("%s, so an earlier injection is undone", result.Decision))
	case result.Decision != reason.LongRunning:
		say(string(result.Decision))
	}
	return result.Patch
}

func (i *injectCommand) leave(template manifest.Template, result inject.Result) []inject.Operation {
	for _, warning := range result.Warnings() {
		i.warn(template.Object + ": " + warning)
	}
	if len(result.Patch) == 0 {
		i.notNative++
		return nil
	}
	if len(template.Enclosing.Annotations) > 0 {
		i.warn(template.Object + ": Lastcall's labels and annotations outside the pod template have no effect; delete them")
	}
	fmt.Fprintln(i.ErrOut, printable(template.Object+": its sidecars are native, and nothing of Lastcall is left in its pods"))
	return result.Patch
}

func (i *injectCommand) configure(ctx context.Context) (keys []token.PublicKey, err error) {
	if i.fromCluster {
		c, err := i.connect(ctx)
		if err != nil {
			return nil, err
		}
		if err := cmp.Or(c.DeploymentErr, c.ProfilesErr); err != nil {
			return nil, err
		}
		i.injector, err = c.Injector()
		if err != nil {
			i.warn("no sidecar is made native: " + explain(err))
		}
		// A manifest does not show the Secrets that its pods get from their ServiceAccount.
		i.cluster, i.injector.PullSecrets, i.injector.OwnPullSecrets = c, nil, nil
		return c.PublicKeys(ctx)
	}
	keys, err = token.ParseKeys(i.publicKeys)
	if err != nil {
		return nil, usageError("--public-key: " + err.Error())
	}
	i.injector.Profiles, err = profile.LoadFile(i.profilesFile)
	return keys, err
}

func (i *injectCommand) read(path string) ([]manifest.Manifest, error) {
	source := i.In
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, errors.Unwrap(err)
		}
		defer file.Close()
		source = file
	}
	return manifest.Read(source)
}
