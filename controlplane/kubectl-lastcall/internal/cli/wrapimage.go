package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/lastcall/lastcall/controlplane/internal/image"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/internal/token"
)

type wrapImageCommand struct {
	*app
	publicKeys, profile, profilesFile, tag string
	initdFiles                             []string
	insecure                               bool
}

func (a *app) wrapImageCommand() *cobra.Command {
	w := &wrapImageCommand{app: a}
	command := &cobra.Command{
		Use:   "wrap-image SRC DST",
		Short: "Copy a sidecar's image, with initd before its entrypoint",
		Long: `Copy a sidecar's image, with initd before its entrypoint.

SRC and DST are registry references, or archives whose names end in .tar, .tar.gz
or .tgz. SRC may also be an OCI layout directory, such as ./proxy. Wrapping a
wrapped image only brings initd and its keys up to date.`,
		Example: `  # Use the cluster's public key
  kubectl lastcall wrap-image registry.example/proxy:v1 registry.example/proxy:v1-lastcall

  # With no cluster and no registry
  kubectl lastcall wrap-image proxy.tar wrapped.tar --tag proxy:wrapped --public-key "$KEY"`,
		Args: cobra.ExactArgs(2),
		RunE: func(command *cobra.Command, args []string) error { return w.run(command.Context(), args[0], args[1]) },
	}
	flags := command.Flags()
	flags.StringVar(&w.publicKeys, "public-key", "", "Comma-separated keys to trust (default the cluster's newest)")
	flags.StringVar(&w.profile, "profile", "", "Profile whose settings to add (default chosen by the image's entrypoint)")
	flags.StringVar(&w.profilesFile, "profiles", "", "YAML file of further profiles (default the cluster's)")
	flags.StringVar(&w.tag, "tag", "", "Name under which an archive loads (default SRC's)")
	flags.StringArrayVar(&w.initdFiles, "initd", nil,
		"initd for one architecture; repeatable (default the initd* files beside this program)")
	flags.BoolVar(&w.insecure, "insecure-registry", false, "Allow registries that speak plain HTTP")
	return command
}

func (w *wrapImageCommand) run(ctx context.Context, source, destination string) error {
	wrapper, err := w.wrapper(ctx)
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "lastcall")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	store := image.Store{Insecure: w.insecure, Scratch: scratch, Progress: w.ErrOut}

	artifact, err := store.Read(ctx, source)
	if err != nil {
		return err
	}
	artifact, err = wrapper.Wrap(artifact)
	if err != nil {
		return err
	}
	artifact.Name = cmp.Or(w.tag, artifact.Name)
	digest, err := store.Write(ctx, destination, artifact)
	if err == nil {
		fmt.Fprintf(w.Out, "%s@%s\n", destination, digest)
	}
	return err
}

func (w *wrapImageCommand) wrapper(ctx context.Context) (wrapper image.Wrapper, err error) {
	wrapper.Progress = w.ErrOut
	wrapper.Keys, err = token.ParseKeys(w.publicKeys)
	if err != nil {
		return wrapper, usageError("--public-key: " + err.Error())
	}
	wrapper.Profiles, err = profile.LoadFile(w.profilesFile)
	if err != nil {
		return wrapper, err
	}
	if len(wrapper.Keys) == 0 {
		c, err := w.connect(ctx)
		if err == nil {
			wrapper.Keys, err = c.PublicKeys(ctx)
		}
		if err != nil {
			return wrapper, fmt.Errorf("give --public-key, since the cluster's cannot be read: %s", explain(err))
		}
		wrapper.Keys = wrapper.Keys[:1] // an image outlives the older keys
		if w.profilesFile == "" {
			wrapper.Profiles = c.Profiles
			if c.ProfilesErr != nil {
				w.warn("only the built-in profiles are used: " + c.ProfilesErr.Error())
			}
		}
	}
	wrapper.Profile = wrapper.Profiles.Named(w.profile)
	if w.profile != "" && wrapper.Profile == nil {
		return wrapper, usageError(fmt.Sprintf("--profile: there is no profile named %q", w.profile))
	}
	wrapper.Initd, err = w.loadInitd()
	return wrapper, err
}

func (w *wrapImageCommand) loadInitd() (map[string][]byte, error) {
	files := w.initdFiles
	if len(files) == 0 {
		self, _ := os.Executable()
		self, _ = filepath.EvalSymlinks(self)
		for _, name := range []string{"initd", "initd-linux-amd64", "initd-linux-arm64"} {
			files = append(files, filepath.Join(filepath.Dir(self), name))
		}
	}
	programs := map[string][]byte{}
	for _, file := range files {
		var architecture string
		program, err := os.ReadFile(file)
		if err == nil {
			architecture, err = image.Architecture(program)
		}
		if err == nil {
			programs[architecture] = program
		} else if len(w.initdFiles) > 0 {
			return nil, fmt.Errorf("--initd %s: %w", file, err)
		}
	}
	if len(programs) == 0 {
		return nil, errors.New("found no initd-linux-amd64 or initd-linux-arm64 beside this program; copy them there, or use --initd")
	}
	return programs, nil
}
