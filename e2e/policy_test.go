//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/lastcall/lastcall/e2e/pods"
)

// These scenarios send dry runs as the controlplane, to see what the admission policy lets through.

var someDigest = "@sha256:" + strings.Repeat("a", 64)

func policyOnImages(s *scenario) {
	needs(s.T, 30, "ValidatingAdmissionPolicy")
	s.pod("pod", pods.Work("main", "-for=1h"))
	s.pod("server", pods.Work("main", "-for=1h"), func(pod *corev1.Pod) { pod.Spec.RestartPolicy = corev1.RestartPolicyAlways })
	patch := s.patchAsControlplane()
	withImage := func(image, more string) string {
		return `{"spec": {` + more + `"containers": [{"name": "main", "image": "` + image + `"}]}}`
	}
	eventually(s.T, func() error { return patch("pod", withImage(exitImage, "")) })

	s.Log("a verifier pins the image, and may say so")
	const verified = `{"metadata": {"annotations": {"kyverno.io/verify-images": "{}"}}`
	must(s.T, patch("pod", verified+","+withImage(exitImage+someDigest, "")[1:]))
	must(s.T, patch("pod", withImage("localhost/lastcall"+someDigest, "")))
	contains(s.T, fmt.Sprint(patch("pod", verified+"}")), "only the annotations")

	for _, refused := range [][2]string{
		{"server", withImage(exitImage, "")},
		{"pod", withImage("other", "")},
		{"pod", withImage("localhost/lastcall-other"+someDigest, "")},
		{"pod", withImage(exitImage, `"activeDeadlineSeconds": 1, `)},
	} {
		contains(s.T, fmt.Sprint(patch(refused[0], refused[1])), "to the exit image")
	}
}

func policyOnContainers(s *scenario) {
	needs(s.T, 30, "ValidatingAdmissionPolicy")
	working := pods.Work("main", "-until-released")
	s.pod("pod", working)
	s.pod("server", working, func(pod *corev1.Pod) { pod.Spec.RestartPolicy = corev1.RestartPolicyAlways })
	s.pod("host", working, func(pod *corev1.Pod) { pod.Spec.HostNetwork = true })
	config := rest.CopyConfig(kube.Config)
	config.Impersonate.UserName = "system:serviceaccount:lastcall:controlplane"
	client := kubernetes.NewForConfigOrDie(config).CoreV1().Pods(s.namespace)

	type container = corev1.EphemeralContainer
	signal := func(pod *corev1.Pod) (c container) {
		_, id, _ := strings.Cut(pods.Status(pod, "main").ContainerID, "://")
		c.Name, c.Image, c.TargetContainerName, c.SecurityContext = "lastcall-a", "localhost/lastcall:dev", "main", pods.Restricted(1000)
		c.Command = []string{"/initd", "rescue", "--container-id=" + id, "--quit-url=http://localhost:15020/quit", "--signal-group"}
		return c
	}
	rehearsal := func(pod *corev1.Pod) container {
		c := container{EphemeralContainerCommon: corev1.EphemeralContainerCommon(*pod.Spec.Containers[0].DeepCopy())}
		c.Name, c.Image = "lastcall-a", exitImage
		return c
	}
	add := func(name string, kind func(*corev1.Pod) container, edit func(*container)) error {
		added := kind(s.running(name))
		edit(&added)
		encoded, _ := json.Marshal(added)
		_, err := client.Patch(s.Context(), name, types.StrategicMergePatchType,
			fmt.Appendf(nil, `{"spec": {"ephemeralContainers": [%s]}}`, encoded),
			metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}, "ephemeralcontainers")
		return err
	}
	refused := func(what string, err error) {
		if !strings.Contains(fmt.Sprint(err), "denied request: Lastcall") {
			s.Errorf("%s: %v", what, err)
		}
	}

	unchanged := func(*container) {}
	mount := []corev1.VolumeMount{{Name: "main-podinfo", MountPath: "/other"}}
	for _, kind := range []func(*corev1.Pod) container{signal, rehearsal} {
		must(s.T, add("pod", kind, unchanged))
		must(s.T, add("pod", kind, func(c *container) { c.Image += someDigest }))
		refused("a pod that never finishes", add("server", kind, unchanged))
		for what, edit := range map[string]func(*container){
			"another image":   func(c *container) { c.Image = pods.Image },
			"another command": func(c *container) { c.Command = []string{"/initd", "--", "/controlplane"} },
			"arguments":       func(c *container) { c.Args = []string{"--kill-after=1s"} },
			"a terminal":      func(c *container) { c.Stdin = true },
			"a variable":      func(c *container) { c.Env = pods.Variables("A=b") },
			"a Secret":        func(c *container) { fromSecret((*corev1.Container)(&c.EphemeralContainerCommon)) },
			"a mount":         func(c *container) { c.VolumeMounts = append(c.VolumeMounts, mount...) },
			"no limits":       func(c *container) { c.SecurityContext = nil },
			"root":            func(c *container) { c.SecurityContext.RunAsUser = new(int64(0)) },
			"a capability":    func(c *container) { c.SecurityContext.Capabilities.Add = []corev1.Capability{"SYS_PTRACE"} },
			"no seccomp":      func(c *container) { c.SecurityContext.SeccompProfile.Type = corev1.SeccompProfileTypeUnconfined },
			"privileges": func(c *container) {
				c.SecurityContext.Privileged, c.SecurityContext.AllowPrivilegeEscalation = new(true), nil
			},
		} {
			refused(what, add("pod", kind, edit))
		}
	}
	refused("the node's loopback", add("host", signal, unchanged))
	for _, flag := range []string{
		"--quit-url=http://example.invalid/", "--quit-url=http://localhost@example.invalid/", "--quit-url=http://localhost.invalid/",
		"--container-id=" + strings.Repeat("a", 64), "--kill-after=1s",
	} {
		refused(flag, add("pod", signal, func(c *container) { c.Command = append(c.Command, flag) }))
	}
}
