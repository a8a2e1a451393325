package inject

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/internal/stoporder"
)

// startupProbeSeconds is long, because the kubelet then restarts a sidecar that may only be slow. But it must end.
// A kubelet that restarts while it stops a sidecar runs the probe again, and does not end the pod until that has passed.
const startupProbeSeconds = 600

// makeNative moves the sidecars behind the pod's own init containers. The kubelet starts them in that order and
// stops them in the reverse, so the proxies go first. They also go ahead of a native sidecar that the pod has.
func (p *plan) makeNative() {
	var ahead, behind []corev1.Container
	for _, stage := range slices.Backward(stoporder.SidecarStages()) {
		for _, sidecar := range p.containersWhere(func(c *container) bool { return c.Stage() == stage }) {
			if p.wantsHold(sidecar) {
				p.addStartupProbe(sidecar)
			}
			if sidecar.spec.StartupProbe != nil {
				p.recordHold(sidecar, byStartupProbe)
			} else if podspec.PostStart(sidecar.spec) != nil {
				p.recordHold(sidecar, byHook)
			}
			// An injector that runs again after us would otherwise add a second, ordinary sidecar.
			if key := sidecar.Sidecar.Profile.NativeAnnotation; key != "" && p.pod.Annotations[key] != "true" {
				p.annotate(key, "true")
			}
			sidecar.spec.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
			if sidecar.isProxy() && p.ownNative >= 0 && p.initContainerToFollow(sidecar) == "" {
				ahead = append(ahead, *sidecar.spec)
			} else {
				behind = append(behind, *sidecar.spec)
			}
		}
	}
	p.pod.Spec.InitContainers = append(slices.Insert(p.pod.Spec.InitContainers, max(0, p.ownNative), ahead...), behind...)

	var staying []corev1.Container
	previous := ""
	for _, c := range p.containers {
		if c.Sidecar == nil {
			staying = append(staying, *c.spec)
		} else {
			p.record.Native = append(p.record.Native, move{Container: c.Name, WasAfter: previous})
		}
		previous = c.Name
	}
	if p.containers[0].Sidecar != nil {
		p.record.Native[0].WasBefore = staying[0].Name
	}
	p.pod.Spec.Containers = staying
}

// addStartupProbe holds the workload, because the kubelet starts nothing more until that probe has passed.
func (p *plan) addStartupProbe(sidecar *container) {
	if sidecar.spec.StartupProbe != nil || sidecar.isProxy() && podspec.PostStart(sidecar.spec) != nil {
		return // it holds the pod itself
	}
	probe := probeForStartup(sidecar)
	if probe == nil {
		if podspec.PostStart(sidecar.spec) == nil {
			p.warnOfNoProbe(sidecar)
		}
		return
	}
	sidecar.spec.StartupProbe = &corev1.Probe{
		ProbeHandler: probe.ProbeHandler, TimeoutSeconds: max(1, probe.TimeoutSeconds),
		PeriodSeconds: 1, SuccessThreshold: 1, FailureThreshold: startupProbeSeconds,
	}
	p.record.StartupProbes = append(p.record.StartupProbes, sidecar.Name)
}

// probeForStartup returns nil unless there is one that the kubelet is sure to get through to.
func probeForStartup(sidecar *container) *corev1.Probe {
	known := sidecar.Sidecar.Profile
	if sidecar.spec.ReadinessProbe != nil && known.Probe != profile.ProbeIgnore {
		return sidecar.spec.ReadinessProbe.DeepCopy()
	}
	// The URL is for localhost, and the kubelet calls the pod's IP. A probe of the container's own
	// shows that the port is open there, and that no mesh intercepts it.
	ready, err := url.Parse(known.ReadyURL)
	if err != nil {
		return nil
	}
	port, _ := strconv.ParseUint(ready.Port(), 10, 16)
	probesThePort := func(own *corev1.Probe) bool { return probedPort(sidecar.spec, own) == int(port) }
	if port == 0 || !probesThePort(sidecar.spec.ReadinessProbe) && !probesThePort(sidecar.spec.LivenessProbe) {
		return nil
	}
	if ready.Scheme == "tcp" {
		return &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(int32(port))}}}
	}
	return &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{
		Scheme: corev1.URIScheme(strings.ToUpper(ready.Scheme)), Port: intstr.FromInt32(int32(port)), Path: ready.RequestURI(),
	}}}
}

// undoNative goes by the record and not by restartPolicy, which an old webhook may have dropped.
func undoNative(pod *corev1.Pod, r record) {
	for _, moved := range r.Native {
		from := podspec.Index(pod.Spec.InitContainers, moved.Container)
		if from < 0 {
			continue
		}
		sidecar := pod.Spec.InitContainers[from]
		pod.Spec.InitContainers = slices.Delete(pod.Spec.InitContainers, from, from+1)
		if podspec.Find(pod.Spec.Containers, sidecar.Name) != nil {
			continue // its injector did not find it there, and has added it again
		}
		sidecar.RestartPolicy = nil
		if slices.Contains(r.StartupProbes, sidecar.Name) {
			sidecar.StartupProbe = nil
		}
		to := max(podspec.Index(pod.Spec.Containers, moved.WasAfter)+1, podspec.Index(pod.Spec.Containers, moved.WasBefore))
		pod.Spec.Containers = slices.Insert(pod.Spec.Containers, to, sidecar)
	}
}
