package inject

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/launch"
)

func TestHowTheWorkloadIsHeld(t *testing.T) {
	const (
		main    = "{name: main, command: [run]}"
		proxy   = "{name: istio-proxy, image: auto}"
		theirs  = "lifecycle: {postStart: {exec: {command: [theirs]}}}"
		holdAll = "lastcall.dev/hold-workload: 'true'"
	)
	// In want, a container is followed by those that it waits for by itself, and by ! if it has our hook.
	for name, tc := range map[string]struct{ annotation, containers, want, warning string }{
		"a command in the spec": {containers: main + "," + proxy, want: "main<istio-proxy istio-proxy"},
		"no command":            {containers: "{name: main}," + proxy, want: "istio-proxy! main"},
		"a liveness probe":      {containers: "{name: main, command: [run], livenessProbe: {}}," + proxy, want: "istio-proxy! main"},
		"a startup probe":       {containers: "{name: main, command: [run], startupProbe: {}}," + proxy, want: "istio-proxy! main"},
		"a postStart hook":      {containers: "{name: main, command: [run], " + theirs + "}," + proxy, want: "istio-proxy! main"},
		"file capabilities": {
			containers: "{name: main, command: [run], securityContext: {allowPrivilegeEscalation: false, capabilities: " +
				"{add: [NET_RAW]}}}," + proxy,
			want: "istio-proxy! main",
		},
		"only the second needs the hook": {containers: main + ",{name: other}," + proxy, want: "main<istio-proxy istio-proxy! other"},
		"a helper needs the network": {
			containers: main + ",{name: daprd, image: daprio/daprd, args: [/daprd]}," + proxy,
			want:       "main<istio-proxy daprd<istio-proxy istio-proxy",
		},
		"a helper with a liveness probe": {
			containers: main + ",{name: daprd, image: daprio/daprd, args: [/daprd], livenessProbe: {}}," + proxy,
			want:       "main<istio-proxy istio-proxy! daprd",
		},
		"held for a helper too": {
			annotation: holdAll, containers: main + ",{name: daprd, image: daprio/daprd, args: [/daprd]}," + proxy,
			want: "main<daprd<istio-proxy daprd<istio-proxy istio-proxy",
		},
		"two hooks": {
			annotation: holdAll, containers: "{name: daprd, image: daprio/daprd, args: [/daprd]},{name: main}," + proxy,
			want: "istio-proxy! daprd! main",
		},
		"a proxy that is not ours starts before a hook": {
			annotation: holdAll,
			containers: "{name: main},{name: daprd, image: daprio/daprd, args: [/daprd]}," +
				"{name: istio-proxy, command: [/initd, --, pilot-agent]}",
			want: "istio-proxy daprd! main",
		},

		"the mesh holds": {containers: "{name: istio-proxy, image: auto, " + theirs + "}," + main, want: "istio-proxy main"},
		"Linkerd was told no": {
			annotation: "config.linkerd.io/proxy-await: disabled", containers: "{name: main},{name: linkerd-proxy, image: linkerd/proxy}",
			want: "main linkerd-proxy",
		},
		"Istio was told no": {
			annotation: `proxy.istio.io/config: '{"holdApplicationUntilProxyStarts": false}'`, containers: main + "," + proxy,
			want: "main istio-proxy",
		},
		"the same in YAML": {
			annotation: `proxy.istio.io/config: "concurrency: 1\nholdApplicationUntilProxyStarts: False"`,
			containers: main + "," + proxy, want: "main istio-proxy",
		},
		"only in a comment": {
			annotation: `proxy.istio.io/config: "# holdApplicationUntilProxyStarts: false"`, containers: main + "," + proxy,
			want: "main<istio-proxy istio-proxy",
		},
		"we were told no": {annotation: "lastcall.dev/hold-workload: 'no'", containers: "{name: main}," + proxy, want: "main istio-proxy"},
		"our annotation wins": {
			annotation: "config.linkerd.io/proxy-await: disabled, " + holdAll,
			containers: main + ",{name: linkerd-proxy, image: linkerd/proxy}", want: "main<linkerd-proxy linkerd-proxy",
		},
		"its hook comes late": {
			containers: main + ",{name: istio-proxy, image: auto, " + theirs + "}", want: "main<istio-proxy istio-proxy",
		},
		"and ours cannot join": {
			containers: "{name: main},{name: istio-proxy, image: auto, " + theirs + "}",
			want:       "main istio-proxy", warning: "hook of its own",
		},
		"nothing says when": {
			annotation: holdAll, containers: main + ",{name: vault-agent, command: [vault]}", want: "main vault-agent",
			warning: "readiness probe",
		},
	} {
		pod, result := injected(tc.annotation, "containers: ["+tc.containers+"]")
		var got []string
		for _, c := range pod.Spec.Containers {
			parts := []string{c.Name}
			for _, file := range holdOf(c).Files {
				parts = append(parts, strings.TrimSuffix(strings.TrimPrefix(file, sharedMount.MountPath+"/"), ".ready"))
			}
			description := strings.Join(parts, "<")
			if ourPostStart(&c) != nil {
				description += "!"
			}
			got = append(got, description)
		}
		warnings := strings.Join(result.NotWrapped, "\n")
		if strings.Join(got, " ") != tc.want || !strings.Contains(warnings, tc.warning) || tc.warning == "" && warnings != "" {
			t.Errorf("%s: got %q with warnings %q, want %q", name, got, warnings, tc.want)
		}
	}
}

func holdOf(c corev1.Container) launch.Hold {
	if len(c.Command) < 2 || c.Command[1] != launch.AwaitCommand {
		return policy.ReadInitd(&c).Hold
	}
	await, _, _, _ := launch.ParseAwait(c.Command[2:], func(string) string { return "" })
	return await.Hold
}

func TestTheSidecarsProbesDecideWhenItIsReady(t *testing.T) {
	for probes, want := range map[string][]launch.Probe{
		"readinessProbe: {httpGet: {port: admin, path: 'up?a=1,2', scheme: HTTPS, httpHeaders: [{name: host, value: $(A)}]}}": {{
			URLs: []string{"https://localhost:81/up?a=1,2", "https://pod-ip:81/up?a=1,2"}, Headers: map[string][]string{"Host": {"$(A)"}},
		}},
		"readinessProbe: {tcpSocket: {host: '::1', port: 82}, timeoutSeconds: 9}": {{URLs: []string{"tcp://[::1]:82"}, TimeoutSeconds: 9}},
		"readinessProbe: {grpc: {port: 83, service: cache}}, startupProbe: {exec: {command: [test, $(A), $$(A), $(B)]}}": {
			{Exec: []string{"test", `"a"`, "$(A)", "$(B)"}},
			{URLs: []string{"grpc://localhost:83", "grpc://pod-ip:83"}, Service: "cache"},
		},
		"readinessProbe: {tcpSocket: {port: undeclared}}": nil,
	} {
		pod, _ := injected("lastcall.dev/hold-workload: 'true'", `containers: [{name: main}, {name: vault-agent, command: [vault],
			ports: [{name: admin, containerPort: 81}], env: [{name: A, value: '"a"'}], `+probes+"}]")
		sidecar := containerNamed(pod, "vault-agent")
		got := settingsOf(sidecar).Readiness
		knowsPodIP := slices.ContainsFunc(sidecar.Env, func(e corev1.EnvVar) bool { return exposes(e, podIPVariable) })
		if !reflect.DeepEqual(got.Probes, want) || knowsPodIP != needsPodIP(want) {
			t.Errorf("%s: got %+v in %v", probes, got.Probes, sidecar.Env)
		}
	}
}

func TestAHookThatWasMovedBehindTheWorkloadIsReported(t *testing.T) {
	pod, _ := injected("", "containers: [{name: main}, {name: istio-proxy, image: auto}]")
	if warnings := NotesOn(pod); slices.Contains(warnings, Note{reason.NotWrapped, lostHoldWarning}) {
		t.Errorf("got %q before the move", warnings)
	}
	slices.Reverse(pod.Spec.Containers)
	if warnings := NotesOn(pod); !slices.Contains(warnings, Note{reason.NotWrapped, lostHoldWarning}) {
		t.Errorf("got %q", warnings)
	}
}
