package image

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// archiveOf fills in the digests that each file names, which a fuzzer could never guess.
func archiveOf(indexName, index, manifest, config string) []byte {
	var content bytes.Buffer
	archive := tar.NewWriter(&content)
	var placeholders []string
	add := func(placeholder, text string) {
		text = strings.NewReplacer(placeholders...).Replace(text)
		digest := fmt.Sprintf("%x", sha256.Sum256([]byte(text)))
		must(0, writeFile(archive, "blobs/sha256/"+digest, 0o600, []byte(text)))
		placeholders = append(placeholders, placeholder, digest)
	}
	add("LAYER", string(make([]byte, 1024)))
	add("CONFIG", config)
	add("MANIFEST", manifest)
	must(0, writeFile(archive, indexName, 0o600, []byte(strings.NewReplacer(placeholders...).Replace(index))))
	must(0, archive.Close())
	return content.Bytes()
}

func FuzzArchive(f *testing.F) {
	const (
		config = `{"os": "linux", "architecture": "amd64", "config": {"Entrypoint": ["a"], "Env": ["A=b"], "StopSignal": "3"},
			"rootfs": {"type": "layers", "diff_ids": ["sha256:LAYER"]}}`
		manifest = `{"schemaVersion": 2, "config": {"mediaType": "application/vnd.oci.image.config.v1+json", "digest": "sha256:CONFIG"},
			"layers": [{"mediaType": "application/vnd.oci.image.layer.v1.tar", "digest": "sha256:LAYER", "size": 1024}]}`
		entry = `{"mediaType": "application/vnd.oci.image.manifest.v1+json", "digest": "sha256:MANIFEST",
			"platform": {"os": "linux", "architecture": "amd64"}}`
	)
	type archive struct {
		docker                  bool
		index, manifest, config string
	}
	seeds := []archive{
		{false, `{"manifests": [` + entry + `]}`, manifest, config},
		{false, `{"manifests": [` + entry + `, ` + strings.Replace(entry, "amd64", "arm64", 1) + `]}`, manifest, config},
		{true, `[{"Config": "blobs/sha256/CONFIG", "RepoTags": ["a:b"], "Layers": ["blobs/sha256/LAYER"]}]`, "", config},
	}
	for _, seed := range seeds {
		f.Add(seed.docker, seed.index, seed.manifest, seed.config)
	}
	f.Fuzz(func(t *testing.T, docker bool, index, manifest, config string) {
		dir := t.TempDir()
		store, in, out := Store{Scratch: dir, Progress: io.Discard}, filepath.Join(dir, "in.tar"), filepath.Join(dir, "out.tar")
		indexName := "index.json"
		if docker {
			indexName = "manifest.json"
		}
		must(0, os.WriteFile(in, archiveOf(indexName, index, manifest, config), 0o600))

		artifact, err := store.Read(t.Context(), in)
		if err == nil {
			artifact, err = wrapper.Wrap(artifact)
		}
		if err == nil {
			artifact.Name = "proxy:wrapped"
			_, err = store.Write(t.Context(), out, artifact)
		}
		if err != nil {
			if slices.Contains(seeds, archive{docker, index, manifest, config}) {
				t.Fatalf("a sound archive was refused: %v", err)
			}
			return
		}
		if _, err := store.Read(t.Context(), out); err != nil {
			t.Fatalf("it wrote an archive that it cannot read: %v", err)
		}
	})
}
