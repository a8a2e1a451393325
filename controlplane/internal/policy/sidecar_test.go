package policy

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestWhatTheSpecTellsOfInitd(t *testing.T) {
	for name, tc := range map[string]struct {
		command, args, portVariable string
		initd                       Initd
		port                        int
	}{
		"nothing":               {args: "--port=80", initd: UnknownInitd},
		"a swapped image":       {portVariable: "5000", initd: UnknownInitd, port: 5000},
		"injected":              {command: InjectedPath + " --port=5000 -- proxy", args: "--port=80", initd: InjectedInitd, port: 5000},
		"declared":              {command: "/initd --port 5000 -- proxy", portVariable: "6000", initd: DeclaredInitd, port: 5000},
		"its flags in args":     {command: "/initd", args: "--port=5000 -- proxy", initd: DeclaredInitd, port: 5000},
		"all of it in args":     {args: "/initd --port=5000 -- proxy", initd: DeclaredInitd, port: 5000},
		"the child's own port":  {command: "/initd proxy --port=80", initd: DeclaredInitd},
		"a port from elsewhere": {command: "/initd --port=$(PORT) -- proxy", portVariable: "6000", initd: DeclaredInitd},
	} {
		pod := newPod(container("istio-proxy", nil, func(c *corev1.Container) {
			c.Command, c.Args = strings.Fields(tc.command), strings.Fields(tc.args)
			c.Env = []corev1.EnvVar{{Name: "INITD_PORT", Value: tc.portVariable}}
		}))
		if got := Summarize(pod, profiles).Containers[0].Sidecar; got.Initd != tc.initd || got.Port != tc.port {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestASidecarReadsAnnotationsOnlyIfItMountsThem(t *testing.T) {
	for _, tc := range []struct {
		field, mount string
		want         bool
	}{{"metadata.annotations", "info", true}, {"metadata.labels", "info", false}, {"metadata.annotations", "other", false}} {
		pod := newPod(container("istio-proxy", nil, func(c *corev1.Container) { c.VolumeMounts = []corev1.VolumeMount{{Name: tc.mount}} }))
		items := []corev1.DownwardAPIVolumeFile{{FieldRef: &corev1.ObjectFieldSelector{FieldPath: tc.field}}}
		pod.Spec.Volumes = []corev1.Volume{
			{Name: "info", VolumeSource: corev1.VolumeSource{DownwardAPI: &corev1.DownwardAPIVolumeSource{Items: items}}},
		}
		if got := Summarize(pod, profiles).Containers[0].Sidecar.ReadsAnnotations; got != tc.want {
			t.Errorf("%+v: got %v", tc, got)
		}
	}
}

func TestPodsThatAreAlikeShareWhatTheirSidecarIs(t *testing.T) {
	sidecarOfAPod := func() *Sidecar {
		return Summarize(newPod(container("main", running), proxy), profiles).Sidecars()[0].Sidecar
	}
	if first, second := sidecarOfAPod(), sidecarOfAPod(); first != second {
		t.Error("each pod in the cache has a copy of its own")
	}
}
