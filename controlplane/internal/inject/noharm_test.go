package inject

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

const meshed = "containers: [{name: main}, {name: istio-proxy, image: auto}]"

func TestPodsThatMayRunOnWindowsAreLeftAlone(t *testing.T) {
	required := func(terms ...string) string {
		return "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [" +
			strings.Join(terms, "]}, {matchExpressions: [") + "]}]}}}"
	}
	const (
		windows   = "{key: kubernetes.io/os, operator: In, values: [windows]}"
		linux     = "{key: kubernetes.io/os, operator: In, values: [linux]}"
		tolerates = ", tolerations: [{key: os, value: Windows}]"
	)
	for fields, leftAlone := range map[string]bool{
		"os: {name: windows}":                                               true,
		"nodeSelector: {kubernetes.io/os: windows}":                         true,
		"nodeSelector: {beta.kubernetes.io/os: windows}":                    true,
		"nodeSelector: {node.kubernetes.io/windows-build: 10.0.20348}":      true,
		"securityContext: {windowsOptions: {runAsUserName: ContainerUser}}": true,
		required(windows):        true,
		required(linux, windows): true,
		required("{key: kubernetes.io/os, operator: In, values: [linux, windows]}"): true,
		required("{key: kubernetes.io/os, operator: NotIn, values: [linux]}"):       true,
		"affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{preference: {matchExpressions: [" + windows +
			"]}}]}}": true,
		"nodeSelector: {disk: fast}" + tolerates: true,

		"tolerations: [{operator: Exists}]":                                         false,
		"os: {name: linux}" + tolerates:                                             false,
		"nodeSelector: {kubernetes.io/os: linux}" + tolerates:                       false,
		required(linux) + tolerates:                                                 false,
		required("{key: kubernetes.io/os, operator: NotIn, values: [windows]}"):     false,
		required("{key: node.kubernetes.io/windows-build, operator: DoesNotExist}"): false,
	} {
		if _, result := injected("", meshed+", "+fields); (len(result.Patch) == 0) != leftAlone {
			t.Errorf("%s: got %s", fields, result.Decision)
		}
	}
}

func TestTheInstallerCostsThePodNothing(t *testing.T) {
	for name, tc := range map[string]struct {
		main, proxy, want string
		medium            corev1.StorageMedium
	}{
		"no resources": {main: "{}", proxy: "{}", want: "{}"},
		"every kind is borrowed": {
			main: "{}", proxy: "{requests: {cpu: 1m, ephemeral-storage: 1Mi}, limits: {hugepages-2Mi: 2Mi}}",
			want: "{requests: {cpu: 1m, ephemeral-storage: 1Mi}, limits: {hugepages-2Mi: 2Mi}}",
		},
		"disk is limited": {main: "{limits: {ephemeral-storage: 50Mi}}", proxy: "{}", want: "{}", medium: corev1.StorageMediumMemory},
		"and the sidecar is small": {
			main: "{limits: {ephemeral-storage: 50Mi, memory: 1Gi}}", proxy: "{requests: {memory: 8Mi}, limits: {cpu: 1, memory: 8Mi}}",
			want: "{limits: {cpu: 1, memory: 1Gi}}", medium: corev1.StorageMediumMemory,
		},
		"no container has the memory": {
			main: "{limits: {ephemeral-storage: 50Mi, memory: 16Mi}}", proxy: "{limits: {memory: 8Mi}}", want: "{limits: {memory: 8Mi}}",
		},
	} {
		pod, _ := injected("lastcall.dev/method: initd",
			"containers: [{name: main, resources: "+tc.main+"}, {name: istio-proxy, image: auto, resources: "+tc.proxy+"}]")
		want := decode([]byte("spec: {resources: " + tc.want + "}")).Spec.Resources
		got, medium := pod.Spec.InitContainers[0].Resources, pod.Spec.Volumes[0].EmptyDir.Medium
		if !equality.Semantic.DeepEqual(&got, want) || medium != tc.medium {
			t.Errorf("%s: got %v, and the medium %q", name, got, medium)
		}
	}
}

func TestASeccompProfileIsSetOnlyWhereThereIsOne(t *testing.T) {
	const profile = "securityContext: {seccompProfile: {type: RuntimeDefault}}"
	for spec, want := range map[string]bool{
		meshed: false,
		"containers: [{name: main, " + profile + "}, {name: istio-proxy, image: auto}]": false,
		"containers: [{name: main}, {name: istio-proxy, image: auto, " + profile + "}]": true,
		meshed + ", " + profile: true,
	} {
		if pod, _ := injected("", spec); (pod.Spec.InitContainers[0].SecurityContext.SeccompProfile != nil) != want {
			t.Errorf("%s: want %v", spec, want)
		}
	}
}

func TestWhatIsWrittenToAnnotations(t *testing.T) {
	const (
		linkerdSkip = "config.linkerd.io/skip-inbound-ports"
		linkerd     = "containers: [{name: main}, {name: linkerd-proxy, image: linkerd/proxy}]"
	)
	for name, tc := range map[string]struct{ annotation, spec, key, want string }{
		"our volumes may be evicted": {
			safeToEvictAnnotation + ": cache", meshed, safeToEvictAnnotation, "cache,lastcall-bin,lastcall-tombstones",
		},
		"Linkerd's CNI plugin":  {"", linkerd, linkerdSkip, ""},
		"the same, with a list": {linkerdSkip + ": '22'", linkerd, linkerdSkip, "22,4290"},
		"Linkerd's init container": {
			"", linkerd + ", initContainers: [{name: linkerd-init, args: [--inbound-ports-to-ignore, '4190']}]", linkerdSkip, "4290",
		},
		"another first port": {"lastcall.dev/port: '5000'", meshed, istioSkip, "5000"},
		"a port that only a probe names": {
			"", "containers: [{name: main, readinessProbe: {grpc: {port: 4290}}}, {name: istio-proxy, image: auto}]", istioSkip, "4291",
		},
		"a native proxy": {
			"", "containers: [{name: main}, {name: daprd, image: daprio/daprd, args: [/daprd]}], " +
				"initContainers: [{name: istio-proxy, image: auto, restartPolicy: Always}]",
			istioSkip, "4290",
		},
	} {
		if pod, _ := injected(tc.annotation, tc.spec); pod.Annotations[tc.key] != tc.want {
			t.Errorf("%s: got %q, want %q", name, pod.Annotations[tc.key], tc.want)
		}
	}
}

func TestOnTheHostNetworkThePortAnnotationMovesTheWholeRange(t *testing.T) {
	pod, _ := injected("lastcall.dev/port: '5000'", meshed+", hostNetwork: true")
	if ports := policy.Summarize(pod, injector.Profiles).Sidecars()[0].Sidecar.Ports(); ports[0] != 5000 || len(ports) != 8 {
		t.Errorf("got %v", ports)
	}
}
