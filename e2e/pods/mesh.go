package pods

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Mesh is the shape that the stand-in mesh takes.
type Mesh string

// The shapes.
const (
	Istio   Mesh = "istio"
	Linkerd Mesh = "linkerd"
	// OldWebhook is no mesh. Like a webhook with API types from before 1.28, it drops restartPolicy from init containers.
	OldWebhook Mesh = "old-webhook"
)

// Pod annotations that the stand-in injector reads.
const (
	// ProxyFlags are the stand-in proxy's flags.
	ProxyFlags = "standin/proxy"
	// ProxyImage overrides the proxy's image and, as in Istio, its init container's.
	ProxyImage = "standin/image"
	// Native, if "true", makes the proxy a native sidecar.
	Native = "standin/native"
	// MeshHolds, if "true", puts Istio's proxy first, with its own postStart hook.
	MeshHolds = "standin/hold"
	// CNI, if "true", redirects traffic as Linkerd's CNI plugin did up to 2.18.
	CNI = "standin/cni"
	// UnderAShell, if "true", has a shell start the proxy, so that nothing shows which program it is.
	UnderAShell = "standin/shell"
	// Unknown names a sidecar to add, which no profile knows.
	Unknown = "standin/unknown"
	// Unmeshed, if "true", leaves the pod alone.
	Unmeshed = "standin/skip"
)

// Linkerd's own annotation, and the programs in its image.
const (
	LinkerdAwaitAnnotation = "config.linkerd.io/proxy-await"
	LinkerdAwait           = "/usr/lib/linkerd/linkerd-await"
	LinkerdInit            = "/usr/lib/linkerd/linkerd2-proxy-init"
)

type shape struct {
	proxy, init, entrypoint  string
	uid                      int64
	adminPort                int32
	readyPath                string
	skipAnnotation, ownPorts string
	// defaultSkip gives way to the annotation.
	defaultSkip string
	// mark is the annotation that the real injector leaves.
	mark string
}

func (m Mesh) shape() shape {
	if m == Linkerd {
		return shape{
			proxy: "linkerd-proxy", init: "linkerd-init", entrypoint: "/usr/lib/linkerd/linkerd2-proxy-identity", uid: 2102,
			adminPort: 4191, readyPath: "/ready", skipAnnotation: "config.linkerd.io/skip-inbound-ports", ownPorts: "4190,4191",
			defaultSkip: "4567,4568", mark: "linkerd.io/proxy-version",
		}
	}
	return shape{
		proxy: "istio-proxy", init: "istio-init", entrypoint: "/usr/local/bin/pilot-agent", uid: 1337,
		adminPort: 15021, readyPath: "/healthz/ready", skipAnnotation: "traffic.sidecar.istio.io/excludeInboundPorts",
		ownPorts: "15090,15021,15020",
		mark:     "sidecar.istio.io/status",
	}
}

// Proxy is the name of the proxy's container.
func (m Mesh) Proxy() string { return m.shape().proxy }

// Entrypoint is that of the proxy's image.
func (m Mesh) Entrypoint() string { return m.shape().entrypoint }

// Admin is the proxy's admin URL. It avoids localhost, which cannot be looked up while the kubelet rewrites /etc/hosts.
func (m Mesh) Admin() string { return "http://127.0.0.1:" + strconv.Itoa(int(m.shape().adminPort)) }

// Image is the proxy's image.
func (m Mesh) Image() string { return "localhost/standin-" + string(m) + ":dev" }

// SwappedImage is the proxy's image after wrap-image.
func (m Mesh) SwappedImage() string { return "localhost/standin-" + string(m) + ":swapped" }

// Inject adds the proxy and its init container. Called again, Istio moves its proxy back behind the workload.
func (m Mesh) Inject(pod *corev1.Pod) {
	s := m.shape()
	if name := pod.Annotations[Unknown]; name != "" && pod.Spec.Containers[len(pod.Spec.Containers)-1].Name != name {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: name, Image: ShipperImage, Args: []string{"-exit=143"}})
	}
	if pod.Annotations[Unmeshed] == "true" {
		return
	}
	if m == OldWebhook {
		for i := range pod.Spec.InitContainers {
			pod.Spec.InitContainers[i].RestartPolicy = nil
		}
		return
	}
	init := m.initContainer(pod)
	injected := slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == init.Name })
	at := slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == s.proxy })
	if injected && (m == Linkerd || at < 0) {
		return
	}
	if at < 0 {
		at = len(pod.Spec.Containers)
		m.Declare(pod)
	}
	proxy := pod.Spec.Containers[at]
	pod.Spec.Containers = slices.Delete(pod.Spec.Containers, at, at+1)

	switch hook := m.hold(pod); {
	case pod.Annotations[Native] == "true":
		proxy.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		pod.Spec.InitContainers = slices.Insert(pod.Spec.InitContainers, 0, init, proxy)
		return
	case hook != nil:
		proxy.Lifecycle = &corev1.Lifecycle{PostStart: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: hook}}}
		pod.Spec.Containers = slices.Insert(pod.Spec.Containers, 0, proxy)
	default:
		pod.Spec.Containers = append(pod.Spec.Containers, proxy)
	}
	if !injected {
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, init)
	}
}

// hold is the postStart hook by which the mesh itself keeps the workload back, if it does.
func (m Mesh) hold(pod *corev1.Pod) []string {
	switch {
	case m == Linkerd && pod.Annotations[LinkerdAwaitAnnotation] != "disabled":
		return []string{LinkerdAwait, "--timeout=2m", "--port=4191"}
	case m == Istio && pod.Annotations[MeshHolds] == "true":
		return []string{"pilot-agent", "wait"}
	}
	return nil
}

// Declare adds the proxy alone, as an author does who wants to customise it.
func (m Mesh) Declare(pod *corev1.Pod) {
	s := m.shape()
	proxy := corev1.Container{
		Name: s.proxy, Image: cmp.Or(pod.Annotations[ProxyImage], m.Image()), SecurityContext: Restricted(s.uid),
		Env: []corev1.EnvVar{{Name: "STANDIN_PROXY", Value: pod.Annotations[ProxyFlags]}, s.skipVariable()},
		ReadinessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{
			HTTPGet: &corev1.HTTPGetAction{Path: s.readyPath, Port: intstr.FromInt32(s.adminPort)},
		}},
	}
	if m == Istio {
		proxy.Args = []string{"proxy", "sidecar"}
		proxy.VolumeMounts = []corev1.VolumeMount{{Name: "istio-podinfo", MountPath: "/etc/istio/pod"}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, annotationsVolume("istio-podinfo"))
	} else {
		proxy.ReadinessProbe.InitialDelaySeconds = 2
		proxy.LivenessProbe = &corev1.Probe{InitialDelaySeconds: 10, ProbeHandler: corev1.ProbeHandler{
			HTTPGet: &corev1.HTTPGetAction{Path: "/live", Port: intstr.FromInt32(s.adminPort)},
		}}
	}
	if pod.Annotations[UnderAShell] == "true" {
		proxy.Command = []string{"sh", "-c", `exec "$0" "$@"`, s.entrypoint}
	}
	pod.Spec.Containers = append(pod.Spec.Containers, proxy)
	m.Mark(pod)
}

// Mark is how Lastcall knows that a container with the proxy's name is the mesh's.
func (m Mesh) Mark(pod *corev1.Pod) {
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, m.shape().mark, "standin")
}

func (m Mesh) initContainer(pod *corev1.Pod) corev1.Container {
	s := m.shape()
	init := netAdmin(s.init)
	rules := []string{"--proxy-uid", strconv.FormatInt(s.uid, 10)}
	switch {
	case m == Istio:
		init.Image = cmp.Or(pod.Annotations[ProxyImage], m.Image())
		init.Args = slices.Concat([]string{"istio-iptables"}, rules, []string{"-d", s.skipList(pod)})
	case pod.Annotations[CNI] == "true":
		// Like the plugin, it reads the annotation when the pod starts, and no webhook knows it by name.
		init.Name, init.Env = "standin-cni", append(init.Env, s.skipVariable())
		script := `exec ` + LinkerdInit + ` "$@" --inbound-ports-to-ignore "${STANDIN_SKIP_ANNOTATION:-` + s.ownPorts + `}"`
		init.Command = append([]string{"sh", "-c", script, "sh"}, rules...)
	default:
		init.Image, init.Command = cmp.Or(pod.Annotations[ProxyImage], m.Image()), []string{LinkerdInit}
		init.Args = slices.Concat(rules, []string{"--inbound-ports-to-ignore", s.skipList(pod)})
	}
	return init
}

func (s shape) skipVariable() corev1.EnvVar {
	return FieldVariable("STANDIN_SKIP_ANNOTATION", "metadata.annotations['"+s.skipAnnotation+"']")
}

// skipList includes the ports of named probes, for which the real meshes have other means.
func (s shape) skipList(pod *corev1.Pod) string {
	ports := []string{s.ownPorts}
	if asked := cmp.Or(pod.Annotations[s.skipAnnotation], s.defaultSkip); asked != "" {
		ports = append(ports, asked)
	}
	for _, c := range pod.Spec.Containers {
		for _, port := range c.Ports {
			if probe := c.ReadinessProbe; probe != nil && probe.HTTPGet != nil && probe.HTTPGet.Port.StrVal == port.Name {
				ports = append(ports, strconv.Itoa(int(port.ContainerPort)))
			}
		}
	}
	return strings.Join(ports, ",")
}

// InjectSwapped is Inject with the swapped image, which Lastcall's webhook leaves as it is.
func (m Mesh) InjectSwapped(pod *corev1.Pod) {
	m.Inject(pod)
	m.swap(&pod.Spec.Containers[len(pod.Spec.Containers)-1])
}

// Idle returns a proxy that intercepts nothing, and is ready at once. It takes further flags.
func (m Mesh) Idle(flags string) corev1.Container {
	return corev1.Container{
		Name: m.Proxy(), Image: m.Image(),
		Env: []corev1.EnvVar{{Name: "STANDIN_PROXY", Value: "-no-traffic -ready-after=0 -drain=0 " + flags}},
	}
}

// IdleSwapped is Idle with the swapped image, which Lastcall's webhook leaves as it is.
func (m Mesh) IdleSwapped() corev1.Container {
	proxy := m.Idle("")
	m.swap(&proxy)
	return proxy
}

// swap spells out the image's entrypoint, by which the webhook knows that initd is there.
func (m Mesh) swap(proxy *corev1.Container) {
	child := proxy.Command
	if child == nil {
		child = []string{m.Entrypoint()}
	}
	proxy.Image, proxy.Command = m.SwappedImage(), append([]string{"/initd", "--"}, child...)
}

// Opaque returns a sidecar whose entrypoint only its image knows.
func Opaque(name string) corev1.Container {
	c := Linkerd.Idle("")
	c.Name = name
	return c
}
