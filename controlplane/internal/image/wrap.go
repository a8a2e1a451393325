package image

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/internal/names"
	"github.com/lastcall/lastcall/internal/token"
)

var errUnsupported = errors.New("there is no initd for this platform")

// Wrapper puts initd before an image's entrypoint.
type Wrapper struct {
	// Initd is the program for each architecture.
	Initd map[string][]byte
	Keys  []token.PublicKey
	// Profile is nil to pick one from Profiles, by the image's entrypoint or name.
	Profile  *profile.Profile
	Profiles profile.Set
	Progress io.Writer
}

// Wrap wraps an image, or each platform of an index that it can. Wrapping the result again changes
// only what is out of date.
func (w Wrapper) Wrap(source Artifact) (result Artifact, err error) {
	result.Name = source.Name
	if source.Image != nil {
		result.Image, err = w.wrapImage(source.Image, source.Name)
	} else {
		result.Index, err = w.wrapIndex(source.Index, source.Name)
	}
	return result, err
}

func (w Wrapper) wrapIndex(source v1.ImageIndex, name string) (v1.ImageIndex, error) {
	manifest, err := source.IndexManifest()
	if err != nil {
		return nil, err
	}
	mediaType, err := source.MediaType()
	if err != nil {
		return nil, err
	}
	index := mutate.IndexMediaType(mutate.Annotations(empty.Index, manifest.Annotations).(v1.ImageIndex), mediaType)
	wrappedAny := false
	for _, entry := range manifest.Manifests {
		if !entry.MediaType.IsImage() || entry.Platform != nil && entry.Platform.OS == "unknown" {
			fmt.Fprintf(w.Progress, "dropped %.19s: it is no image, or attests to one that changes\n", entry.Digest)
			continue
		}
		original, err := source.Image(entry.Digest)
		wrapped := original
		if err == nil {
			wrapped, err = w.wrapImage(original, name)
		}
		switch {
		case errors.Is(err, fs.ErrNotExist): // `docker save` lists platforms that it never pulled
			fmt.Fprintf(w.Progress, "dropped %.19s: the archive does not hold it\n", entry.Digest)
			continue
		case errors.Is(err, errUnsupported):
			fmt.Fprintf(w.Progress, "%v; left as it is\n", err)
			wrapped = original
		case err != nil:
			return nil, err
		default:
			wrappedAny = true
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add: wrapped, Descriptor: v1.Descriptor{Platform: entry.Platform, Annotations: entry.Annotations},
		})
	}
	if !wrappedAny {
		return nil, errors.New("there is no initd for any platform of this index")
	}
	return index, nil
}

func (w Wrapper) wrapImage(source v1.Image, name string) (v1.Image, error) {
	file, err := source.ConfigFile()
	if err != nil {
		return nil, err
	}
	platform := strings.Trim(fmt.Sprintf("%q", file.OS+"/"+file.Architecture), `"`)
	initd := w.Initd[file.Architecture]
	if file.OS != "linux" || initd == nil {
		return nil, fmt.Errorf("%s: %w", platform, errUnsupported)
	}

	config := *file.Config.DeepCopy()
	wrapped := launch.RunsInitd(config.Entrypoint)
	flags, entrypoint := launch.Split(config.Entrypoint)
	config.Entrypoint = slices.Concat([]string{installation.InitdInImage}, flags, []string{"--"}, entrypoint)
	if wrapped && !slices.Contains(file.Config.Entrypoint, "--") {
		config.Entrypoint = slices.Concat([]string{installation.InitdInImage}, flags) // the command is among these
	}
	chosen := cmp.Or(w.Profile, w.Profiles.ByEntrypoint(entrypoint), w.Profiles.ByImage(name), profile.Custom)
	settings := chosen.Launch(w.Keys, names.DefaultGrace)
	if config.StopSignal != "" {
		settings.StopSignal, err = launch.ParseSignal(config.StopSignal)
		if err != nil {
			return nil, fmt.Errorf("%s: the image's STOPSIGNAL: %w", platform, err)
		}
	}
	variables := settings.Variables()
	for _, key := range slices.Sorted(maps.Keys(variables)) {
		config.Env = slices.DeleteFunc(config.Env, func(e string) bool { return strings.HasPrefix(e, key+"=") })
		config.Env = append(config.Env, key+"="+variables[key])
	}

	if wrapped {
		fmt.Fprintf(w.Progress, "%s: already wrapped; bringing initd and its settings up to date\n", platform)
	} else {
		fmt.Fprintf(w.Progress, "%s: adding initd before %q, with the %s profile\n", platform, entrypoint, chosen.Name)
	}
	layered, err := addLayer(source, map[string][]byte{installation.InitdInImage: initd})
	if err != nil {
		return nil, err
	}
	return mutate.Config(layered, config)
}
