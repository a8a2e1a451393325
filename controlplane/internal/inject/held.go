package inject

import (
	"path"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/internal/launch"
)

// WaitsFor returns the sidecars that a container of an injected pod waits for by itself, and for how long.
func WaitsFor(c *corev1.Container) (sidecars []string, timeout time.Duration) {
	if !runsOurInitd(c.Command) || len(c.Command) < 2 || c.Command[1] != launch.AwaitCommand {
		return nil, 0
	}
	await, _, _, _ := launch.ParseAwait(c.Command[2:], func(string) string { return "" })
	for _, file := range await.Hold.Files {
		sidecars = append(sidecars, strings.TrimSuffix(path.Base(file), launch.ReadySuffix))
	}
	return sidecars, await.Hold.Timeout
}

// HoldsByHook reports whether the kubelet starts nothing after this sidecar until it is ready.
func HoldsByHook(c *corev1.Container) bool { return ourPostStart(c) != nil }
