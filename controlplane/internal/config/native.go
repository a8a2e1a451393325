package config

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"
)

// NativeSidecars is whether the webhook may make sidecars native.
type NativeSidecars string

const (
	nativeAuto NativeSidecars = "auto"
	nativeOn   NativeSidecars = "true"
	nativeOff  NativeSidecars = "false"
)

var (
	// Before firstWithNative the API server drops restartPolicy, and the sidecar would block its pod.
	firstWithNative = version.MajorMinor(1, 28)
	// From everyKubeletHasNative on, no supported kubelet is older than 1.29, where the feature is on by default.
	everyKubeletHasNative = version.MajorMinor(1, 32)
)

func (n NativeSidecars) valid() bool { return n == nativeAuto || n == nativeOn || n == nativeOff }

// On decides for an API server of that version. With an error, the answer is no.
func (n NativeSidecars) On(serverVersion string) (bool, error) {
	if n == nativeOff {
		return false, nil
	}
	server, err := version.ParseGeneric(serverVersion)
	if err != nil {
		return false, fmt.Errorf("cannot read the cluster's version: %w", err)
	}
	if n == nativeOn && server.LessThan(firstWithNative) {
		return false, fmt.Errorf("Kubernetes %s has no native sidecars", server) //nolint:staticcheck // a proper name
	}
	return n == nativeOn || server.AtLeast(everyKubeletHasNative), nil
}
