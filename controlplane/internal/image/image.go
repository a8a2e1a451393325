// Package image builds the Lastcall image and adds initd to others, with no container daemon.
package image

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/lastcall/lastcall/controlplane/internal/exitimage"
	"github.com/lastcall/lastcall/controlplane/internal/installation"
)

// Artifact is one image or an index of them: exactly one of the two is set.
type Artifact struct {
	Image v1.Image
	Index v1.ImageIndex
	// Name is the reference that it had at its source, if it had one.
	Name string
}

// Architecture returns the GOARCH of a Linux program that we build for.
func Architecture(program []byte) (string, error) {
	file, err := elf.NewFile(bytes.NewReader(program))
	if err != nil {
		return "", errors.New("it is not a Linux program")
	}
	if file.Section(".interp") != nil {
		return "", errors.New("it is dynamically linked; build it with CGO_ENABLED=0")
	}
	architecture, known := map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64"}[file.Machine]
	if !known {
		return "", fmt.Errorf("it is for %s, not amd64 or arm64", file.Machine)
	}
	return architecture, nil
}

// Build makes the Lastcall image from nothing but programs, which are keyed by architecture and
// then by path. The same programs give the same digest.
func Build(programs map[string]map[string][]byte, exit v1.Hash) (Artifact, error) {
	config := v1.Config{
		Entrypoint: []string{"/" + installation.Controlplane},
		Env:        []string{exitimage.DigestVariable + "=" + exit.String()},
	}
	return build(programs, config, nil)
}

// BuildExit does the same for the exit image.
func BuildExit(programs map[string]map[string][]byte) (Artifact, error) {
	return build(programs, v1.Config{Entrypoint: []string{exitimage.Program}, Env: []string{"PATH=" + exitimage.Path}}, exitimage.Links())
}

func build(programs map[string]map[string][]byte, config v1.Config, linksToEntrypoint []string) (Artifact, error) {
	config.User = strconv.Itoa(installation.ImageUser)
	var links []*tar.Header
	for _, link := range linksToEntrypoint {
		links = append(links, &tar.Header{Name: link[1:], Typeflag: tar.TypeSymlink, Linkname: config.Entrypoint[0], Mode: 0o777})
	}
	var index v1.ImageIndex = empty.Index
	for _, architecture := range slices.Sorted(maps.Keys(programs)) {
		base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
			OS: "linux", Architecture: architecture, RootFS: v1.RootFS{Type: "layers"},
			Config: config,
		})
		if err != nil {
			return Artifact{}, err
		}
		base = mutate.ConfigMediaType(mutate.MediaType(base, types.OCIManifestSchema1), types.OCIConfigJSON)
		built, err := addLayer(base, programs[architecture], links...)
		if err != nil || len(programs) == 1 {
			return Artifact{Image: built}, err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add: built, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: architecture}},
		})
	}
	return Artifact{Index: index}, nil
}

// addLayer puts programs on top of base, unless they are its top layer already.
func addLayer(base v1.Image, programs map[string][]byte, links ...*tar.Header) (v1.Image, error) {
	var content bytes.Buffer
	archive := tar.NewWriter(&content)
	for _, path := range slices.Sorted(maps.Keys(programs)) {
		if err := writeFile(archive, strings.TrimPrefix(path, "/"), 0o555, programs[path]); err != nil {
			return nil, err
		}
	}
	for _, link := range links {
		if err := archive.WriteHeader(link); err != nil {
			return nil, err
		}
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}

	// Registries refuse a manifest that mixes Docker's media types with OCI's.
	mediaType := types.DockerLayer
	if manifestType, _ := base.MediaType(); manifestType == types.OCIManifestSchema1 {
		mediaType = types.OCILayer
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content.Bytes())), nil },
		tarball.WithMediaType(mediaType), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	config, err := base.ConfigFile()
	if err != nil {
		return nil, err
	}
	if id, _ := layer.DiffID(); len(config.RootFS.DiffIDs) > 0 && config.RootFS.DiffIDs[len(config.RootFS.DiffIDs)-1] == id {
		return base, nil
	}
	return mutate.Append(base, mutate.Addendum{Layer: layer, History: v1.History{CreatedBy: installation.Component}})
}

func writeFile(archive *tar.Writer, name string, mode int64, content []byte) error {
	if err := archive.WriteHeader(&tar.Header{Name: name, Mode: mode, Size: int64(len(content))}); err != nil {
		return err
	}
	_, err := archive.Write(content)
	return err
}
