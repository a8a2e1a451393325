// Package pods builds the pods of the scenarios, out of the stand-in programs.
package pods

import (
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The stand-in images, beside the meshes'. Image has no entrypoint.
const (
	Image         = "localhost/standin:dev"
	InjectorImage = "localhost/standin-injector:dev"
	GrpcurlImage  = "localhost/grpcurl:dev"
	// NopImage exits 0 whatever its arguments, as the image does that Tekton swaps in.
	NopImage = "localhost/standin-nop:dev"
	// QuitImage is Image with the stop signal SIGQUIT.
	QuitImage    = "localhost/standin-quit:dev"
	HAProxyImage = "localhost/haproxy:dev"
	// ShipperImage runs `standin agent` with the container's args, by an entrypoint that no built-in profile knows.
	ShipperImage = "localhost/standin-shipper:dev"
	// VaultImage is the same under a name and an entrypoint that a built-in profile does know.
	VaultImage = "localhost/standin/hashicorp/vault:dev"
	// OwnUserImage is the stand-in for Istio's proxy, with the user 4242.
	OwnUserImage = "localhost/standin-istio:own-user"
	// CloudSQLImage is Image under the name of Cloud SQL's first proxy.
	CloudSQLImage = "localhost/standin/cloudsql-docker/gce-proxy:dev"
)

// CapableShell is a shell in Image that has a file capability.
const CapableShell = "/bin/capable-sh"

// PrintCapabilities is a script that prints the capabilities of its own shell.
const PrintCapabilities = `while read key value; do if [ $key = CapEff: ]; then echo $value; fi; done </proc/self/status`

// BindsLowPorts is what PrintCapabilities prints in CapableShell.
const BindsLowPorts = "0000000000000400"

// LostProxy is the exit code of a workload whose proxy was stopped under it.
const LostProxy = 99

// Working is what a workload with -announce logs once it has begun.
const Working = "at work"

// Option adjusts a pod.
type Option func(*corev1.Pod)

// New returns a pod with restartPolicy Never.
func New(name string, options ...Option) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{}},
		Spec:       corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, AutomountServiceAccountToken: new(false)},
	}
	for _, option := range options {
		option(pod)
	}
	return pod
}

// Job wraps pod in a Job that tries one pod only, but lets its containers retry.
func Job(pod *corev1.Pod) *batchv1.Job {
	retries := int32(0)
	if pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure {
		retries = 20
	}
	return &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name},
		Spec: batchv1.JobSpec{BackoffLimit: &retries, Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels, Annotations: pod.Annotations}, Spec: pod.Spec,
		}},
	}
}

// Work adds a container that runs `standin work`. With -until-released it waits for the annotation "release".
func Work(name, flags string) Option {
	return func(pod *corev1.Pod) {
		c := Standin(name, "work "+strings.Replace(flags, "-until-released", "-until-released=/podinfo/annotations", 1))
		if strings.Contains(flags, "oom") {
			c.Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("32Mi")}
		}
		if strings.Contains(flags, "-until-released") {
			pod.Spec.Volumes = append(pod.Spec.Volumes, annotationsVolume(name+"-podinfo"))
			c.VolumeMounts = []corev1.VolumeMount{{Name: name + "-podinfo", MountPath: "/podinfo"}}
		}
		pod.Spec.Containers = append(pod.Spec.Containers, c)
	}
}

// Standin returns a container that runs one of the stand-in programs.
func Standin(name, command string) corev1.Container {
	return corev1.Container{
		Name: name, Image: Image, Command: append([]string{"/standin"}, strings.Fields(command)...), SecurityContext: Restricted(1000),
	}
}

// With adds a container.
func With(container corev1.Container) Option {
	return func(pod *corev1.Pod) { pod.Spec.Containers = append(pod.Spec.Containers, container) }
}

// Annotate sets an annotation.
func Annotate(key, value string) Option {
	return func(pod *corev1.Pod) { pod.Annotations[key] = value }
}

// Label sets a label.
func Label(key, value string) Option {
	return func(pod *corev1.Pod) { metav1.SetMetaDataLabel(&pod.ObjectMeta, key, value) }
}

// Proxy adds to the stand-in proxy's flags.
func Proxy(flags string) Option {
	return func(pod *corev1.Pod) { pod.Annotations[ProxyFlags] += " " + flags }
}

// OnFailure sets that restartPolicy.
func OnFailure(pod *corev1.Pod) { pod.Spec.RestartPolicy = corev1.RestartPolicyOnFailure }

// Firewall makes initd's ports DROP or REJECT whatever comes from outside the pod.
func Firewall(action string) Option {
	return func(pod *corev1.Pod) {
		c := netAdmin("firewall")
		c.Command = []string{"/standin", "firewall", action}
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, c)
	}
}

// Capable has a container run a script in CapableShell, as a user who has no capability otherwise and may gain none.
func Capable(c *corev1.Container, script string) {
	c.Command, c.SecurityContext.Capabilities = []string{CapableShell, "-c", script}, nil
}

// WithNative adds a native sidecar.
func WithNative(c corev1.Container) Option {
	c.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	return func(pod *corev1.Pod) { pod.Spec.InitContainers = append(pod.Spec.InitContainers, c) }
}

// Restricted passes the restricted Pod Security Standard.
func Restricted(uid int64) *corev1.SecurityContext {
	return &corev1.SecurityContext{
		RunAsUser: &uid, RunAsNonRoot: new(true), ReadOnlyRootFilesystem: new(true), AllowPrivilegeEscalation: new(false),
		Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
}

func netAdmin(name string) corev1.Container {
	return corev1.Container{
		Name: name, Image: Image, Env: []corev1.EnvVar{FieldVariable("POD_IP", "status.podIP")},
		SecurityContext: &corev1.SecurityContext{
			RunAsUser: new(int64(0)), RunAsNonRoot: new(false),
			Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"NET_ADMIN", "NET_RAW"}},
		},
	}
}

// Variables takes assignments such as A=b.
func Variables(assignments ...string) (variables []corev1.EnvVar) {
	for _, assignment := range assignments {
		name, value, _ := strings.Cut(assignment, "=")
		variables = append(variables, corev1.EnvVar{Name: name, Value: value})
	}
	return variables
}

// FieldVariable exposes a field of the pod.
func FieldVariable(name, field string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: field}}}
}

func annotationsVolume(name string) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{DownwardAPI: &corev1.DownwardAPIVolumeSource{
		Items: []corev1.DownwardAPIVolumeFile{
			{Path: "annotations", FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.annotations"}},
		},
	}}}
}

// Status returns the status of one container, or an empty one.
func Status(pod *corev1.Pod, container string) corev1.ContainerStatus {
	for _, status := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
		if status.Name == container {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

// Final reports whether the pod has succeeded or failed.
func Final(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
