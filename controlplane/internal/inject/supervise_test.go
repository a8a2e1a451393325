package inject

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/internal/names"
)

func TestHowASidecarIsSupervised(t *testing.T) {
	const liveness = "livenessProbe: {exec: {command: [x]}}"
	// A flag in want that starts with ! must be absent.
	for name, tc := range map[string]struct{ annotation, pod, sidecar, container, want string }{
		"by default": {
			want: "--restart --outlive=main --term-grace=30s --term-exit-code=0 --grace=30s " +
				"--termination-log=/dev/termination-log !--probe-grace !--liveness !--reruns",
		},
		"a guess is tried again": {want: "--guessed-from=dapr !--start-error-file"},
		"a known command is not": {sidecar: "command: [run], terminationMessagePath: /end", want: "--start-error-file=/end"},
		"Istio's exit with 0":    {container: "istio-proxy", want: "--restart-on-zero"},
		"which may be a pkill's": {pod: "shareProcessNamespace: true,", container: "istio-proxy", want: "--restart !--restart-on-zero"},
		"an earlier one that a probe restarts": {
			sidecar: liveness + ", restartPolicy: OnFailure", container: "istio-proxy", want: "--reruns=daprd",
		},
		"or a resize": {
			sidecar: "resizePolicy: [{restartPolicy: RestartContainer}]", container: "istio-proxy", want: "--reruns=daprd",
		},
		"the proxy":        {container: "istio-proxy", want: "--restart --outlive=daprd,main"},
		"no restarts":      {annotation: names.RestartSidecars + ": 'false'", want: "!--restart --term-exit-code=0"},
		"an unclear value": {annotation: names.RestartSidecars + ": maybe", want: "--restart"},
		"rules of its own": {
			sidecar: "restartPolicy: Never, restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [9]}}]",
			want:    "!--restart",
		},
		"a retry":             {sidecar: "restartPolicy: OnFailure", want: "--term-exit-code=143"},
		"no order":            {annotation: names.OrderShutdown + ": 'false'", sidecar: liveness, want: "!--outlive !--probe-grace"},
		"a probe of no port":  {sidecar: "livenessProbe: {timeoutSeconds: 5, httpGet: {port: none}}", want: "!--liveness"},
		"a probe":             {sidecar: liveness, want: `--probe-grace=30s --liveness={"exec":["x"]}`},
		"a probe's own grace": {sidecar: liveness + ", startupProbe: {terminationGracePeriodSeconds: 6}", want: "--probe-grace=6s"},
		"a hook": {
			sidecar: liveness + ", lifecycle: {preStop: {sleep: {seconds: 5}}}",
			want:    `--probe-grace=15s --pre-stop={"sleep":{"seconds":5}}`,
		},
		"a hook's text": {
			sidecar: "lifecycle: {preStop: {exec: {command: [$(A)]}}}", want: `--pre-stop={"exec":{"command":["$$(A)"]}}`,
		},
		"a stop signal":       {sidecar: "lifecycle: {stopSignal: SIGRTMIN+3}", want: "--stop-signal=37"},
		"a raised grace":      {pod: "terminationGracePeriodSeconds: 60,", want: "--grace=1m0s --term-grace=1m0s"},
		"but not for a proxy": {pod: "terminationGracePeriodSeconds: 60,", container: "istio-proxy", want: "--grace=10s"},
		"nor over ours":       {pod: "terminationGracePeriodSeconds: 60,", annotation: names.Grace + ": 10s", want: "--grace=10s"},
		"nor past the limit":  {pod: "terminationGracePeriodSeconds: 9223372036854775807,", want: "--grace=1h0m0s"},
		"a lowered grace":     {pod: "terminationGracePeriodSeconds: 0,", want: "--grace=10s --term-grace=2s"},
		"a moved message":     {sidecar: "terminationMessagePath: /tmp/end", want: "--termination-log=/tmp/end"},
		"its own hosts file":  {sidecar: "volumeMounts: [{name: hosts, mountPath: /etc/hosts}]", want: "--own-network"},
		"on the host network": {
			pod: "hostNetwork: true,", sidecar: "volumeMounts: [{name: hosts, mountPath: /etc/hosts}]", want: "!--own-network",
		},
	} {
		pod, _ := injected(names.Method+": initd, "+tc.annotation,
			tc.pod+"containers: [{name: main}, {name: istio-proxy}, {name: daprd, args: [/daprd], "+tc.sidecar+"}]")
		flags := flagsOf(pod, cmp.Or(tc.container, "daprd")) + " "
		for flag := range strings.FieldsSeq(tc.want) {
			absent, ok := strings.CutPrefix(flag, "!")
			if ok && strings.Contains(flags, absent) || !ok && !strings.Contains(flags, flag+" ") {
				t.Errorf("%s: want %s in %s", name, flag, flags)
			}
		}
	}
}

func TestTheControllerSendsTheGraceThatWasInjected(t *testing.T) {
	pod, _ := injected("", `terminationGracePeriodSeconds: 60, containers: [{name: main}, {name: istio-proxy, image: auto},
  {name: daprd, image: daprio/daprd, args: [/daprd]}]`)
	summary := policy.Summarize(pod, injector.Profiles)
	for _, sidecar := range summary.Sidecars() {
		if got, want := summary.GraceFor(sidecar), policy.ReadInitd(containerNamed(pod, sidecar.Name)).Grace; got != want {
			t.Errorf("%s: got %s, want %s", sidecar.Name, got, want)
		}
	}
}

func TestWhichContainersGetThePreStopHook(t *testing.T) {
	const containers = `containers: [{name: main, lifecycle: {preStop: {exec: {command: [save, $(A)]}}}}, {name: other},
  {name: odd, lifecycle: {preStop: {tcpSocket: {port: 1}}}}, {name: vault-agent, command: [/initd, --, vault]},
  {name: daprd, image: daprio/daprd, args: [/daprd]}, {name: istio-proxy, image: auto}]`
	hooked := func(pod *corev1.Pod) (list []string) {
		for _, c := range pod.Spec.Containers {
			if _, ours := policy.OurPreStop(&c); ours && mounts(&c, binMount) && mounts(&c, sharedMount) {
				list = append(list, c.Name)
			}
		}
		return list
	}

	pod, result := injected("", containers)
	if got := hooked(pod); !slices.Equal(got, []string{"main", "other", "vault-agent"}) {
		t.Errorf("%q have the hook", got)
	}
	got, _ := policy.OurPreStop(containerNamed(pod, "main"))
	if !reflect.DeepEqual(got.Then.Exec, &launch.ExecHook{Command: []string{"save", "$(A)"}}) {
		t.Errorf("main's own hook became %+v", got.Then)
	}
	if len(result.NotWrapped) != 1 || !strings.Contains(result.NotWrapped[0], "while odd stops") {
		t.Errorf("warnings: %q", result.NotWrapped)
	}
	pod, result = injected(names.OrderShutdown+": 'false'", containers)
	if len(hooked(pod))+len(result.NotWrapped) > 0 {
		t.Errorf("with no order, %q have the hook; warnings: %q", hooked(pod), result.NotWrapped)
	}
}

func TestOurPreStopHookDoesNotCostTheFastPath(t *testing.T) {
	pod, _ := injected(names.WrapWorkload+": 'true'",
		"containers: [{name: main, command: [run], restartPolicy: OnFailure, livenessProbe: {}}, {name: istio-proxy, image: auto}]")
	if flags := flagsOf(pod, "istio-proxy"); !strings.Contains(flags, `{"name":"main","restart":{"mode":"OnFailure"}}`) {
		t.Error(flags)
	}
}

func TestASidecarWithItsOwnInitdKeepsItsVariables(t *testing.T) {
	pod, _ := injected("", `containers: [{name: main}, {name: istio-proxy, image: auto}, {name: vault-agent, command: [/initd, --, vault],
  env: [{name: INITD_POD_UID, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.uid}}}]}]`)
	pod, _ = injector.reinject(pod)
	if len(containerNamed(pod, "vault-agent").Env) != 1 {
		t.Errorf("got %v", containerNamed(pod, "vault-agent").Env)
	}
}

func TestATombstoneDoesNotCountWhereANewSandboxRerunsItsContainer(t *testing.T) {
	const pod = `{metadata: {annotations: {lastcall.dev/wrap-workload: "true"}},
  spec: {restartPolicy: OnFailure, containers: [{name: main, command: [run], restartPolicy: Never}, {name: istio-proxy, image: auto}]}}`
	for imageVolume, mode := range map[bool]string{false: "Never", true: "Always"} {
		in := injector
		in.ImageVolume = imageVolume
		patched, _ := in.apply([]byte(pod))
		if flags := flagsOf(decode(patched), "istio-proxy"); !strings.Contains(flags, `"mode":"`+mode+`"`) {
			t.Errorf("want %s in %s", mode, flags)
		}
	}
}
