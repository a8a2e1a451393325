//go:build e2e

package robustness

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// namespaceSidecars is the default of each namespace. It is right about the flusher, and wrong about the dump.
const namespaceSidecars = "flusher,main-postgres"

// shipperName is that of the one sidecar that no method fits, so that the webhook leaves it on purpose.
const shipperName = "shipper"

var traits = []Trait{NativeUploader, FlushScript, DumpNamedByDefault, FileCapability, ReadsFirst, ReadsNativeCodes}

// canHaveTrait leaves out the Jobs whose plan leaves a trait nothing to show.
func (j job) canHaveTrait() bool {
	return !j.fromRelease && !j.Swapped && !j.Replace && !j.native && !j.Fault.interrupts() && !strings.Contains(j.work, "oom")
}

func (j *job) giveTrait(trait Trait) {
	j.Trait, j.HasTwin = trait, true
	capable := pods.Standin("main-capable", "")
	pods.Capable(&capable, pods.PrintCapabilities)

	switch trait {
	case NativeUploader:
		j.MustLog = map[string]string{"uploader": "stopped cleanly"}
		j.options = append(j.options, pods.WithNative(pods.Standin("uploader", "agent -proxy="+j.mesh.Admin())))
	case FlushScript:
		j.MustLog, j.work = map[string]string{"flusher": "flushed"}, j.work+" -leave=/dev/shm/done"
		flusher := scripted("flusher", "until [ -e /dev/shm/done ]; do sleep 1; done; sleep 5; echo flushed; exec sleep 3600")
		j.options = append(j.options, pods.With(flusher), pods.Annotate(names.Grace, "20"))
	case DumpNamedByDefault:
		j.MustLog = map[string]string{"main-postgres": "whole"}
		j.options = append(j.options, first(scripted("main-postgres", "trap 'exit 143' TERM; sleep 8 & wait; echo whole")))
	case FileCapability:
		j.MustLog = map[string]string{capable.Name: pods.BindsLowPorts}
		j.options = append(j.options, pods.With(capable))
	case ReadsFirst:
		j.mesh = pods.Istio // Linkerd itself puts its proxy first
		j.options = append(j.options, first(capable), pods.Label("ray.io/is-ray-node", "yes"))
	case ReadsNativeCodes:
		shipper := corev1.Container{Name: shipperName, Image: pods.ShipperImage, Args: []string{"-exit=143"}}
		j.options = append(j.options, pods.With(shipper), pods.Annotate(names.Sidecars, shipper.Name),
			pods.Label("app.kubernetes.io/name", "dagster"))
	}
}

func scripted(name, script string) corev1.Container {
	c := pods.Standin(name, "")
	c.Command = []string{"sh", "-c", script}
	return c
}

func first(c corev1.Container) pods.Option {
	return func(pod *corev1.Pod) { pod.Spec.Containers = slices.Insert(pod.Spec.Containers, 0, c) }
}
