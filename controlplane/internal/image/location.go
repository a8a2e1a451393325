package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// Store reads and writes images in registries and archives. Registries get Docker's credentials.
type Store struct {
	// Insecure allows registries that speak plain HTTP.
	Insecure bool
	// Scratch is a directory for unpacked archives. It must last as long as what Read returns.
	Scratch  string
	Progress io.Writer
}

// IsPath tells a file from a registry reference, by its spelling alone.
func IsPath(location string) bool {
	for _, suffix := range []string{".tar", ".tar.gz", ".tgz"} {
		if strings.HasSuffix(location, suffix) {
			return true
		}
	}
	return strings.HasPrefix(location, ".") || filepath.IsAbs(location)
}

// Read opens a registry reference, a Docker or OCI archive, or an OCI layout directory.
func (s Store) Read(ctx context.Context, location string) (artifact Artifact, err error) {
	if IsPath(location) {
		artifact, err = s.readPath(location)
	} else {
		artifact, err = s.pull(ctx, location)
	}
	if err != nil {
		return Artifact{}, fmt.Errorf("reading %s: %w", location, err)
	}
	return artifact, nil
}

// Write pushes to a registry, or writes an archive that ctr, Docker and Podman can load.
func (s Store) Write(ctx context.Context, location string, artifact Artifact) (digest v1.Hash, err error) {
	if IsPath(location) {
		err = s.WriteArchive(location, artifact)
	} else {
		err = s.push(ctx, location, artifact)
	}
	if err != nil {
		return v1.Hash{}, fmt.Errorf("writing %s: %w", location, err)
	}
	return artifact.Digest()
}

// Digest is the one that a registry knows the artifact by.
func (a Artifact) Digest() (v1.Hash, error) { return a.root().Digest() }

type manifest interface {
	partial.Describable
	remote.Taggable
}

func (a Artifact) root() manifest {
	if a.Image != nil {
		return a.Image
	}
	return a.Index
}

func (s Store) reference(ctx context.Context, location string) (name.Reference, []remote.Option, error) {
	var options []name.Option
	if s.Insecure {
		options = append(options, name.Insecure)
	}
	reference, err := name.ParseReference(location, options...)
	if err != nil {
		return nil, nil, errors.New("it is neither an image reference nor a path that ends in .tar or starts with ./")
	}
	return reference, []remote.Option{remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)}, nil
}

func (s Store) pull(ctx context.Context, location string) (artifact Artifact, err error) {
	reference, options, err := s.reference(ctx, location)
	if err != nil {
		return artifact, err
	}
	descriptor, err := remote.Get(reference, options...)
	if err != nil {
		return artifact, err
	}
	artifact.Name = location
	if descriptor.MediaType.IsIndex() {
		artifact.Index, err = descriptor.ImageIndex()
	} else {
		artifact.Image, err = descriptor.Image()
	}
	return artifact, err
}

func (s Store) push(ctx context.Context, location string, artifact Artifact) error {
	reference, options, err := s.reference(ctx, location)
	if err != nil {
		return err
	}
	updates, pushed := make(chan v1.Update), make(chan error, 1)
	options = append(options, remote.WithProgress(updates))
	go func() {
		if artifact.Image != nil {
			pushed <- remote.Write(reference, artifact.Image, options...)
		} else {
			pushed <- remote.WriteIndex(reference, artifact.Index, options...)
		}
	}()
	const step = 8 << 20
	shown := int64(-step)
	for update := range updates { // closed by the push, however it ends
		if update.Error == nil && update.Complete >= shown+step {
			shown = update.Complete
			fmt.Fprintf(s.Progress, "pushed %d of %d MiB\n", update.Complete>>20, update.Total>>20)
		}
	}
	return <-pushed
}
