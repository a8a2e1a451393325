package image

import (
	"archive/tar"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// WriteArchive replaces location only once the archive is whole, so it may also be the source.
func (s Store) WriteArchive(location string, artifacts ...Artifact) error {
	dir, err := os.MkdirTemp(s.Scratch, "layout")
	if err != nil {
		return err
	}
	fmt.Fprintln(s.Progress, "collecting the layers")
	if err := writeLayout(dir, artifacts); err != nil {
		return err
	}

	temporary, err := os.CreateTemp(filepath.Dir(location), ".lastcall")
	if err != nil {
		return err
	}
	defer os.Remove(temporary.Name())
	defer temporary.Close()
	fmt.Fprintln(s.Progress, "writing the archive")
	write := pack
	if strings.HasSuffix(location, "gz") {
		write = packZipped
	}
	if err := write(temporary, dir); err != nil {
		return err
	}
	if err := temporary.Chmod(0o644); err != nil {
		return err
	}
	if err := temporary.Close(); err != nil {
		return err
	}
	return os.Rename(temporary.Name(), location)
}

func writeLayout(dir string, artifacts []Artifact) error {
	path, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	var forDocker tarball.Manifest
	for _, artifact := range artifacts {
		entries, err := appendArtifact(path, artifact)
		if err != nil {
			return err
		}
		forDocker = append(forDocker, entries...)
	}
	if len(forDocker) == 0 {
		return nil
	}
	// Docker without containerd's image store reads only this file.
	encoded, _ := json.Marshal(forDocker) // cannot fail for this type
	return path.WriteFile("manifest.json", encoded, 0o644)
}

// appendArtifact returns what Docker needs to be told of it, which is nothing for an index.
func appendArtifact(path layout.Path, artifact Artifact) (tarball.Manifest, error) {
	tag, err := name.NewTag(artifact.Name)
	if err != nil || strings.Contains(artifact.Name, "@") {
		return nil, fmt.Errorf("an archive needs a name such as proxy:v1 to load under, not %q; give one with --tag", artifact.Name)
	}
	// The kubelet looks images up under Docker Hub's short host name.
	fullName := strings.Replace(tag.Name(), name.DefaultRegistry+"/", "docker.io/", 1)
	if strings.HasPrefix(artifact.Name, "localhost/") {
		fullName = strings.TrimSuffix(artifact.Name, ":"+tag.TagStr()) + ":" + tag.TagStr()
	}
	named := layout.WithAnnotations(map[string]string{containerdName: fullName, ociName: tag.TagStr()})
	if artifact.Index != nil {
		return nil, path.AppendIndex(artifact.Index, named)
	}
	if err := path.AppendImage(artifact.Image, named); err != nil {
		return nil, err
	}

	manifest, err := artifact.Image.Manifest()
	if err != nil {
		return nil, err
	}
	blob := func(d v1.Descriptor) string { return "blobs/" + d.Digest.Algorithm + "/" + d.Digest.Hex }
	entry := tarball.Descriptor{Config: blob(manifest.Config), RepoTags: []string{fullName}}
	for _, layer := range manifest.Layers {
		entry.Layers = append(entry.Layers, blob(layer))
	}
	return tarball.Manifest{entry}, nil
}

// pack leaves out times and owners, so that the same image gives the same bytes.
func pack(out io.Writer, dir string) error {
	archive := tar.NewWriter(out)
	files := os.DirFS(dir)
	err := fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		file, err := files.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		info, err := file.Stat()
		if err != nil {
			return err
		}
		if err := archive.WriteHeader(&tar.Header{Name: path, Mode: 0o644, Size: info.Size()}); err != nil {
			return err
		}
		_, err = io.Copy(archive, file)
		return err
	})
	if err != nil {
		return err
	}
	return archive.Close()
}

func packZipped(out io.Writer, dir string) error {
	zipped := gzip.NewWriter(out)
	if err := pack(zipped, dir); err != nil {
		return err
	}
	return zipped.Close()
}
