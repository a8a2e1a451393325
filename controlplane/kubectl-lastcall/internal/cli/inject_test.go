package cli

import (
	"encoding/json"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/yaml"
	"sigs.k8s.io/yaml/kyaml"

	"github.com/lastcall/lastcall/hack/property"
)

const (
	podSpec  = "{restartPolicy: Never, containers: [{name: main}, {name: istio-proxy, image: auto}]}"
	template = "{template: {spec: " + podSpec + "}}"
	job      = "apiVersion: batch/v1\nkind: Job # the nightly one\nmetadata: {name: nightly}\nspec: " + template + "\n"
	service  = "# untouched\nkind: Service\napiVersion: v1\nmetadata:   {name: 'web'}\n"
)

func runInject(t *testing.T, input string, flags ...string) (code int, stdout, stderr string) {
	var out, errOut strings.Builder
	code = Run(t.Context(), append([]string{"inject", "-f", "-"}, flags...),
		genericiooptions.IOStreams{In: strings.NewReader(input), Out: &out, ErrOut: &errOut})
	return code, out.String(), errOut.String()
}

// item is a document as an element of a YAML list.
func item(indent, document string) string {
	return indent + "- " + strings.ReplaceAll(strings.TrimSpace(document), "\n", "\n  "+indent) + "\n"
}

func TestInjectFindsEveryTemplate(t *testing.T) {
	asJSON, _ := yaml.YAMLToJSON([]byte(job))
	for name, tc := range map[string]struct {
		input string
		pods  int
	}{
		"Pod":         {"{kind: Pod, spec: " + podSpec + "}", 1},
		"CronJob":     {"{kind: CronJob, spec: {jobTemplate: {spec: " + template + "}}}", 1},
		"PodTemplate": {"{kind: PodTemplate, template: {metadata: null, spec: " + podSpec + "}}", 1},
		"custom resource": {
			"{kind: JobSet, spec: {replicatedJobs: [{template: {spec: " + template + "}}, {a/b: " + template + "}]}}", 2,
		},
		"Deployment": {"{kind: Deployment, spec: " + strings.Replace(template, "restartPolicy: Never, ", "", 1) + "}", 0},
		"documents":  {"---\n" + job + "--- # next\n" + service + "---\n---\n" + job + "...\n", 2},
		"List":       {`{"kind": "List", "items": [` + string(asJSON) + "," + string(asJSON) + "]}", 2},
		"YAML List": {
			"apiVersion: v1\nitems:\n" + item("", job) + "# between\n" + item("", service) + item("", job) + "kind: List\n", 2,
		},
		"indented List":      {"kind: List\nitems: # all\n\n" + item("  ", job) + item("  ", job), 2},
		"shared anchors":     {"kind: List\nitems:\n- &a {kind: Pod, spec: " + podSpec + "}\n- *a\n", 2},
		"a dash in a string": {"kind: List\nitems:\n- {kind: Pod, note: 'a\n- b', spec: " + podSpec + "}\n", 1},
		"JobList":            {`{"kind": "JobList", "items": [` + strings.Replace(string(asJSON), `"kind":"Job",`, "", 1) + "]}", 1},
		"two Lists":          {"kind: List\nitems:\n" + item("", job) + "---\nkind: List\nitems: []\n", 1},
		"JSON escapes":       {strings.Replace(string(asJSON), "nightly", `a\/b \ud83c\udf19`, 1) + "\n---\n" + job, 2},
		"end markers":        {job + "...\n" + job, 2},
		"JSON array":         {"[" + string(asJSON) + "]", 1},
		"JSON lines":         {string(asJSON) + "\n" + string(asJSON), 2},
	} {
		for _, format := range []string{"yaml", "json"} {
			code, once, stderr := runInject(t, tc.input, "-o", format)
			if got := strings.Count(once, "lastcall-install"); code != 0 || got != tc.pods {
				t.Errorf("%s: exit code %d, %d pods injected: %s", name, code, got, stderr)
			}
			if format == "json" && !json.Valid([]byte(once)) {
				t.Errorf("%s: this is not JSON:\n%s", name, once)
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

func TestInjectReadsKubectlsKYAML(t *testing.T) {
	var saved strings.Builder
	if err := new(kyaml.Encoder).FromYAML(strings.NewReader(job+"---\n"+service), &saved); err != nil {
		t.Fatal(err)
	}
	_, want, _ := runInject(t, job+"---\n"+service, "-o", "json")
	if code, got, stderr := runInject(t, saved.String(), "-o", "json"); code != 0 || got != want {
		t.Errorf("it reads differently: %s\n%s", stderr, got)
	}
}

func TestInjectKeepsCharactersThatYAMLTreatsSpecially(t *testing.T) {
	for _, escape := range []string{
		`\u001b`, `\u007f`, `\u0085`, `\u009f`, `\u2028`, `\u2029`, `\ufeff`, `\ufffe`, `\uffff`,
		`\nx\u2028`, `\nx\u2029\u2029`, `\n\u2028\n`, `\n\u2028`,
	} {
		note := `"a` + escape + `b"`
		pod := "kind: Pod\nnote: " + note + "\nspec: " + podSpec + "\n"
		for _, input := range []string{pod, "kind: List\nitems:\n" + item("  ", pod), `{"kind": "Service", "note": ` + note + "}"} {
			_, want, _ := runInject(t, input, "-o", "json")
			code, asYAML, stderr := runInject(t, input)
			if _, got, _ := runInject(t, asYAML, "-o", "json"); code != 0 || noteIn(got) == "" || noteIn(got) != noteIn(want) {
				t.Errorf("%q: got the note %q, want %q: %s", input, noteIn(got), noteIn(want), stderr)
			}
		}
	}
}

// noteIn takes one object, or a List of one, as JSON.
func noteIn(text string) string {
	var object struct {
		Note  string
		Items []struct{ Note string }
	}
	_ = json.Unmarshal([]byte(text), &object)
	if len(object.Items) > 0 {
		return object.Items[0].Note
	}
	return object.Note
}

func TestInjectKeepsCommentsWithWhatTheyDescribe(t *testing.T) {
	const pod = `kind: Pod
spec:
  restartPolicy: Never # once
  containers:
  # the work
  - name: main
    args: [a] # one word
    env:
    - {name: A, value: "on"} # a switch
  - name: istio-proxy # the mesh
    image: auto
    readinessProbe: {tcpSocket: {port: 1}}
`
	untouched := item("  ", service)
	_, got, _ := runInject(t, "kind: List\nitems:\n"+untouched+item("  ", pod))
	for _, want := range []string{
		untouched + "  - kind: Pod\n    spec:\n      restartPolicy: Never # once\n", "# the work\n      - name: main\n",
		"args: # one word\n", "# a switch\n        - name: A\n          value: \"on\"\n", "name: istio-proxy # the mesh\n",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("want %q in:\n%s", want, got)
		}
	}
}

func TestInjectPrintsOneLineAndNoHalfResult(t *testing.T) {
	for input, want := range map[string]string{
		"":                                                  "no objects",
		"{kind: A,}\n{kind: B}":                             "more follows",
		"just some words":                                   "not a Kubernetes object",
		service + "---\nkind: [":                            "document 2",
		service + "---\n\tkind: x":                          "document 2: line 1 is indented with a tab",
		"kind: A\nspec:\n\ta: b":                            "line 3 is indented with a tab",
		"kind: A\nspec:\n  a: b\n\tc: d":                    "line 4 is indented with a tab",
		"kind: List\nitems:\n- kind: A\n  \tb: c":           "line 4 is indented with a tab",
		"```yaml\nkind: A\n```":                             "line 1 is a Markdown code fence",
		"kind: A\nspec: {}\n```":                            "line 3 is a Markdown code fence",
		"apiVersion:\u00a0v1\nkind: A":                      "line 1 has a no-break space",
		"kind: A\nspec:\n  a:\u00a0b\n  c: d":               "line 3 has a no-break space",
		"kind: A\nb: c\u00a0d\ne: f: g":                     "line 3: mapping values",
		"kind: A\nb: |\n  c\n  \td\ne: f: g":                "line 5: mapping values",
		"kind: A\na: &a [*a]":                               "nested deeper than the limit",
		strings.Repeat("[", 200) + strings.Repeat("]", 200): "nested deeper than the limit",
		"{kind: Pod, spec: {containers: [" + strings.Repeat("{name: a},", 501) + "]}}": "limit of 500 containers",
		strings.Repeat("[", 20_000): "document 1",
		"{kind: Pod, metadata: {name: \"\\e[2J\", annotations: {lastcall.dev/grace: 30}}, spec: " + podSpec +
			"}": "pod/?[2J: metadata.annotations",
	} {
		code, stdout, stderr := runInject(t, input)
		if code != 1 || stdout != "" || strings.Count(stderr, "\n") != 1 || !strings.Contains(stderr, want) {
			t.Errorf("%.40q: exit code %d, stdout %q, stderr %q; want %q", input, code, stdout, stderr, want)
		}
	}
}

func TestInjectSaysWhatItChoseAndWhatIsMisplaced(t *testing.T) {
	misplaced := strings.NewReplacer("name: nightly", "name: nightly, annotations: {lastcall.dev/grace: '5'}", "auto", "own").Replace(job)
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

const leavingJob = `apiVersion: batch/v1
kind: Job
metadata: {name: tests}
spec:
  template:
    metadata:
      labels: {app: tests, lastcall.dev/enabled: "true"}
      annotations: {lastcall.dev/sidecars: db, lastcall.dev/method: METHOD}
    spec:
      restartPolicy: Never
      containers: [{name: main, command: [test]}, {name: db, command: [db]}]
`

func TestInjectLeavesNoTraceOnTheWayToNativeSidecars(t *testing.T) {
	_, withInitd, _ := runInject(t, strings.Replace(leavingJob, "METHOD", "initd", 1))
	wasInjected := strings.Replace(withInitd, "lastcall.dev/method: initd", "lastcall.dev/method: native", 1)
	for _, input := range []string{strings.Replace(leavingJob, "METHOD", "native", 1), wasInjected} {
		code, got, stderr := runInject(t, input, "--native-sidecars")
		var job batchv1.Job
		_ = yaml.Unmarshal([]byte(got), &job)
		pod := job.Spec.Template
		if code != 0 || strings.Contains(got, "lastcall") || strings.Contains(got, "initd") || pod.Labels["app"] != "tests" ||
			len(pod.Spec.Containers) != 1 || len(pod.Spec.InitContainers) != 1 || pod.Spec.InitContainers[0].RestartPolicy == nil {
			t.Errorf("exit code %d, %s%s", code, stderr, got)
		}
	}
}

func TestInjectMakesNoSidecarNativeForGoodThatAFailurePolicySees(t *testing.T) {
	for rule, wantCode := range map[string]int{"": 3, "containerName: main,": 0} {
		policy := "  podFailurePolicy: {rules: [{action: FailJob, onExitCodes: {" + rule + "operator: NotIn, values: [1]}}]}\n"
		input := strings.Replace(leavingJob, "METHOD", "native", 1) + policy
		code, got, stderr := runInject(t, input, "--native-sidecars")
		if refused := got == input && strings.Contains(stderr, "containerName"); code != wantCode || refused != (code != 0) {
			t.Errorf("%q: exit code %d, %s%s", rule, code, stderr, got)
		}
	}
}

func FuzzInject(f *testing.F) {
	asJSON, _ := yaml.YAMLToJSON([]byte(job))
	checkSeed := property.SoundSeeds(f,
		job+"---\n"+service,
		"kind: List\nitems:\n"+item("", job)+item("", service),
		"kind: List\nitems:\n- &a {kind: Pod, spec: "+podSpec+"}\n- *a\n",
		`{"kind": "List", "items": [`+string(asJSON)+"]}")
	f.Fuzz(func(t *testing.T, input string) {
		code, once, stderr := runInject(t, input)
		checkSeed(t, input, code == 0 && strings.Contains(once, "lastcall-install"))
		if code != 0 {
			if once != "" || stderr == "" {
				t.Fatalf("a failure printed %q, and %q as its cause", once, stderr)
			}
			return
		}
		if code, _, stderr := runInject(t, once); code != 0 {
			t.Fatalf("it cannot read its own output: %s\n%s", stderr, once)
		}
	})
}
