package manualstop

import (
	"encoding/json"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/cluster"
)

func TestTheRescuerGoesToThatVeryPodAndKillsOnlyIfForced(t *testing.T) {
	pod, summary := decode(t, "name: job, uid: uid", "restartPolicy: Never, containers: [{name: app}, {name: istio-proxy}]",
		"terminated: {}")
	for _, force := range []bool{false, true} {
		var patch corev1.Pod
		client := fake.NewSimpleClientset()
		client.PrependReactor("patch", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
			return true, pod, json.Unmarshal(action.(clienttesting.PatchAction).GetPatch(), &patch)
		})
		rescuer := Rescuer{Cluster: &cluster.Cluster{Interface: client}, Force: force}
		if _, err := rescuer.addContainer(t.Context(), pod, time.Second, summary.Sidecars()[0]); err != nil {
			t.Fatal(err)
		}
		if patch.UID != pod.UID {
			t.Errorf("the patch has the UID %q, so it would land on a new pod of that name", patch.UID)
		}
		if mayKill := len(patch.Spec.EphemeralContainers[0].Env) == 0; mayKill != force {
			t.Errorf("with force %v, that it may kill is %v", force, mayKill)
		}
	}
}
