package inject

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

const (
	mountRoot       = "/.lastcall"
	annotationsFile = "annotations"
	// safeToEvictAnnotation lists the local volumes that need not keep the cluster autoscaler from removing a node.
	safeToEvictAnnotation = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
)

var (
	// initd has a volume to itself, read-only, so that a workload cannot swap the proxy's entrypoint.
	binMount     = corev1.VolumeMount{Name: "lastcall-bin", MountPath: path.Dir(policy.InjectedPath), ReadOnly: true}
	podInfoMount = corev1.VolumeMount{Name: "lastcall-podinfo", MountPath: mountRoot + "/podinfo", ReadOnly: true}
	// sharedMount holds all that the containers tell each other. Stored manifests fix its name.
	sharedMount = corev1.VolumeMount{Name: "lastcall-tombstones", MountPath: mountRoot + "/tombstones"}

	ourMounts = []corev1.VolumeMount{binMount, podInfoMount, sharedMount}
)

func sharedPath(file string) string { return path.Join(sharedMount.MountPath, file) }

func isOurVolume(name string) bool {
	return slices.ContainsFunc(ourMounts, func(ours corev1.VolumeMount) bool { return ours.Name == name })
}

func isOurMount(mount corev1.VolumeMount) bool {
	return slices.ContainsFunc(ourMounts, func(ours corev1.VolumeMount) bool {
		return ours.Name == mount.Name && ours.MountPath == mount.MountPath
	})
}

// supplyInitd adds the volumes, and the init container that fills one of them.
func (p *plan) supplyInitd(sidecars []*container) {
	p.record.Image = p.Image
	p.addPullSecrets()
	if p.ImageVolume {
		p.addVolume(binMount.Name, corev1.VolumeSource{Image: &corev1.ImageVolumeSource{Reference: p.Image, PullPolicy: p.PullPolicy}})
	} else {
		installer := p.installer(sidecars)
		p.addVolume(binMount.Name, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: copyMedium(p.pod, installer)}})
		p.pod.Spec.InitContainers = slices.Insert(p.pod.Spec.InitContainers, 0, installer)
	}
	if p.AnnotationRoute {
		p.addVolume(podInfoMount.Name, corev1.VolumeSource{DownwardAPI: &corev1.DownwardAPIVolumeSource{
			Items: []corev1.DownwardAPIVolumeFile{{Path: annotationsFile, FieldRef: podField("metadata.annotations")}},
		}})
	}
	if slices.ContainsFunc(sidecars, p.usesSharedVolume) {
		p.addVolume(sharedMount.Name, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}})
	}
	p.allowEviction()
}

func (p *plan) addPullSecrets() {
	for _, name := range p.PullSecrets {
		if secret := (corev1.LocalObjectReference{Name: name}); !slices.Contains(p.pod.Spec.ImagePullSecrets, secret) {
			p.pod.Spec.ImagePullSecrets = append(p.pod.Spec.ImagePullSecrets, secret)
			p.record.PullSecrets = append(p.record.PullSecrets, name)
		}
	}
}

func (p *plan) addVolume(name string, source corev1.VolumeSource) {
	i := slices.IndexFunc(p.previous.volumes, func(v corev1.Volume) bool { return v.Name == name && sameKind(v.VolumeSource, source) })
	if i >= 0 && p.previous.image == p.Image {
		source = p.previous.volumes[i].VolumeSource
	}
	p.pod.Spec.Volumes = append(p.pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
}

func sameKind(a, b corev1.VolumeSource) bool {
	if a.EmptyDir != nil && b.EmptyDir != nil {
		return a.EmptyDir.Medium == b.EmptyDir.Medium
	}
	return a.Image != nil && b.Image != nil || a.DownwardAPI != nil && b.DownwardAPI != nil
}

func (p *plan) allowEviction() {
	was := p.pod.Annotations[safeToEvictAnnotation]
	listed := strings.FieldsFunc(was, func(r rune) bool { return r == ',' })
	count := len(listed)
	for _, volume := range p.pod.Spec.Volumes {
		if isOurVolume(volume.Name) && volume.EmptyDir != nil && !slices.Contains(listed, volume.Name) {
			listed = append(listed, volume.Name)
		}
	}
	if len(listed) > count {
		p.annotate(safeToEvictAnnotation, strings.Join(listed, ","))
	}
}

func podField(path string) *corev1.ObjectFieldSelector {
	return &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: path}
}
