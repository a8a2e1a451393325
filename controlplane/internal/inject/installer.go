package inject

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/internal/launch"
)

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
