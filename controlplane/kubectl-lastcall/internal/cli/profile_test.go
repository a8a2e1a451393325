package cli

import (
	"io"
	"log"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/lastcall/lastcall/controlplane/internal/image"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
)

func imageWith(t *testing.T, architecture string, config v1.Config) v1.Image {
	built, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: architecture, Config: config})
	if err != nil {
		t.Fatal(err)
	}
	return built
}

func store(t *testing.T, location string, artifact image.Artifact) string {
	if _, err := (image.Store{Scratch: t.TempDir(), Progress: io.Discard}).Write(t.Context(), location, artifact); err != nil {
		t.Fatal(err)
	}
	return location
}

func archive(t *testing.T, name string, config v1.Config) string {
	return store(t, filepath.Join(t.TempDir(), "image.tar"), image.Artifact{Name: name, Image: imageWith(t, "amd64", config)})
}

func runProfile(t *testing.T, args ...string) (code int, stdout, stderr string) {
	var out, errOut strings.Builder
	code = Run(t.Context(), append([]string{"profile"}, args...), genericiooptions.IOStreams{Out: &out, ErrOut: &errOut})
	return code, out.String(), errOut.String()
}

func TestAPrintedProfileWorksAsItIs(t *testing.T) {
	awkward := []string{"/bin/sh", "-c", "echo \"$A\" \\ 'é🌙' # no\n\x1b[2J", "", "yes", "010"}
	for _, tc := range []struct {
		name, container string
		config          v1.Config
		flags           []string
		want            []string
		selected        string
	}{
		{
			"db:17", "any", v1.Config{Entrypoint: []string{"start"}, Cmd: awkward, StopSignal: "INT"}, nil,
			append([]string{"start"}, awkward...), "db",
		},
		{"r.example:5000/team/no", "any", v1.Config{Cmd: []string{"serve"}}, nil, []string{"serve"}, "no"},
		{"team/istio:1", "any", v1.Config{Entrypoint: []string{"/initd", "--", "own"}}, nil, []string{"own"}, "istio-2"},
		{"team/db", "any", v1.Config{Cmd: []string{"serve"}}, []string{"--only-when-named"}, []string{"serve"}, ""},
		{
			"team/proxy", "istio-proxy", v1.Config{Entrypoint: []string{"/usr/local/bin/pilot-agent"}}, nil,
			[]string{"/usr/local/bin/pilot-agent"}, "istio",
		},
	} {
		for _, format := range []string{"yaml", "json"} {
			_, printed, stderr := runProfile(t, append(tc.flags, archive(t, tc.name, tc.config), "-o", format)...)
			set, err := profile.Load(strings.NewReader(printed))
			if err != nil || strings.Contains(printed, "\x1b") || set.ByImage(tc.name) == nil {
				t.Fatalf("%s: %v\n%s%s", tc.name, err, printed, stderr)
			}
			described, selected := set.ByImage(tc.name), ""
			if match := set.Match(&metav1.ObjectMeta{}, &corev1.Container{Name: tc.container, Image: tc.name}); match != nil {
				selected = match.Name
			}
			command, _ := described.Command(nil)
			if !slices.Equal(command, tc.want) || selected != tc.selected ||
				(described.StopSignal == "SIGINT") != (tc.config.StopSignal != "") {
				t.Errorf("%s runs %q, under the profile %q:\n%s", tc.name, command, selected, printed)
			}
		}
	}
}

func TestProfileReadsAnIndexInARegistry(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	push := func(name string, programs map[string]string) string {
		var index v1.ImageIndex = empty.Index
		for architecture, program := range programs {
			index = mutate.AppendManifests(index,
				mutate.IndexAddendum{Add: imageWith(t, architecture, v1.Config{Entrypoint: []string{program}})})
		}
		return store(t, strings.TrimPrefix(server.URL, "http://")+"/"+name, image.Artifact{Index: index})
	}
	for location, want := range map[string]string{
		push("same", map[string]string{"amd64": "/ship", "arm64": "/ship", "s390x": "/other"}): `entrypoint: ["/ship"]`,
		push("differs", map[string]string{"amd64": "/x64", "arm64": "/arm"}):                   "starts differently on",
		push("foreign", map[string]string{"s390x": "/ship"}):                                   "no image for linux/amd64",
		archive(t, "team/signal", v1.Config{StopSignal: "QIUT"}):                               "STOPSIGNAL",
	} {
		code, stdout, stderr := runProfile(t, location)
		if !strings.Contains(stdout+stderr, want) || (code == 0) != (stdout != "") {
			t.Errorf("%s: exit code %d, %s%s", location, code, stdout, stderr)
		}
	}
}
