package image

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

const (
	maxArchiveBytes = 16 << 30

	containerdName = "io.containerd.image.name"
	ociName        = "org.opencontainers.image.ref.name"
)

func (s Store) readPath(location string) (Artifact, error) {
	info, err := os.Stat(location)
	if err != nil {
		return Artifact{}, errors.Unwrap(err)
	}
	if info.IsDir() {
		return readLayout(location)
	}
	open := func() (io.ReadCloser, error) { return openArchive(location) }
	dir, err := os.MkdirTemp(s.Scratch, "layout")
	if err != nil {
		return Artifact{}, err
	}
	isLayout, err := unpackLayout(open, dir)
	if err != nil {
		return Artifact{}, fmt.Errorf("it is not a sound image archive: %w", err)
	}
	if isLayout {
		return readLayout(dir)
	}

	listed, err := tarball.LoadManifest(open)
	if err != nil {
		return Artifact{}, fmt.Errorf("it is neither a Docker nor an OCI archive: %w", err)
	}
	if len(listed) != 1 {
		return Artifact{}, fmt.Errorf("it holds %d images; save one", len(listed))
	}
	artifact := Artifact{Name: cmp.Or(listed[0].RepoTags...)}
	artifact.Image, err = tarball.Image(open, nil)
	if err != nil {
		return Artifact{}, err
	}
	return artifact, verifyDiffIDs(artifact.Image)
}

func openArchive(location string) (io.ReadCloser, error) {
	file, err := os.Open(location)
	if err != nil {
		return nil, err
	}
	if unzipped, err := gzip.NewReader(file); err == nil {
		return struct {
			io.Reader
			io.Closer
		}{unzipped, file}, nil
	}
	_, err = file.Seek(0, io.SeekStart)
	return file, err
}

// unpackLayout copies the files of an OCI layout into dir, and nothing else.
func unpackLayout(open tarball.Opener, dir string) (isLayout bool, err error) {
	source, err := open()
	if err != nil {
		return false, err
	}
	defer source.Close()
	root, err := os.OpenRoot(dir)
	if err != nil {
		return false, err
	}
	defer root.Close()

	var total int64
	archive := tar.NewReader(source)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return isLayout, nil
		} else if err != nil {
			return false, err
		}
		name := path.Clean(header.Name)
		isBlob, _ := path.Match("blobs/*/*", name)
		if header.Typeflag != tar.TypeReg || !isBlob && name != "index.json" {
			continue
		}
		total += header.Size
		if total > maxArchiveBytes {
			return false, fmt.Errorf("it unpacks to more than %d GiB", maxArchiveBytes>>30)
		}
		isLayout = isLayout || name == "index.json"
		if err := unpackFile(root, name, archive); err != nil {
			return false, err
		}
	}
}

func unpackFile(root *os.Root, name string, content io.Reader) error {
	if err := root.MkdirAll(path.Dir(name), 0o700); err != nil {
		return err
	}
	file, err := root.Create(name)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.Copy(file, content); err != nil {
		return err
	}
	return file.Close()
}

func readLayout(dir string) (Artifact, error) {
	index, err := layout.ImageIndexFromPath(dir)
	if err != nil {
		return Artifact{}, fmt.Errorf("it is not an OCI layout: %w", err)
	}
	if err := verifyBlobs(dir); err != nil {
		return Artifact{}, err
	}
	listed, err := index.IndexManifest()
	if err != nil {
		return Artifact{}, err
	}
	if len(listed.Manifests) == 0 {
		return Artifact{}, errors.New("it holds no image")
	}
	first := listed.Manifests[0]
	for _, other := range listed.Manifests[1:] {
		if other.Platform != nil && first.Platform != nil && !other.Platform.Equals(*first.Platform) {
			return Artifact{Index: index}, nil // the layout itself is the index of platforms
		}
		if other.Digest != first.Digest {
			return Artifact{}, errors.New("it holds several images; save one")
		}
	}
	artifact := Artifact{Name: first.Annotations[containerdName]}
	if first.MediaType.IsIndex() {
		artifact.Index, err = index.ImageIndex(first.Digest)
	} else {
		artifact.Image, err = index.Image(first.Digest)
	}
	return artifact, err
}

// The library checks the digests of what it gets from a registry, but not of what it reads from a file.

// verifyBlobs holds each layer, config and manifest of an OCI layout to the digest that it is named by.
func verifyBlobs(dir string) error {
	layout := os.DirFS(dir)
	blobs, err := fs.Glob(layout, "blobs/sha256/*")
	if err != nil {
		return err
	}
	for _, blob := range blobs {
		digest, err := v1.NewHash("sha256:" + path.Base(blob))
		if err != nil {
			continue // nothing can refer to it
		}
		if err := verify("blob", digest, func() (io.ReadCloser, error) { return layout.Open(blob) }); err != nil {
			return err
		}
	}
	return nil
}

// verifyDiffIDs is for Docker's older archives, where only the config says what each layer should hold.
func verifyDiffIDs(image v1.Image) error {
	config, err := image.ConfigFile()
	if err != nil {
		return err
	}
	layers, err := image.Layers()
	if err != nil {
		return err
	}
	if len(layers) != len(config.RootFS.DiffIDs) {
		return fmt.Errorf("it is damaged: it has %d layers, and its config lists %d", len(layers), len(config.RootFS.DiffIDs))
	}
	for i, layer := range layers {
		if err := verify("layer", config.RootFS.DiffIDs[i], layer.Uncompressed); err != nil {
			return err
		}
	}
	return nil
}

func verify(what string, want v1.Hash, open func() (io.ReadCloser, error)) error {
	content, err := open()
	if err != nil {
		return err
	}
	defer content.Close()
	hash := sha256.New()
	size, err := io.Copy(hash, io.LimitReader(content, maxArchiveBytes+1))
	switch {
	case err != nil:
		return fmt.Errorf("it is damaged: %s %s: %w", what, want, err)
	case size > maxArchiveBytes:
		return fmt.Errorf("%s %s unpacks to more than %d GiB", what, want, maxArchiveBytes>>30)
	case fmt.Sprintf("%x", hash.Sum(nil)) != want.Hex:
		return fmt.Errorf("it is damaged: %s %s does not match its digest; save the image again", what, want)
	}
	return nil
}
