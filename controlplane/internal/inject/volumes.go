package inject

import (
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/install"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/internal/launch"
)

const (
	installerName   = "lastcall-install"
	annotationsFile = "annotations"
)

// initd has a volume to itself, read-only, so that a workload cannot swap the proxy's entrypoint.
var (
	binMount        = corev1.VolumeMount{Name: "lastcall-bin", MountPath: path.Dir(policy.InjectedPath), ReadOnly: true}
	podInfoMount    = corev1.VolumeMount{Name: "lastcall-podinfo", MountPath: "/.lastcall/podinfo", ReadOnly: true}
	tombstonesMount = corev1.VolumeMount{Name: "lastcall-tombstones", MountPath: "/.lastcall/tombstones"}
)

// supplyInitd adds the volumes, and the init container that fills one of them.
func (p *plan) supplyInitd(sidecar *corev1.Container) {
	if p.ImageVolume {
		p.addVolume(binMount.Name, corev1.VolumeSource{Image: &corev1.ImageVolumeSource{Reference: p.Image, PullPolicy: p.PullPolicy}})
	} else if p.addVolume(binMount.Name, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}) {
		insert(&p.patch, "/spec/initContainers", "0", p.pod.Spec.InitContainers, p.installer(sidecar))
	}
	if p.AnnotationRoute {
		p.addVolume(podInfoMount.Name, corev1.VolumeSource{DownwardAPI: &corev1.DownwardAPIVolumeSource{
			Items: []corev1.DownwardAPIVolumeFile{{
				Path: annotationsFile, FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.annotations"},
			}},
		}})
	}
	if p.summary.Settings.WrapWorkload {
		p.addVolume(tombstonesMount.Name, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}})
	}
}

func (p *plan) addVolume(name string, source corev1.VolumeSource) (added bool) {
	if slices.ContainsFunc(p.pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name }) {
		return false
	}
	insert(&p.patch, "/spec/volumes", "-", p.pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	return true
}

func (p *plan) installer(sidecar *corev1.Container) corev1.Container {
	container := corev1.Container{
		Name:            installerName,
		Image:           p.Image,
		ImagePullPolicy: p.PullPolicy,
		Command:         append([]string{install.InitdInImage}, launch.Install{Directory: binMount.MountPath}.Args()...),
		VolumeMounts:    []corev1.VolumeMount{{Name: binMount.Name, MountPath: binMount.MountPath}},
		// A pod is charged the larger of an init container and the sum of the rest. So the sidecar's
		// own figures cost nothing, satisfy any quota that it does, and keep the QoS class.
		Resources: corev1.ResourceRequirements{
			Requests: cpuAndMemory(sidecar.Resources.Requests),
			Limits:   cpuAndMemory(sidecar.Resources.Limits),
		},
		SecurityContext: install.Restricted(),
	}
	// Otherwise the user is left open, for platforms that assign one.
	if pod := p.pod.Spec.SecurityContext; pod != nil && pod.RunAsUser != nil && *pod.RunAsUser == 0 {
		container.SecurityContext.RunAsUser = new(int64(install.ImageUser))
	}
	return container
}

func cpuAndMemory(resources corev1.ResourceList) corev1.ResourceList {
	kept := corev1.ResourceList{}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		if quantity, ok := resources[name]; ok {
			kept[name] = quantity
		}
	}
	return kept
}
