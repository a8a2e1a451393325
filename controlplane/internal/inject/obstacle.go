package inject

import (
	"fmt"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
)

// obstacle says why a pod could not run with what we would add, or returns "".
func obstacle(pod *corev1.Pod) string {
	if mayRunOnWindows(&pod.Spec) {
		return "initd runs only on Linux, and the pod may run on Windows; if it never does, set spec.os.name to linux"
	}
	for _, volume := range pod.Spec.Volumes {
		if isOurVolume(volume.Name) {
			return fmt.Sprintf("the pod uses the volume name %s, which we need; rename it", volume.Name)
		}
	}
	for c := range podspec.AllContainers(pod) {
		if len(c.Name) > validation.DNS1123LabelMaxLength { // the API server checks that only after us, and we repeat each name
			return "the name of a container is too long; shorten it"
		}
		if c.Name == installerName {
			return fmt.Sprintf("the pod uses the container name %s, which we need; rename it", c.Name)
		}
		for _, mount := range c.VolumeMounts {
			if strings.HasPrefix(path.Join("/", mount.MountPath)+"/", mountRoot+"/") {
				return fmt.Sprintf("the pod mounts a volume in %s, which we need; move it", mountRoot)
			}
		}
	}
	return ""
}
