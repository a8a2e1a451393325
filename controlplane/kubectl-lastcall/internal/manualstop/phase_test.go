package manualstop

import (
	"strings"
	"testing"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

func TestThePhaseOfAPodWithDeviceClaimsIsNotSet(t *testing.T) {
	pod, summary := decode(t, "name: job",
		"restartPolicy: Never, resourceClaims: [{name: gpu}], containers: [{name: app}, {name: istio-proxy}]", "terminated: {}")
	rescue := &Rescue{Pod: pod, Summary: summary, Plan: policy.Plan{Cause: policy.Cause{Why: "it exits 143"}}}
	(&Rescuer{MaySetPhase: true}).choose(rescue)
	if rescue.SetsPhase || !strings.Contains(rescue.Skipped, "device claims") {
		t.Errorf("got %+v", rescue)
	}
}
