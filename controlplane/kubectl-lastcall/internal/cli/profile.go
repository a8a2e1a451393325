package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lastcall/lastcall/controlplane/internal/image"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/internal/names"
)

type profileCommand struct {
	*app
	output              format
	repository          string
	whenNamed, insecure bool
}

// printedProfile is the fields of a profile that an image can tell.
type printedProfile struct {
	Name          string   `json:"name"`
	Images        []string `json:"images,omitempty"`
	KnownImages   []string `json:"knownImages,omitempty"`
	Entrypoint    []string `json:"entrypoint,omitempty"`
	CommandInArgs bool     `json:"commandInArgs,omitempty"`
	Args          []string `json:"args,omitempty"`
	StopSignal    string   `json:"stopSignal,omitempty"`
}

func (a *app) profileCommand() *cobra.Command {
	p := &profileCommand{app: a}
	command := &cobra.Command{
		Use:   "profile IMAGE...",
		Short: "Print a profile for a sidecar's image",
		Long: `Print a profile that tells Lastcall how a sidecar's image starts and stops.

IMAGE is a registry reference, an archive whose name ends in .tar, .tar.gz or
.tgz, or an OCI layout directory. No cluster is needed, and no layer is pulled.`,
		Example: `  # For the chart value "profiles", or the ConfigMap lastcall-profiles
  kubectl lastcall profile registry.example/shipper:v2

  # Jobs also run psql from this image, so let an annotation say where it is a sidecar
  kubectl lastcall profile postgres:17 --only-when-named`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error { return p.run(command.Context(), args) },
	}
	p.output.addFlag(command, "yaml", "json")
	flags := command.Flags()
	flags.BoolVar(&p.whenNamed, "only-when-named", false, "Make no container a sidecar just because it runs this image")
	flags.StringVar(&p.repository, "repository", "", "What pods call the image (default IMAGE, or the name in its archive)")
	flags.BoolVar(&p.insecure, "insecure-registry", false, "Allow registries that speak plain HTTP")
	return command
}

func (p *profileCommand) run(ctx context.Context, locations []string) error {
	if p.repository != "" && len(locations) > 1 {
		return usageError("--repository names one image, so give only one")
	}
	scratch, err := os.MkdirTemp("", "lastcall")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	store := image.Store{Insecure: p.insecure, Scratch: scratch, Progress: io.Discard}

	var profiles []printedProfile
	for _, location := range locations {
		artifact, err := store.Read(ctx, location)
		if err != nil {
			return err
		}
		next, err := p.describe(artifact, profiles)
		if err != nil {
			return fmt.Errorf("%s: %w", location, err)
		}
		profiles = append(profiles, next)
	}
	return p.print(profiles)
}

func (p *profileCommand) describe(artifact image.Artifact, earlier []printedProfile) (printedProfile, error) {
	named := cmp.Or(p.repository, artifact.Name)
	if named == "" {
		return printedProfile{}, errors.New("the archive does not name its image; give the name with --repository")
	}
	repository, err := image.Repository(named)
	if err != nil {
		return printedProfile{}, err
	}
	start, err := image.StartOf(artifact)
	if err != nil {
		return printedProfile{}, err
	}
	if len(start.Entrypoint) > 0 && start.Entrypoint[0] == "/init" {
		p.warn(repository + " may use s6-overlay, which refuses to run under initd; if so, leave this profile out and use " +
			names.Method + "=native")
	}

	d := printedProfile{
		Name: freeName(path.Base(repository), earlier), Images: []string{repository},
		Entrypoint: start.Entrypoint, CommandInArgs: len(start.Entrypoint) == 0, Args: start.Cmd, StopSignal: string(start.StopSignal),
	}
	// A profile that selected a copy of a mesh's proxy would take the place of the mesh's, which knows far more.
	if p.whenNamed || profile.Builtin().ByEntrypoint(start.Entrypoint) != nil {
		d.Images, d.KnownImages = nil, d.Images
	}
	return d, nil
}

// freeName keeps clear of the built-in names, which would make the profile an override.
func freeName(base string, earlier []printedProfile) string {
	builtin := profile.Builtin()
	name := base
	for n := 2; builtin.Named(name) != nil || slices.ContainsFunc(earlier, func(d printedProfile) bool { return d.Name == name }); n++ {
		name = fmt.Sprintf("%s-%d", base, n)
	}
	return name
}

func (p *profileCommand) print(profiles []printedProfile) error {
	if p.output.chosen == "json" {
		return json.NewEncoder(p.Out).Encode(profiles)
	}
	var text strings.Builder
	for _, d := range profiles {
		if len(d.Images) > 0 {
			fmt.Fprintf(&text, "# A container that runs this image's own program is a sidecar, unless %s names it.\n", names.Workload)
		}
		fmt.Fprintf(&text, "- name: %+q\n", d.Name)
		writeWords(&text, "images", d.Images)
		writeWords(&text, "knownImages", d.KnownImages)
		writeWords(&text, "entrypoint", d.Entrypoint)
		if d.CommandInArgs {
			text.WriteString("  commandInArgs: true\n")
		}
		writeWords(&text, "args", d.Args)
		if d.StopSignal != "" {
			fmt.Fprintf(&text, "  stopSignal: %+q\n", d.StopSignal)
		}
	}
	_, err := io.WriteString(p.Out, text.String())
	return err
}

// writeWords uses Go's escapes, which YAML shares, so that an image's text can harm neither the file nor the terminal.
func writeWords(text *strings.Builder, field string, words []string) {
	if len(words) == 0 {
		return
	}
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = strconv.QuoteToASCII(word)
	}
	fmt.Fprintf(text, "  %s: [%s]\n", field, strings.Join(quoted, ", "))
}
