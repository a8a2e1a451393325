package image

import (
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/lastcall/lastcall/internal/human"
	"github.com/lastcall/lastcall/internal/launch"
)

// Start is how the runtime starts and stops an image.
type Start struct {
	Entrypoint, Cmd []string
	StopSignal      launch.Signal
}

// StartOf reads no layer. One profile serves every node, so the platforms that initd runs on must agree.
func StartOf(artifact Artifact) (Start, error) {
	files, err := configFiles(artifact)
	if err != nil {
		return Start{}, err
	}
	var first *v1.ConfigFile
	var start Start
	for _, file := range files {
		if file.OS != "linux" || file.Architecture != "amd64" && file.Architecture != "arm64" {
			continue
		}
		this, err := startIn(file.Config)
		if err != nil {
			return Start{}, err
		}
		if first == nil {
			first, start = file, this
		} else if !reflect.DeepEqual(this, start) {
			return Start{}, fmt.Errorf("it starts differently on %s and %s; name one of them by its digest",
				first.Architecture, file.Architecture)
		}
	}
	if first == nil {
		return Start{}, errors.New("it has no image for linux/amd64 or linux/arm64, where initd runs")
	}
	return start, nil
}

func startIn(config v1.Config) (start Start, err error) {
	// A wrapped image's own initd gives way to the one that the webhook brings.
	_, entrypoint := launch.Split(config.Entrypoint)
	start.Entrypoint, start.Cmd = append(start.Entrypoint, entrypoint...), append(start.Cmd, config.Cmd...)
	if config.StopSignal == "" {
		return start, nil
	}
	start.StopSignal, err = launch.ParseSignal(config.StopSignal)
	if err != nil {
		return start, fmt.Errorf("its STOPSIGNAL: %w", err)
	}
	return start, nil
}

func configFiles(artifact Artifact) (files []*v1.ConfigFile, err error) {
	if artifact.Image != nil {
		file, err := artifact.Image.ConfigFile()
		return []*v1.ConfigFile{file}, err
	}
	manifest, err := artifact.Index.IndexManifest()
	if err != nil {
		return nil, err
	}
	for _, entry := range manifest.Manifests {
		if !entry.MediaType.IsImage() || entry.Platform != nil && entry.Platform.OS != "linux" {
			continue
		}
		var file *v1.ConfigFile
		image, err := artifact.Index.Image(entry.Digest)
		if err == nil {
			file, err = image.ConfigFile()
		}
		if errors.Is(err, fs.ErrNotExist) { // `docker save` lists platforms that it never pulled
			continue
		} else if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	return files, nil
}

// Repository returns what a profile needs in order to match an image, however a pod spells its name.
func Repository(image string) (string, error) {
	reference, err := name.ParseReference(image, name.WithDefaultRegistry(""))
	if err != nil {
		return "", fmt.Errorf("%s is not the name of an image", human.Quote(image))
	}
	repository := reference.Context()
	if registry := repository.RegistryStr(); registry != "" && registry != name.DefaultRegistry {
		return registry + "/" + repository.RepositoryStr(), nil
	}
	if !strings.Contains(repository.RepositoryStr(), "/") {
		return "library/" + repository.RepositoryStr(), nil
	}
	return repository.RepositoryStr(), nil
}
