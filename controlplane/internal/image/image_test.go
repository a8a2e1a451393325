package image

import (
	"archive/tar"
	"bytes"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/internal/token"
)

var wrapper = Wrapper{
	Initd: map[string][]byte{"amd64": []byte("initd for amd64"), "arm64": []byte("initd for arm64")},
	Keys:  []token.PublicKey{{1}}, Profiles: profile.Builtin(), Progress: io.Discard,
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func proxyImage(os, architecture string) v1.Image {
	base := must(random.Image(64, 2))
	file := must(base.ConfigFile()).DeepCopy()
	file.OS, file.Architecture = os, architecture
	file.Config = v1.Config{Entrypoint: []string{"/usr/local/bin/pilot-agent"}, Cmd: []string{"proxy"}, User: "1337", Env: []string{"A=b"}}
	return must(mutate.ConfigFile(base, file))
}

func checkWrapped(t *testing.T, wrapped v1.Image) {
	t.Helper()
	file, layers := must(wrapped.ConfigFile()), must(wrapped.Layers())
	wantEnv := []string{
		"A=b", "INITD_ALWAYS_SIGNAL=true", "INITD_CARRIES_TRAFFIC=true", "INITD_PUBLIC_KEYS=" + wrapper.Keys[0].String(),
		"INITD_QUIT_URL=http://localhost:15020/quitquitquit",
	}
	if c := file.Config; !slices.Equal(c.Entrypoint, []string{"/initd", "--", "/usr/local/bin/pilot-agent"}) ||
		!slices.Equal(c.Cmd, []string{"proxy"}) || c.User != "1337" || !slices.Equal(c.Env, wantEnv) || len(layers) != 3 {
		t.Fatalf("%d layers and %+v", len(layers), c)
	}
	top := tar.NewReader(must(layers[2].Uncompressed()))
	header := must(top.Next())
	if header.Name != "initd" || header.Mode != 0o555 || string(must(io.ReadAll(top))) != "initd for "+file.Architecture {
		t.Errorf("the wrong initd for %s: %+v", file.Architecture, header)
	}
	if err := validate.Image(wrapped); err != nil {
		t.Error(err)
	}
}

func TestWrapAnIndexFromRegistryToArchiveToRegistry(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	host, archive := strings.TrimPrefix(server.URL, "http://"), filepath.Join(t.TempDir(), "proxy.tar.gz")
	var progress strings.Builder
	store := Store{Scratch: t.TempDir(), Progress: &progress}

	var source v1.ImageIndex = empty.Index
	for _, platform := range []v1.Platform{
		{OS: "linux", Architecture: "amd64"}, {OS: "linux", Architecture: "arm64", Variant: "v8"},
		{OS: "linux", Architecture: "s390x"}, {OS: "windows", Architecture: "amd64"}, {OS: "unknown", Architecture: "unknown"},
	} {
		source = mutate.AppendManifests(source,
			mutate.IndexAddendum{Add: proxyImage(platform.OS, platform.Architecture), Descriptor: v1.Descriptor{Platform: &platform}})
	}
	must(store.Write(t.Context(), host+"/proxy:v1", Artifact{Index: source}))

	once := must(store.Write(t.Context(), archive, must(wrapper.Wrap(must(store.Read(t.Context(), host+"/proxy:v1"))))))
	twice := must(store.Write(t.Context(), host+"/proxy:wrapped", must(wrapper.Wrap(must(store.Read(t.Context(), archive))))))
	if once != twice || !strings.Contains(progress.String(), "pushed") {
		t.Errorf("wrapping again gave %s, not %s; progress: %s", twice, once, &progress)
	}

	index := must(store.Read(t.Context(), host+"/proxy:wrapped")).Index
	before, after := must(source.IndexManifest()).Manifests, must(index.IndexManifest()).Manifests
	if len(after) != 4 || after[1].Platform.Variant != "v8" || after[2].Digest != before[2].Digest || after[3].Digest != before[3].Digest {
		t.Fatalf("platforms: %+v", after)
	}
	checkWrapped(t, must(index.Image(after[0].Digest)))
	checkWrapped(t, must(index.Image(after[1].Digest)))
}

func TestWrapADockerArchiveInPlace(t *testing.T) {
	archive, store := filepath.Join(t.TempDir(), "proxy.tar"), Store{Scratch: t.TempDir(), Progress: io.Discard}
	must(0, tarball.WriteToFile(archive, must(name.NewTag("registry.example/proxy:v1")), proxyImage("linux", "arm64")))
	oldKey := wrapper
	oldKey.Keys = []token.PublicKey{{2}}
	for _, w := range []Wrapper{oldKey, wrapper} {
		must(store.Write(t.Context(), archive, must(w.Wrap(must(store.Read(t.Context(), archive))))))
	}
	checkWrapped(t, must(tarball.ImageFromPath(archive, new(must(name.NewTag("registry.example/proxy:v1")))))) // as Docker reads it
}

func TestWrapTakesTheStopSignalFromTheImage(t *testing.T) {
	wrap := func(signal string) (Artifact, error) {
		return wrapper.Wrap(Artifact{Image: must(mutate.Config(proxyImage("linux", "amd64"), v1.Config{StopSignal: signal}))})
	}
	for signal, want := range map[string]string{"SIGQUIT": "SIGQUIT", "quit": "SIGQUIT", "3": "3"} {
		config := must(must(wrap(signal)).Image.ConfigFile()).Config
		if !slices.Contains(config.Env, "INITD_STOP_SIGNAL="+want) || config.StopSignal != signal {
			t.Errorf("%s: got %+v", signal, config)
		}
	}
	if _, err := wrap("QIUT"); err == nil || !strings.Contains(err.Error(), "STOPSIGNAL") {
		t.Errorf("an unknown signal: %v", err)
	}
}

func TestBadInput(t *testing.T) {
	dir := t.TempDir()
	store := Store{Scratch: t.TempDir(), Progress: io.Discard}
	must(0, os.WriteFile(dir+"/text.tar", []byte(strings.Repeat("not an archive", 100)), 0o600))
	must(0, os.WriteFile(dir+"/empty.tar", nil, 0o600))
	for location, want := range map[string]string{
		dir + "/text.tar": "not a sound image archive", dir + "/empty.tar": "neither a Docker nor an OCI archive",
		dir + "/missing.tar": "no such file", dir: "not an OCI layout", "Not A Reference": "neither an image reference",
	} {
		if _, err := store.Read(t.Context(), location); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", location, err, want)
		}
	}
	if _, err := wrapper.Wrap(Artifact{Image: proxyImage("linux", "s390x")}); err == nil || !strings.Contains(err.Error(), "linux/s390x") {
		t.Errorf("another platform: %v", err)
	}
	_, err := store.Write(t.Context(), dir+"/out.tar", Artifact{Image: proxyImage("linux", "amd64")})
	if err == nil || !strings.Contains(err.Error(), "--tag") {
		t.Errorf("no name: %v", err)
	}
}

func TestBuildIsReproducible(t *testing.T) {
	build := func() string {
		archive := filepath.Join(t.TempDir(), "image.tar")
		artifact := must(Build(map[string]map[string][]byte{"amd64": {"/initd": {1}, "/controlplane": {2}}}, v1.Hash{}))
		artifact.Name = "localhost/lastcall:dev"
		must(Store{Scratch: t.TempDir(), Progress: io.Discard}.Write(t.Context(), archive, artifact))
		return string(must(os.ReadFile(archive)))
	}
	if first, second := build(), build(); first != second || !strings.Contains(first, `"localhost/lastcall:dev"`) {
		t.Error("two builds differ, or lack the name")
	}
}

func TestWhatDoesNotMatchItsDigestIsRefused(t *testing.T) {
	dir, store := t.TempDir(), Store{Scratch: t.TempDir(), Progress: io.Discard}
	source := proxyImage("linux", "amd64")
	must(store.Write(t.Context(), dir+"/oci.tar", Artifact{Image: source, Name: "proxy:v1"}))
	must(0, tarball.WriteToFile(dir+"/docker.tar", must(name.NewTag("proxy:v1")), source))
	layer := must(io.ReadAll(must(must(source.Layers())[1].Compressed())))

	for _, tc := range []struct {
		archive string
		part    []byte
	}{{"oci.tar", layer}, {"oci.tar", []byte("pilot-agent")}, {"docker.tar", layer}} {
		content := must(os.ReadFile(dir + "/" + tc.archive))
		content[bytes.Index(content, tc.part)+len(tc.part)/2] ^= 1
		must(0, os.WriteFile(dir+"/damaged.tar", content, 0o600))
		if _, err := store.Read(t.Context(), dir+"/damaged.tar"); err == nil || !strings.Contains(err.Error(), "damaged: ") {
			t.Errorf("%s with a bit flipped in %.12q: got %v", tc.archive, tc.part, err)
		}
	}
}
