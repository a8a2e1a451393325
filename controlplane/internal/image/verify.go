package image

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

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
