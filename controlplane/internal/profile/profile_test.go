package profile

import (
	"cmp"
	"os"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml/kyaml"

	"github.com/lastcall/lastcall/hack/doctable"
	"github.com/lastcall/lastcall/hack/property"
)

func example(t testing.TB) string {
	content, err := os.ReadFile("../../../deploy/examples/profiles.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestAddOverrideAndDisable(t *testing.T) {
	set, err := Load(strings.NewReader(example(t)))
	if err != nil {
		t.Fatal(err)
	}
	if logs := set.Match(&metav1.ObjectMeta{}, &corev1.Container{Name: "log-shipper"}); logs == nil || logs.QuitURL == "" {
		t.Errorf("added: %+v", logs)
	}
	if istio := set.Match(&metav1.ObjectMeta{}, &corev1.Container{Name: "istio-proxy"}); istio.QuitURL != "" || !istio.CarriesTraffic {
		t.Errorf("overridden: %+v", istio)
	}
	if set.Named("cloud-sql-proxy") != nil || Builtin().Named("istio").QuitURL == "" {
		t.Error("the disabled profile is there, or the built-in one has changed")
	}
}

func TestHoweverTheFileIsSaved(t *testing.T) {
	clean := example(t)
	want, _ := Load(strings.NewReader(clean))
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	var asKYAML strings.Builder
	if err := new(kyaml.Encoder).FromYAML(strings.NewReader(clean), &asKYAML); err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"KYAML":         asKYAML.String(),
		"CRLF":          strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":           "\ufeff" + clean,
		"UTF-16":        utf16,
		"two documents": "---\n" + strings.Replace(clean, "\n\n", "\n---\n", 1) + "---\n",
	} {
		if got, err := Load(strings.NewReader(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s reads differently: %v", name, err)
		}
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"- {name: a, containers: [a], quitUrl: x}":                      `profile 1 ("a"): unknown field "quitUrl"`,
		"- {name: istio, skipPort: {flags: x}}":                         `unknown field "skipPort.flags"`,
		"- {name: a, containers: a}":                                    "containers",
		"- {name: a, name: b}":                                          `"name" already set`,
		"- {name: istio}\n- {name: istio}":                              "profile 2",
		"- {name: itsio, disabled: true}":                               "containers or images",
		"- {containers: [a]}":                                           "name is missing",
		"- {name: a, containers: [A_]}":                                 "not a container name",
		"- {name: istio, readyURL: 'localhost:80/ready'}":               "readyURL",
		"- {name: a, leaveAlone: {podSelector: 'a b'}}":                 "not a label selector",
		"- {name: a, leaveAlone: {podSelector: ' '}}":                   "not a label selector",
		"- {name: linkerd, skipPort: {pluginPorts: all}}":               "pluginPorts",
		"- {name: kuma, noHold: {annotation: a}}":                       "noHold",
		"- {name: kuma, nativeAnnotation: 'a b'}":                       "nativeAnnotation",
		"- {name: kuma, stopSignal: QIUT}":                              `"QIUT"`,
		"- {name: a, containers: [a], skipPort: {initContainers: [b]}}": "needs skipPort.flag",
		"- {name: a, images: ['team/a:1.0']}":                           "no tag or digest",
		"- {name: a, knownImages: ['team/a@sha256:00']}":                "no tag or digest",
		"- {name: a, containers: [a], args: [run]}":                     "args needs entrypoint",
		"- {name: a, containers: [a], entrypoint: ['']}":                "empty word",
		"- {name: a, markedContainers: [a]}":                            "needs marks",
		"- {name: istio, marks: ['a=b']}":                               "not the key",
		"- {name: istio, ignore: true}":                                 "contradict",
		"- {name: a, notNative: {podSelector: 'a b'}}":                  "notNative.podSelector",
		"name: a": "a list of profiles",
		"- [":     "line 1",
	} {
		if _, err := Load(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestMatchByImage(t *testing.T) {
	for image, want := range map[string]bool{
		"r.example:5000/cloud-sql-connectors/cloud-sql-proxy":           true,
		"r.example/cloud-sql-connectors/cloud-sql-proxy:2@sha256:00":    true,
		"r.example/cloud-sql-connectors/cloud-sql-proxy-tests:2":        false,
		"r.example/not-cloud-sql-connectors/cloud-sql-proxy":            false,
		"r.example/cloud-sql-connectors/cloud-sql-proxy/migrations:1.0": false,
	} {
		if got := Builtin().Match(&metav1.ObjectMeta{}, &corev1.Container{Name: "db", Image: image}) != nil; got != want {
			t.Errorf("%s: matched is %v", image, got)
		}
	}
}

func TestWhatTheBuiltInProfilesSelect(t *testing.T) {
	const consul = "consul.hashicorp.com/connect-inject-status"
	for _, tc := range []struct{ name, image, label, want string }{
		{"envoy", "envoyproxy/envoy", "", ""},
		{"envoy", "envoyproxy/envoy", "osm-proxy-uuid", "osm-envoy"},
		{"envoy", "r.example/appmesh/aws-appmesh-envoy:v1", "", "app-mesh-envoy"},
		{"envoy-sidecar", "envoyproxy/envoy", "osm-proxy-uuid", ""},
		{"envoy-sidecar", "envoyproxy/envoy", consul, "consul-envoy"},
		{"cloud-sql-proxy", "r.example/cloudsql-docker/gce-proxy:1", "", "cloud-sql-proxy-v1"},
		{"db", "r.example/alloydb-connectors/alloydb-auth-proxy:1", "", "alloydb-auth-proxy"},
		{"openbao-agent", "openbao/openbao", "", "openbao-agent"},
		{"otc-container", "otel/opentelemetry-collector", "", "opentelemetry-collector"},
		{"jaeger-agent", "jaegertracing/jaeger-agent", "", "jaeger-agent"},
		{"linkerd-debug", "r.example/linkerd/debug", "", "linkerd-debug"},
		{"azwi-proxy", "", "", "azure-workload-identity"},
		{"sidecar-aws-sigv4-proxy", "", "", "aws-sigv4-proxy"},
		{"telegraf", "telegraf", "", ""},
		{"telegraf", "telegraf", "telegraf.influxdata.com/class", "telegraf"},
		{"telegraf-istio", "telegraf", "", "telegraf"},
		{"infisical-agent", "infisical/cli", "", "infisical-agent"},
		{"datadog-agent-injected", "", "", "datadog-agent"},
		{"opentelemetry-auto-instrumentation", "", "", "opentelemetry-go"},
		{"airflow-xcom-sidecar", "alpine", "", "airflow-xcom"},
		{"backup", "hashicorp/vault:1", "", ""},
		{"curl", "istio/proxyv2", "sidecar.istio.io/status", ""},
	} {
		pod := &metav1.ObjectMeta{Labels: map[string]string{tc.label: ""}}
		got := cmp.Or(Builtin().Match(pod, &corev1.Container{Name: tc.name, Image: tc.image}), &Profile{})
		if got.Name != tc.want {
			t.Errorf("%+v: got %q", tc, got.Name)
		}
	}
}

func TestAnOfficialImageIsToldFromItsNamesakes(t *testing.T) {
	set, _ := Load(strings.NewReader("- {name: redis, images: [library/redis]}"))
	for image, want := range map[string]bool{"redis": true, "redis:7": true, "mirror.example/library/redis": true, "bitnami/redis": false} {
		if got := set.ByImage(image) != nil; got != want {
			t.Errorf("%s: matched is %v", image, got)
		}
	}
}

// The first release's own profiles use every field that it had.
func TestAFileFromTheFirstReleaseLoads(t *testing.T) {
	set, err := LoadFile("testdata/released.yaml")
	if err != nil {
		t.Fatal(err)
	}
	istio := set.Match(&metav1.ObjectMeta{}, &corev1.Container{Name: "istio-proxy"})
	if len(set) != len(Builtin()) || !reflect.DeepEqual(istio.Marks, Builtin().Named("istio").Marks) {
		t.Errorf("%d profiles, and %+v", len(set), istio)
	}
}

func TestAnOperatorAddsToolsWhosePodsAreLeftAlone(t *testing.T) {
	set, err := Load(
		strings.NewReader("- {name: ci, leaveAlone: {podSelector: 'app in (a,b)', ownerKinds: [Build]}}\n- {name: tekton, disabled: true}"))
	if err != nil {
		t.Fatal(err)
	}
	for name, tc := range map[string]struct {
		pod  metav1.ObjectMeta
		want bool
	}{
		"by label": {metav1.ObjectMeta{Labels: map[string]string{"app": "b"}}, true},
		"by owner": {metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{{Kind: "Build"}}}, true},
		"a Job's": {
			metav1.ObjectMeta{Labels: map[string]string{"app": "c"}, OwnerReferences: []metav1.OwnerReference{{Kind: "Job"}}}, false,
		},
		"disabled": {metav1.ObjectMeta{Labels: map[string]string{"tekton.dev/taskRun": "x"}}, false},
	} {
		if got := set.Manager(&tc.pod) != nil; got != tc.want {
			t.Errorf("%s: left alone is %v", name, got)
		}
	}
}

func TestFieldsAreDocumented(t *testing.T) {
	var fields []string
	for field := range reflect.TypeFor[Profile]().Fields() {
		if field.IsExported() {
			fields = append(fields, field.Tag.Get("json"))
		}
	}
	doctable.Check(t, "configuration.md", "Profiles", fields)
}

func FuzzLoad(f *testing.F) {
	checkSeed := property.SoundSeeds(f, example(f))
	f.Fuzz(func(t *testing.T, text string) {
		set, _ := Load(strings.NewReader(text))
		checkSeed(t, text, len(set) > 0)
		for _, p := range set {
			if err := p.validate(); err != nil || p.Disabled || set.Named(p.Name) != p {
				t.Fatalf("loaded %+v: %v", p, err)
			}
		}
	})
}
