package inject

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/launch"
)

const (
	onlyMainWorks = "lastcall.dev/workload: main"
	probe         = "{tcpSocket: {port: 80}}"
)

func withSidecar(fields string) string { return "containers: [{name: main}, {" + fields + "}]" }

func TestWhatASidecarIsTakenToRun(t *testing.T) {
	in := injector
	in.Profiles, _ = profile.Load(strings.NewReader("- {name: db, images: [library/db], entrypoint: [start], args: [serve, $HOME]}"))
	const sql, insists = "name: cloud-sql-proxy, ", "lastcall.dev/method: initd"
	for _, tc := range []struct{ annotations, sidecar, want string }{
		{"", sql + "image: other, command: [own]", "[own]"},
		{"lastcall.dev/command.cloud-sql-proxy: told", sql + "image: other", "[told]"},
		{"", sql + "image: r.example/cloud-sql-connectors/cloud-sql-proxy", "[/cloud-sql-proxy]"},
		{"sidecar.istio.io/status: '{}'", "name: istio-proxy, image: own", "[/usr/local/bin/pilot-agent]"},
		{"", "name: istio-proxy, image: auto", "[/usr/local/bin/pilot-agent]"},
		{"", "name: vault-agent, image: 'hashicorp/vault:1', args: [agent]", "[docker-entrypoint.sh]"},
		{"", "name: otc-container, image: otel/opentelemetry-collector-k8s, args: [a]", "[/otelcol-k8s]"},
		{"", "name: any, image: db", "[start serve $$HOME]"},
		{"", "name: any, image: db, args: [own]", "[start]"},

		{"", sql + "image: other", "unwrapped"},
		{insists, sql + "image: other", "[/cloud-sql-proxy] guessed"},
		{insists + ", linkerd.io/proxy-version: another's", "name: istio-proxy, image: own", "[/usr/local/bin/pilot-agent] guessed"},

		// The image or the args are known to differ.
		{"", sql + "image: r.example/cloudsql-docker/gce-proxy, args: [/cloud_sql_proxy]", "[]"},
		{insists, sql + "image: other, args: [/cloud_sql_proxy, -instances=a]", "unwrapped"},
		{insists, sql + "image: other, args: [sh, -c, proxy]", "unwrapped"},
		{insists, sql + "image: r.example/aws-appmesh-envoy", "unwrapped"},
		{insists, "name: daprd, image: other, args: [--app-id, job]", "unwrapped"},
		// Only the first release's profiles guess.
		{insists, "name: alloydb-auth-proxy, image: other", "unwrapped"},
		{insists, "name: jaeger-agent, image: other", "unwrapped"},
	} {
		pod, result := in.inject(tc.annotations, withSidecar(tc.sidecar))
		got := "unwrapped"
		if at := slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return policy.RunsOurInitd(c.Command) }); at >= 0 {
			config := launch.ReadSidecar(pod.Spec.Containers[at].Command[1:], func(string) string { return "" })
			got = fmt.Sprint(config.Command)
			if config.GuessedFrom != "" {
				got += " guessed"
			}
		}
		if got != tc.want {
			t.Errorf("%s: got %s, want %s", tc.sidecar, got, tc.want)
		}
		doubtful := strings.HasSuffix(got, "ed")
		if warned := strings.Contains(fmt.Sprint(result.Warnings()), "`kubectl lastcall profile "); warned != doubtful {
			t.Errorf("%s: the warnings are %q", tc.sidecar, result.Warnings())
		}
		if again := in.Plan(pod, keys); len(again.Patch) > 0 || !slices.Equal(again.Guesses, result.Guesses) {
			t.Errorf("%s: a second pass gives %+v", tc.sidecar, again)
		}
	}
}

func TestAnImagesNameStaysTextInTheAdvice(t *testing.T) {
	for image, want := range map[string]string{"'a;b'": `profile a\;b`, `"a\e[2J"`: "profile IMAGE"} {
		_, result := injected(onlyMainWorks, withSidecar("name: db, image: "+image))
		if !strings.Contains(fmt.Sprint(result.NotWrapped), want) {
			t.Errorf("%s: got %q", image, result.NotWrapped)
		}
	}
}

func TestTheChoiceOfMethod(t *testing.T) {
	const (
		opaque = "name: db"
		native = "lastcall.dev/method: Native"
		hook   = "lifecycle: {postStart: {exec: {command: [wait]}}}"
	)
	for _, tc := range []struct {
		annotations, sidecar string
		want                 reason.Reason
		native               bool
	}{
		{"", "name: db, command: [db]", reason.EntrypointsCertain, false},
		{"", "name: db, command: [/initd, --, db]}, {name: logs, command: [ship]", reason.EntrypointsCertain, false},
		{"", opaque, reason.EntrypointUncertain, true},
		{"", "name: cloud-sql-proxy", reason.EntrypointUncertain, true},
		{native, "name: db, command: [db]", reason.Requested, true},
		{"lastcall.dev/method: initd", "name: cloud-sql-proxy", reason.Requested, false},

		{"lastcall.dev/linger: '5'", opaque, "NeedsInitd", false},
		{"lastcall.dev/keep-on-failure: 'true'", opaque, "NeedsInitd", false},
		{"lastcall.dev/restart-sidecars: 'false'", opaque, "NeedsInitd", false},
		{"lastcall.dev/linger: '5', " + native, opaque, reason.Requested, true},
		{native, opaque + ", restartPolicy: Never", "OwnRestartPolicy", false},
		{"", opaque + "}, {name: gke-gcsfuse-sidecar", "MayNeedContainer", false},
		{"", opaque + "}, {name: airflow-xcom-sidecar", reason.EntrypointUncertain, true},
		{"dapr.io/enable-native-sidecar: 'No'", opaque + "}, {name: daprd", "DeclinedByPod", false},
		{"consul.hashicorp.com/enable-consul-dataplane-as-sidecar: 'false'", opaque + "}, {name: consul-dataplane", "DeclinedByPod", false},
		{"sidecar.istio.io/nativeSidecar: 'false'", opaque + "}, {name: istio-proxy", "DeclinedByPod", false},
		{"sidecar.istio.io/nativeSidecar: 'false', " + native, "name: istio-proxy", reason.Requested, true},

		{"", opaque + ", startupProbe: " + probe, "MayWaitForWorkload", false},
		{"", opaque + ", " + hook, "MayWaitForWorkload", false},
		{"lastcall.dev/hold-workload: 'true'", opaque + ", startupProbe: " + probe, reason.EntrypointUncertain, true},
		{"", "name: istio-proxy, startupProbe: " + probe, reason.EntrypointUncertain, true},
		{native, "name: daprd, startupProbe: " + probe, "MayWaitForWorkload", false},
	} {
		// The last sidecar can be wrapped, so that there is a choice to record.
		pod, result := onNewCluster.inject(onlyMainWorks+", "+tc.annotations, withSidecar(tc.sidecar+"}, {name: last, command: [run]"))
		recorded, moved, _ := ChoiceOf(pod)
		if result.Choice != recorded || recorded.Reason != tc.want || (len(moved) > 0) != tc.native {
			t.Errorf("%+v: %s, and %q are native", tc, recorded, moved)
		}
	}
}

func (in Injector) inJobWith(rule string) Injector {
	job := &policy.Job{}
	must([]byte{}, yaml.UnmarshalStrict([]byte("[{"+rule+"}]"), &job.FailureRules))
	in.ReadJob = func() *policy.Job { return job }
	return in
}

func TestASidecarThatAFailurePolicySeesIsNotMadeNative(t *testing.T) {
	for _, tc := range []struct {
		annotations, rule string
		native, warned    bool
	}{
		{"", "onExitCodes: {operator: In, values: [143]}", false, true},
		{"", "onExitCodes: {containerName: db, operator: NotIn, values: [75]}", false, true},
		{"", "onExitCodes: {containerName: main, operator: NotIn, values: [75]}", true, false},
		{"", "onPodConditions: [{type: DisruptionTarget}]", true, false},
		{"lastcall.dev/method: native", "onExitCodes: {operator: In, values: [143]}", true, true},
	} {
		pod, result := onNewCluster.inJobWith(tc.rule).inject(onlyMainWorks+", "+tc.annotations, withSidecar("name: db"))
		_, moved, _ := ChoiceOf(pod)
		if warned := strings.Contains(fmt.Sprint(result.Warnings()), "podFailurePolicy"); warned != tc.warned ||
			len(moved) > 0 != tc.native {
			t.Errorf("%+v: %q are native, with the warnings %q", tc, moved, result.Warnings())
		}
	}
}

func TestIstioIsToldThatItsProxyIsNative(t *testing.T) {
	pod, _ := onNewCluster.inject(onlyMainWorks+", lastcall.dev/method: native", withSidecar("name: istio-proxy"))
	if got := pod.Annotations["sidecar.istio.io/nativeSidecar"]; got != "true" {
		t.Errorf("the annotation is %q", got)
	}
}

func TestWhereTheMethodNativeIsNotToBeHad(t *testing.T) {
	pod, result := injected(onlyMainWorks+", lastcall.dev/method: native", withSidecar("name: db, command: [db]"))
	if len(pod.Spec.Containers) != 2 || result.Choice.Reason != "NativeUnavailable" ||
		!strings.Contains(fmt.Sprint(result.NotWrapped), "nativeSidecars") {
		t.Errorf("on an old cluster: %+v", result)
	}
	for profile, metadata := range map[string]string{
		"argo-workflows": "ownerReferences: [{kind: Workflow}]",
		"jenkins-agents": "labels: {jenkins: slave}",
		"dagster":        "labels: {app.kubernetes.io/name: dagster}",
	} {
		owned := decode([]byte("metadata: {" + metadata + "}\nspec: {restartPolicy: Never, " + withSidecar("name: vault-agent") + "}"))
		if result := onNewCluster.Plan(owned, keys); len(result.Patch) > 0 || !strings.Contains(fmt.Sprint(result.NotWrapped), profile) {
			t.Errorf("in a pod of %s: %+v", profile, result)
		}
	}
}

func TestTheStartupProbeOfANativeSidecar(t *testing.T) {
	const (
		hold    = ", lastcall.dev/hold-workload: 'true'"
		appsOwn = "readinessProbe: {httpGet: {path: /v1.0/healthz, port: %d}}"
	)
	for _, tc := range []struct{ annotations, sidecar, want string }{
		{"", "name: db, readinessProbe: " + probe, "null"},
		{hold, "name: db, readinessProbe: " + probe, `{"tcpSocket":{"port":80},"timeoutSeconds":1,"periodSeconds":1,`},
		{"", "name: istio-proxy, readinessProbe: " + probe, `{"tcpSocket"`},
		{", config.linkerd.io/proxy-await: disabled", "name: linkerd-proxy, readinessProbe: " + probe, "null"},
		{"", "name: linkerd-proxy, lifecycle: {postStart: {exec: {command: [await]}}}, readinessProbe: " + probe, "null"},
		{hold, "name: daprd, " + fmt.Sprintf(appsOwn, 3501), `{"httpGet":{"path":"/v1.0/healthz/outbound","port":3501,"scheme":"HTTP"}`},
		// Istio has rewritten that probe, and would refuse the kubelet on Dapr's own port.
		{hold, "name: daprd, " + fmt.Sprintf(appsOwn, 15020), "null"},
	} {
		pod, _ := onNewCluster.inject(onlyMainWorks+", lastcall.dev/method: native"+tc.annotations, withSidecar(tc.sidecar))
		if got := string(must(json.Marshal(pod.Spec.InitContainers[0].StartupProbe))); !strings.HasPrefix(got, tc.want) {
			t.Errorf("%s%s: got %s", tc.sidecar, tc.annotations, got)
		}
	}
}

func TestASecondPassMendsWhatOtherWebhooksDidToANativeSidecar(t *testing.T) {
	want, _ := onNewCluster.inject(onlyMainWorks, withSidecar("name: istio-proxy, readinessProbe: "+probe))
	for name, damage := range map[string]func(*corev1.Pod){
		"dropped its restartPolicy": func(pod *corev1.Pod) { pod.Spec.InitContainers[0].RestartPolicy = nil },
		"injected it again": func(pod *corev1.Pod) {
			again := pod.Spec.InitContainers[0]
			again.RestartPolicy, again.StartupProbe = nil, nil
			pod.Spec.InitContainers[0].Image, pod.Spec.Containers = "stale", append(pod.Spec.Containers, again)
		},
	} {
		pod := want.DeepCopy()
		damage(pod)
		if mended, _ := onNewCluster.reinject(pod); !equality.Semantic.DeepEqual(mended, want) {
			t.Errorf("one %s, and we made %s", name, must(json.Marshal(mended)))
		}
	}
}

func TestNotesOnAPodThatCannotStart(t *testing.T) {
	stripped, _ := onNewCluster.inject(onlyMainWorks, withSidecar("name: db"))
	stripped.Spec.InitContainers[0].RestartPolicy = nil
	unpulled, _ := injected(onlyMainWorks, withSidecar("name: db, command: [db]"))
	unpulled.Status.InitContainerStatuses = []corev1.ContainerStatus{
		{
			Name: installerName, Image: "ours", State: corev1.ContainerState{
				Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"},
			},
		},
	}
	for pod, want := range map[*corev1.Pod]Note{
		stripped: {reason.NotWrapped, "removed its restartPolicy"}, unpulled: {reason.CannotPullInitd, `"ours"`},
	} {
		pod.Status.Phase = corev1.PodPending
		notes := NotesOn(pod)
		if len(notes) != 2 || notes[0].Reason != reason.MethodChosen || notes[1].Reason != want.Reason ||
			!strings.Contains(notes[1].Message, want.Message) {
			t.Errorf("got %q, want %q", notes, want)
		}
	}
}

func TestDefaultsReachThePlan(t *testing.T) {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{
		"lastcall.dev/sidecars": "db,absent", "lastcall.dev/command.db": "db", "lastcall.dev/wrap-workload": "true",
	}}}
	pod, result := onNewCluster.With(policy.Cluster{}.DefaultsIn(namespace)).inject("",
		"imagePullSecrets: [{name: theirs}], containers: [{name: main, command: [run]}, {name: no-command}, {name: db}]")
	if len(result.Warnings()) > 0 || !strings.Contains(flagsOf(pod, "main"), "--tombstone") ||
		fmt.Sprint(pod.Spec.ImagePullSecrets) != "[{theirs} {ours}]" {
		t.Errorf("%q: %s", result.Warnings(), must(json.Marshal(pod)))
	}
}

func TestTheChoicesNoteSaysWhatWasChanged(t *testing.T) {
	const proxy = "{name: istio-proxy, image: auto, readinessProbe: {tcpSocket: {port: 1}}}"
	for spec, wants := range map[string][]string{
		"containers: [{name: main}, " + proxy + "]": {
			"lastcall-install brings initd", "initd runs the command of istio-proxy;", "istio-proxy is ready, by a hook",
			"the new order istio-proxy, main", "kubectl.kubernetes.io/default-container",
		},
		"containers: [{name: main, command: [a]}, " + proxy + "]": {"the command of main, istio-proxy", "by a wrapper"},
		withSidecar("name: db"):                                   {"initContainers has the native sidecar db"},
	} {
		pod, _ := onNewCluster.inject(onlyMainWorks, spec)
		pod.Status.Phase = corev1.PodPending
		for _, want := range wants {
			if notes := NotesOn(pod); !strings.Contains(notes[0].Message, want) {
				t.Errorf("%s: want %q in %q", spec, want, notes)
			}
		}
	}
}
