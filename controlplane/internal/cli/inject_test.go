package cli

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/yaml"
)

const (
	podSpec  = "{restartPolicy: Never, containers: [{name: main}, {name: istio-proxy}]}"
	template = "{template: {spec: " + podSpec + "}}"
	job      = "apiVersion: batch/v1\nkind: Job # the nightly one\nmetadata: {name: nightly}\nspec: " + template + "\n"
	service  = "# untouched\nkind: Service\napiVersion: v1\nmetadata:   {name: 'web'}\n"
)

func runInject(t *testing.T, input string, flags ...string) (code int, stdout, stderr string) {
	var out, errOut strings.Builder
	code = Run(t.Context(), append([]string{"inject", "-f", "-"}, flags...), genericiooptions.IOStreams{In: strings.NewReader(input), Out: &out, ErrOut: &errOut})
	return code, out.String(), errOut.String()
}

func TestInjectFindsEveryTemplate(t *testing.T) {
	asJSON, _ := yaml.YAMLToJSON([]byte(job))
	for name, tc := range map[string]struct {
		input string
		pods  int
	}{
		"Pod":             {"{kind: Pod, spec: " + podSpec + "}", 1},
		"CronJob":         {"{kind: CronJob, spec: {jobTemplate: {spec: " + template + "}}}", 1},
		"PodTemplate":     {"{kind: PodTemplate, template: {metadata: null, spec: " + podSpec + "}}", 1},
		"custom resource": {"{kind: JobSet, spec: {replicatedJobs: [{template: {spec: " + template + "}}, {a/b: " + template + "}]}}", 2},
		"Deployment":      {"{kind: Deployment, spec: " + strings.Replace(template, "restartPolicy: Never, ", "", 1) + "}", 0},
		"documents":       {"---\n" + job + "--- # next\n" + service + "---\n---\n" + job + "...\n", 2},
		"List":            {`{"kind": "List", "items": [` + string(asJSON) + "," + string(asJSON) + "]}", 2},
		"JSON escapes":    {strings.Replace(string(asJSON), "nightly", `a\/b \ud83c\udf19`, 1) + "\n---\n" + job, 2},
		"end markers":     {job + "...\n" + job, 2},
		"JSON array":      {"[" + string(asJSON) + "]", 1},
		"JSON lines":      {string(asJSON) + "\n" + string(asJSON), 2},
	} {
		for _, format := range []string{"yaml", "json"} {
			code, once, stderr := runInject(t, tc.input, "-o", format)
			if got := strings.Count(once, "lastcall-install"); code != 0 || got != tc.pods {
				t.Errorf("%s: exit code %d, %d pods injected: %s", name, code, got, stderr)
			}
			if _, twice, _ := runInject(t, once, "-o", format); twice != once {
				t.Errorf("%s: injecting again changed\n%s\nto\n%s", name, once, twice)
			}
		}
	}
}

func TestInjectKeepsWhatItDoesNotChange(t *testing.T) {
	clean := service + "---\n" + job
	_, want, _ := runInject(t, clean)
	if !strings.HasPrefix(want, service+"---\napiVersion: batch/v1\nkind: Job # the nightly one\n") {
		t.Errorf("got:\n%s", want)
	}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for _, saved := range []string{"\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), utf16, strings.TrimSpace(clean)} {
		if _, got, stderr := runInject(t, saved); got != want {
			t.Errorf("%.20q reads differently: %s", saved, stderr)
		}
	}
}

func TestInjectPrintsOneLineAndNoHalfResult(t *testing.T) {
	for input, want := range map[string]string{
		"":                          "no objects",
		"{kind: A,}\n{kind: B}":     "more follows",
		"just some words":           "not a Kubernetes object",
		service + "---\nkind: [":    "document 2",
		service + "---\n\tkind: x":  "document 2",
		strings.Repeat("[", 20_000): "document 1",
		"{kind: Pod, metadata: {name: \"\\e[2J\", annotations: {lastcall.dev/grace: 30}}, spec: " + podSpec + "}": "pod/?[2J: metadata.annotations",
	} {
		if code, stdout, stderr := runInject(t, input); code != 1 || stdout != "" || strings.Count(stderr, "\n") != 1 || !strings.Contains(stderr, want) {
			t.Errorf("%.40q: exit code %d, stdout %q, stderr %q; want %q", input, code, stdout, stderr, want)
		}
	}
}

func TestInjectSaysWhatItChoseAndWhatIsMisplaced(t *testing.T) {
	misplaced := strings.Replace(job, "name: nightly", "name: nightly, annotations: {lastcall.dev/grace: '5'}", 1)
	_, _, stderr := runInject(t, misplaced, "--native-sidecars")
	for _, want := range []string{
		`job/nightly: Injected, by method native, because the entrypoint of "istio-proxy" is not certain`,
		`"lastcall.dev/grace" has no effect on the Job itself`,
	} {
		if !strings.Contains(stderr, want) {
			t.Errorf("want %q in:\n%s", want, stderr)
		}
	}
}
