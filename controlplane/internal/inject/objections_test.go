package inject

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
)

const (
	noEscalation = "securityContext: {allowPrivilegeEscalation: false}"
	uploader     = "{name: uploader, restartPolicy: Always}"
)

func withDB(fields string) string { return withSidecar("name: db, command: [db], " + fields) }

// Each of these is made native where that is possible, is left as it is elsewhere, and gets initd with a warning if it asks.
func TestObjectionsToInitd(t *testing.T) {
	private := func(in *Injector) {
		in.PullSecrets, in.OwnPullSecrets = nil, []corev1.LocalObjectReference{{Name: "pull"}}
	}
	for name, tc := range map[string]struct {
		spec      string
		configure func(*Injector)
		want      reason.Reason
	}{
		"a private image":        {meshed + ", imagePullSecrets: [{name: another}]", private, "NoPullSecret"},
		"whose Secret it names":  {meshed + ", imagePullSecrets: [{name: pull}]", private, ""},
		"whose Secret we add":    {meshed, func(in *Injector) { private(in); in.PullSecrets = []string{"added"} }, ""},
		"a pull that is failing": {meshed, func(in *Injector) { in.FailingPod = "earlier" }, "PullFails"},

		"no escalation": {withDB(noEscalation), nil, "FileCapabilities"},
		"one added": {
			withDB("securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL], add: [A]}}"), nil, "FileCapabilities",
		},
		"all dropped":   {withDB("securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [all]}}"), nil, ""},
		"as root":       {withDB(noEscalation) + ", securityContext: {runAsUser: 0}", nil, ""},
		"a known image": {withSidecar("name: linkerd-proxy, image: linkerd/proxy, " + noEscalation), nil, ""},
		"one that only the operator knows": {withSidecar("name: db, image: db, " + noEscalation), func(in *Injector) {
			in.Profiles, _ = profile.Load(strings.NewReader("- {name: db, images: [library/db], entrypoint: [db]}"))
		}, "FileCapabilities"},

		"little memory": {withDB("resources: {limits: {memory: 16Mi}}"), nil, "TightMemory"},
		"more":          {withDB("resources: {limits: {memory: 17Mi}}"), nil, ""},

		"a native sidecar":     {meshed + ", initContainers: [" + uploader + "]", nil, "OwnNativeSidecar"},
		"and no proxy":         {withDB("") + ", initContainers: [" + uploader + "]", nil, ""},
		"one that is a proxy ": {meshed + ", initContainers: [{name: linkerd-proxy, restartPolicy: Always}]", nil, ""},
	} {
		plan := func(nativeSidecars bool, method string) Result {
			in := injector
			if in.NativeSidecars = nativeSidecars; tc.configure != nil {
				tc.configure(&in)
			}
			_, result := in.inject(onlyMainWorks+", lastcall.dev/method: "+method, tc.spec)
			return result
		}
		onNew, onOld, asked := plan(true, "auto"), plan(false, "auto"), plan(true, "initd")
		warned := strings.Contains(fmt.Sprint(asked.Warnings()), "although")
		if asked.Choice.Method != policy.MethodInitd || warned != (tc.want != "") {
			t.Errorf("%s, under the method initd: %+v", name, asked)
		}
		if tc.want == "" {
			if onNew.Choice.Reason != reason.EntrypointsCertain || onOld.Choice.Reason != reason.EntrypointsCertain {
				t.Errorf("%s: got %s, and %s", name, onNew.Choice, onOld.Choice)
			}
			continue
		}
		if onNew.Choice.Method != policy.MethodNative || onNew.Choice.Reason != tc.want {
			t.Errorf("%s: got %s", name, onNew.Choice)
		}
		if len(onOld.Patch) > 0 || !strings.Contains(fmt.Sprint(onOld.NotWrapped), onNew.Choice.because()) {
			t.Errorf("%s, with no native sidecars: %+v", name, onOld)
		}
	}
}

func TestAProxyGoesAheadOfThePodsOwnNativeSidecar(t *testing.T) {
	const (
		sidecars = "containers: [{name: main}, {name: db}, {name: istio-proxy, image: auto, volumeMounts: [{name: v}]}], "
		setUp    = "{name: set-up, volumeMounts: [{name: v}]}"
	)
	for _, tc := range []struct{ inits, volume, want string }{
		{"{name: first}, " + uploader + ", {name: istio-init}", "emptyDir", "[first istio-proxy uploader istio-init db]"},
		{setUp + ", " + uploader, "emptyDir", "[set-up istio-proxy uploader db]"},
		{uploader + ", " + setUp, "secret", "[istio-proxy uploader set-up db]"},
		// The proxy could not start ahead of these.
		{uploader + ", " + setUp, "emptyDir", "[uploader set-up]"},
		{uploader + ", {name: istio-validation}", "emptyDir", "[uploader istio-validation]"},
	} {
		pod, _ := onNewCluster.inject(onlyMainWorks, sidecars+"initContainers: ["+tc.inits+"], volumes: [{name: v, "+tc.volume+": {}}]")
		if got := fmt.Sprint(podspec.Names(pod.Spec.InitContainers)); got != tc.want {
			t.Errorf("%s: got %s", tc.inits, got)
		}
		if again := onNewCluster.Plan(pod, keys); len(again.Patch) > 0 {
			t.Errorf("%s: a second pass gives %+v", tc.inits, again)
		}
	}
}

func TestMeshesThatCannotServeANativeSidecar(t *testing.T) {
	const (
		linkerd     = "name: linkerd-proxy, image: 'linkerd/proxy:"
		istio       = "name: istio-proxy, image: 'localhost:5000/istio/proxyv2:"
		consul      = "name: consul-dataplane, image: hashicorp/consul-dataplane, readinessProbe: {httpGet: {port: 80}}"
		transparent = "consul.hashicorp.com/transparent-proxy-status: enabled"
		probed      = ", livenessProbe: {httpGet: {port: 20300}}"
	)
	for _, tc := range []struct {
		annotations, proxy, db, init string
		want                         reason.Reason
	}{
		{proxy: linkerd + "stable-2.14.10'", init: "linkerd-network-validator", want: "OldCNIPlugin"},
		{proxy: linkerd + "edge-24.3.2'", want: "OldCNIPlugin"},
		{annotations: "linkerd.io/proxy-version: stable-2.13.1", proxy: linkerd + "x@sha256:0'", want: "OldCNIPlugin"},
		{proxy: linkerd + "stable-2.14.10'", init: "linkerd-init", want: reason.EntrypointUncertain},
		{proxy: linkerd + "edge-24.11.8'", init: "linkerd-network-validator", want: reason.EntrypointUncertain},
		{proxy: istio + "1.18.7-distroless'", init: "istio-validation", want: "OldCNIPlugin"},
		{proxy: istio + "1.18.7'", init: "istio-init", want: reason.EntrypointUncertain},
		{proxy: istio + "1.19.0'", init: "istio-validation", want: reason.EntrypointUncertain},
		{annotations: transparent, proxy: consul, db: probed, want: "MeshServesProbes"},
		{annotations: transparent, proxy: consul, want: reason.EntrypointUncertain},
		{proxy: consul, db: probed, want: reason.EntrypointUncertain},
	} {
		spec := withSidecar(tc.proxy+"}, {name: db"+tc.db) + ", initContainers: [{name: '" + tc.init + "'}]"
		pod, result := onNewCluster.inject(onlyMainWorks+", "+tc.annotations, spec)
		if stayed := len(pod.Spec.Containers) == 3; result.Choice.Reason != tc.want || stayed == (tc.want == reason.EntrypointUncertain) {
			t.Errorf("%+v: got %s", tc, result.Choice)
		}
	}
}

func TestAnOwnerThatReadsTheFirstContainerStillFindsTheWorkThere(t *testing.T) {
	for _, metadata := range []string{
		"labels: {ray.io/is-ray-node: 'yes'}", "labels: {kubevirt.io.virt-export-service: a}",
		"annotations: {instrumentation.opentelemetry.io/inject-java: 'true'}",
	} {
		text := []byte("metadata: {" + metadata + "}\nspec: {restartPolicy: Never, " + meshed + "}")
		if _, result := onNewCluster.apply(text); result.Choice.Reason != "OwnerReadsFirstContainer" {
			t.Errorf("%s: got %s", metadata, result.Choice)
		}
		patched, result := injector.apply(text)
		containers := decode(patched).Spec.Containers
		if containers[0].Name != "main" || hasOurPostStart(containers[1]) || !policy.RunsOurInitd(containers[1].Command) ||
			!strings.Contains(fmt.Sprint(result.NotWrapped), "cannot hold main") {
			t.Errorf("%s, with no native sidecars: %s", metadata, patched)
		}
	}
}

func TestAWorkloadThatWouldLoseFileCapabilitiesIsNotWrapped(t *testing.T) {
	for _, annotations := range []string{"", "lastcall.dev/wrap-workload: 'true'"} {
		pod, _ := injected(annotations, "containers: [{name: main, command: [ping], "+noEscalation+"}, {name: istio-proxy, image: auto}]")
		if policy.RunsOurInitd(containerNamed(pod, "main").Command) || !hasOurPostStart(pod.Spec.Containers[0]) {
			t.Errorf("with %q, it is not held by the hook alone: %v", annotations, pod.Spec.Containers)
		}
	}
}

func TestTheNumberOfContainersIsLimited(t *testing.T) {
	if sentence := reason.TooManySidecars.Say(); !strings.Contains(sentence, fmt.Sprintf(" %d ", maxWrapped)) {
		t.Errorf("%q does not give the limit", sentence)
	}
	for _, tc := range []struct {
		sidecars int
		method   string
		want     string
	}{
		{maxWrapped, "auto", "Injected initd"}, {maxWrapped + 1, "auto", "Injected native"}, {maxWrapped + 1, "initd", "NotWrapped "},
		{policy.MaxContainers - 1, "auto", "Injected native"}, {policy.MaxContainers, "auto", "TooLarge "},
	} {
		containers := []string{"{name: main}"}
		for i := range tc.sidecars {
			containers = append(containers, fmt.Sprintf("{name: s%d, command: [a]}", i))
		}
		spec := "containers: [" + strings.Join(containers, ", ") + "]"
		pod, result := onNewCluster.inject(onlyMainWorks+", lastcall.dev/method: "+tc.method, spec)
		if got := fmt.Sprint(result.Decision, " ", result.Choice.Method); got != tc.want || len(onNewCluster.Plan(pod, keys).Patch) > 0 {
			t.Errorf("%+v: got %q", tc, got)
		}
	}
}

func TestWhatInitdIsToldOfSignalsAndExitCodes(t *testing.T) {
	const fastPath = "lastcall.dev/wrap-workload: 'true'"
	unreadable := injector
	unreadable.ReadJob = func() *policy.Job { return nil }
	for name, tc := range map[string]struct {
		in                         Injector
		annotations, sidecar, flag string
		want                       bool
	}{
		"a profile says how to stop it": {injector, "", "image: daprio/daprd, args: [/daprd]", "--always-signal", true},
		"a script in that image":        {injector, "", "image: daprio/daprd, command: [sh, -c, flush]", "--always-signal", false},
		"the fast path":                 {injector, fastPath, "command: [db]", "--pass-on-failure", true},
		"a rule for the sidecar": {
			injector.inJobWith("onExitCodes: {containerName: db}"), fastPath, "command: [db]", "--pass-on-failure", false,
		},
		"a Job that cannot be read":    {unreadable, fastPath, "command: [db]", "--pass-on-failure", false},
		"a sidecar that would restart": {injector, fastPath, "command: [db], restartPolicy: OnFailure", "--pass-on-failure", false},
	} {
		pod, _ := tc.in.inject(onlyMainWorks+", "+tc.annotations, withSidecar("name: db, "+tc.sidecar))
		if flags := flagsOf(pod, "db"); strings.Contains(flags, tc.flag) != tc.want {
			t.Errorf("%s: the flags are %s", name, flags)
		}
	}
}

func TestAStoredManifestKeepsItsInitd(t *testing.T) {
	for _, fields := range []string{noEscalation, "resources: {limits: {memory: 16Mi}}"} {
		stored, _ := injector.inject(onlyMainWorks+", lastcall.dev/method: initd", withDB(fields))
		delete(stored.Annotations, "lastcall.dev/method")
		newer := injector
		newer.Image = "lastcall:newer"
		if _, result := newer.reinject(stored); result.Choice.Reason != reason.EntrypointsCertain {
			t.Errorf("%s: got %s", fields, result.Choice)
		}
		// On our second pass over a new pod, the field may have come from another webhook.
		if pod, _ := injector.reinject(stored); looksInjected(pod) {
			t.Errorf("%s: a new pod keeps initd", fields)
		}
	}
}
