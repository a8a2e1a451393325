package policy

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/hack/doctable"
	"github.com/lastcall/lastcall/internal/names"
)

func settingsOf(pod *corev1.Pod) *Annotations { return Summarize(pod, profiles).Annotations }

func TestAnnotationsAsPeopleTypeThem(t *testing.T) {
	s := settingsOf(newPod(done, container("a", nil), container("b", nil),
		annotated(names.Sidecars, " a, b ,a,"), annotated(names.Grace, "30"), annotated(names.HoldWorkload, "False"),
		annotated(names.CommandPrefix+"a", `/bin/a --name 'two words' $HOME`), annotated(names.CommandPrefix+"b", ` ["/bin/b", "x y"]`),
		annotated("example.com/grace", "not ours")))
	if !slices.Equal(s.Sidecars, []string{"a", "b"}) || s.Grace != 30*time.Second || *s.HoldWorkload || len(s.Warnings) > 0 ||
		!slices.Equal(s.Commands["a"], []string{"/bin/a", "--name", "two words", "$HOME"}) ||
		!slices.Equal(s.Commands["b"], []string{"/bin/b", "x y"}) {
		t.Errorf("got %+v", s)
	}
}

func TestWarningsNameTheCause(t *testing.T) {
	for _, tc := range [][3]string{
		{names.Grace, "soon", `"soon" is not a duration`},
		{names.Grace, "2h", "limit of 1h"},
		{names.Linger, "-1", "negative"},
		{names.Port, "80", "from 1024 to 65535"},
		{names.Enabled, "", "left alone"},
		{names.WrapWorkload, "ture", "neither true nor false"},
		{names.Method, "sidecar", "not auto, initd, native or replace"},
		{names.Workload, "main, uplaoder", `no container named "uplaoder", so all of it is ignored`},
		{names.Sidecars, "mian", `no container named "mian"`},
		{names.CommandPrefix + "nobody", "/x", `no container named "nobody"`},
		{names.CommandPrefix + "main", "'unclosed", "not a command"},
		{"lastcall.dev/sidecar", "main", "did you mean lastcall.dev/sidecars"},
		{"lastcall.dev/keepOnFailure", "true", "did you mean lastcall.dev/keep-on-failure"},
		{"lastcall.io/enabled", "false", "did you mean lastcall.dev/enabled"},
		{"lastcall.dev/colour", "red", "unknown key"},
	} {
		s := settingsOf(newPod(done, proxy, annotated(tc[0], tc[1])))
		if len(s.Warnings) != 1 || !strings.Contains(s.Warnings[0], tc[0]) || !strings.Contains(s.Warnings[0], tc[2]) {
			t.Errorf("%s=%s: got %q, want %q", tc[0], tc[1], s.Warnings, tc[2])
		}
		if len(s.Sidecars)+len(s.Workload) > 0 || s.Grace != names.DefaultGrace {
			t.Errorf("%s=%s took effect: %+v", tc[0], tc[1], s)
		}
	}
}

func tableKeys() (keys []string) {
	for _, known := range Table {
		keys = append(keys, known.Key)
	}
	return keys
}

func TestEachAnnotationHasAnExampleThatWorks(t *testing.T) {
	pages, _ := filepath.Glob("../../../docs/*.md")
	example := regexp.MustCompile(`(?m)^ +(lastcall\.dev/\S+): (.*)`)
	var shown []string
	for _, page := range pages {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range example.FindAllStringSubmatch(string(text), -1) {
			key, value := match[1], strings.Trim(match[2], `"`)
			if err := new(Annotations).read(key, value); err != nil {
				t.Errorf("%s: %s: %v", page, key, err)
			}
			if strings.HasPrefix(key, names.CommandPrefix) {
				key = names.CommandPrefix + "<container>"
			}
			shown = append(shown, key)
		}
	}
	doctable.Same(t, shown, tableKeys())
}

func TestEachAnnotationIsDocumentedWithItsDefault(t *testing.T) {
	doctable.Check(t, "configuration.md", "Pod annotations", tableKeys())

	documented := Annotations{}
	for _, row := range doctable.Rows(t, "configuration.md", "Pod annotations") {
		if key, text := row[0].Names()[0], string(row[1]); text != "" && documented.read(key, text) != nil {
			t.Errorf("%s cannot be %q", key, text)
		}
	}
	want := noAnnotations
	want.GraceGiven, want.Port = true, names.FirstPort // which is what their absence stands for
	if !reflect.DeepEqual(documented, want) {
		t.Errorf("the documented defaults are %+v, and the real ones %+v", documented, want)
	}
}

func FuzzAnnotations(f *testing.F) {
	f.Add("sidecars", " a, b ,")
	f.Add("command.main", `["/x"]`)
	f.Add("grace", "30s")
	f.Add("workload", "main")
	f.Fuzz(func(t *testing.T, key, value string) {
		pod := Summarize(newPod(container("main", running), proxy, annotated(names.Prefix+key, value)), profiles)
		asked := key == "sidecars" && strings.Contains(value, "main") || key == "workload" && strings.Contains(value, "istio-proxy")
		if pod.Containers[0].Sidecar != nil && !asked {
			t.Fatal("the workload became a sidecar")
		}
		if len(Decide(pod, now).Stop()) > 0 {
			t.Fatal("a stop while the workload runs")
		}
		for _, warning := range pod.Annotations.Warnings {
			if len(warning) > 1024 || strings.ContainsAny(warning, "\n\r\x1b") {
				t.Fatalf("unsafe warning %q", warning)
			}
		}
	})
}
