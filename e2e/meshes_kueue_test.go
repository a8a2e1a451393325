//go:build e2e && meshes

package e2e

import (
	"testing"

	"github.com/lastcall/lastcall/e2e/meshes"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

func TestOnKueue(t *testing.T) {
	needs(t, 29, "scheduling gates that Kueue can use")
	must(t, meshes.InstallKueue(t.Context(), kube))
	installControllerOnly(t)
	queued := func(t *testing.T) *scenario {
		namespace, err := meshes.KueueNamespace(t.Context(), kube)
		must(t, err)
		return route{options: []pods.Option{meshes.Queued, pods.Work("main", "")}}.in(t, namespace)
	}

	t.Run("a queued pod ends by the signal, and is not deleted", func(t *testing.T) {
		s := queued(t)
		s.pod("pod", markedProxy(""))
		s.succeeds("pod")
		s.kubectl("wait", "workloads", "--all", "--for=condition=Finished")
		pod := s.succeeds("pod")
		if s.wasSignalled(pod, "istio-proxy"); pod.DeletionTimestamp != nil {
			t.Error("it is being deleted")
		}
	})

	t.Run("one that needs the exit image is left, because Kueue would delete it", func(t *testing.T) {
		s := queued(t)
		s.pod("pod", failingShipper(), pods.Annotate(names.Method, "replace"))
		contains(t, s.event(s.exited("pod", "main"), "CannotReplace").Message, "the profile kueue")
		s.undisturbed("pod", "shipper")
		s.kubectl("set", "image", "pod/pod", "shipper="+exitImage)
		s.kubectl("wait", "pod/pod", "--for=delete", "--timeout=2m")
	})
}
