package inject

import (
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/internal/launch"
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

const installerName = installation.Installer

// roomForCopy is the memory in which the installer can hold two copies of initd, as it does when it runs again.
var roomForCopy = resource.MustParse("32Mi")

func isInstaller(c corev1.Container) bool {
	return c.Name == installerName && slices.ContainsFunc(c.VolumeMounts, isOurMount)
}

// installer returns the init container that copies initd out of our image.
func (p *plan) installer(sidecars []*container) corev1.Container {
	resources := p.borrowResources(sidecars[0].spec)
	if p.previous.installer != nil && p.previous.image == p.Image {
		kept := *p.previous.installer
		kept.Resources = resources
		return kept
	}

	var specs []corev1.Container
	for _, sidecar := range sidecars {
		specs = append(specs, *sidecar.spec)
	}
	security := installation.Restricted(p.pod, specs...)
	// Otherwise the user is left open, for platforms that assign one.
	if pod := p.pod.Spec.SecurityContext; pod != nil && pod.RunAsUser != nil && *pod.RunAsUser == 0 {
		security.RunAsUser = new(int64(installation.ImageUser))
	}
	return corev1.Container{
		Name:            installerName,
		Image:           p.Image,
		ImagePullPolicy: p.PullPolicy,
		Command:         append([]string{installation.InitdInImage}, launch.Install{Directory: binMount.MountPath}.Args()...),
		VolumeMounts:    []corev1.VolumeMount{{Name: binMount.Name, MountPath: binMount.MountPath}},
		Resources:       resources,
		SecurityContext: security,
	}
}

// borrowResources relies on a pod being charged the larger of an init container and the sum of the rest.
// So figures from its own containers cost nothing, pass any LimitRange and quota that it does, and keep
// its QoS class. Every resource is borrowed, because a LimitRange would fill in one that was left out.
func (p *plan) borrowResources(sidecar *corev1.Container) corev1.ResourceRequirements {
	borrowed := corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}}
	maps.Copy(borrowed.Requests, sidecar.Resources.Requests)
	maps.Copy(borrowed.Limits, sidecar.Resources.Limits)
	roomy := slices.IndexFunc(p.pod.Spec.Containers, hasRoomForCopy)
	if !hasRoomForCopy(*sidecar) && roomy >= 0 {
		copyMemory(borrowed.Requests, p.pod.Spec.Containers[roomy].Resources.Requests)
		copyMemory(borrowed.Limits, p.pod.Spec.Containers[roomy].Resources.Limits)
	}
	return borrowed
}

func copyMemory(to, from corev1.ResourceList) {
	delete(to, corev1.ResourceMemory)
	if memory, ok := from[corev1.ResourceMemory]; ok {
		to[corev1.ResourceMemory] = memory
	}
}

func hasRoomForCopy(c corev1.Container) bool {
	limit := c.Resources.Limits.Memory()
	return limit.IsZero() || limit.Cmp(roomForCopy) >= 0
}

// copyMedium keeps the copy in memory where disk is limited. The kubelet evicts a pod whose files pass
// the sum of its containers' limits, and to raise that sum would cost quota.
func copyMedium(pod *corev1.Pod, installer corev1.Container) corev1.StorageMedium {
	for c := range podspec.AllContainers(pod) {
		if _, limited := c.Resources.Limits[corev1.ResourceEphemeralStorage]; limited && hasRoomForCopy(installer) {
			return corev1.StorageMediumMemory
		}
	}
	return corev1.StorageMediumDefault
}
