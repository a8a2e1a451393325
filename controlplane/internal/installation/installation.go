// Package installation names the objects of an installation, for the controlplane and the CLI alike.
// The chart creates them under the same names.
package installation

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Objects in Lastcall's own namespace.
const (
	DefaultNamespace = "lastcall"
	// Controlplane is the Deployment, its container, its Service and its ServiceAccount.
	Controlplane = "controlplane"
	KeysSecret   = "lastcall-keys"

	PublicKeysConfigMap = "lastcall-public-keys"
	PublicKeysField     = "keys"
	// ExitDigestField is there too, if Lastcall's image is pinned to a digest.
	ExitDigestField = "exitDigest"

	ProfilesConfigMap = "lastcall-profiles"
	ProfilesField     = "profiles.yaml"
)

// Cluster-wide objects.
const (
	// WebhookConfiguration sorts late, because webhooks run in the order of these names.
	WebhookConfiguration = "zz-lastcall"
	ClusterRoleBinding   = "lastcall"
	AdmissionPolicy      = "lastcall-stop-annotation-only"
)

// Installer is the init container that copies initd into a pod.
const Installer = "lastcall-install"

// TrialPrefix starts the names of the pods of `kubectl lastcall check`, which count in no metric.
const TrialPrefix = "lastcall-check-"

// JobWebhook is the second webhook of WebhookConfiguration, which only warns.
const JobWebhook = "warn.lastcall.dev"

// Component is the source of our Events, and our field manager.
const Component = "lastcall"

// Where the Lastcall image keeps initd, and whom it runs as.
const (
	InitdInImage = "/initd"
	ImageUser    = 65532
)

// DefaultImage is the name that `make images` gives the image.
const DefaultImage = "localhost/lastcall:dev"

// Restricted is the security context of a container that we add to someone's pod, beside its sidecars.
// It passes the restricted Pod Security Standard wherever they do. It has a seccomp profile only if they
// or the pod have one, because some policies, such as OpenShift's anyuid, refuse any.
func Restricted(pod *corev1.Pod, sidecars ...corev1.Container) *corev1.SecurityContext {
	security := &corev1.SecurityContext{
		RunAsNonRoot:             new(true),
		AllowPrivilegeEscalation: new(false),
		ReadOnlyRootFilesystem:   new(true),
		Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
	}
	podHasOne := pod.Spec.SecurityContext != nil && pod.Spec.SecurityContext.SeccompProfile != nil
	hasOne := func(c corev1.Container) bool {
		return c.SecurityContext != nil && c.SecurityContext.SeccompProfile != nil
	}
	if podHasOne || slices.ContainsFunc(sidecars, hasOne) {
		security.SeccompProfile = &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}
	}
	return security
}
