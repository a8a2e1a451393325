package manualstop

import (
	"fmt"
	"strings"
	"testing"
)

func TestThePhaseOfAPodWithDeviceClaimsIsNotSet(t *testing.T) {
	pod, summary := decode(t, "name: job",
		"restartPolicy: Never, resourceClaims: [{name: gpu}], containers: [{name: app}, {name: istio-proxy}]", "terminated: {}")
	_, err := new(Rescuer).SetPhase(t.Context(), &Rescue{Pod: pod, Summary: summary})
	if !strings.Contains(fmt.Sprint(err), "device claims") {
		t.Errorf("got %v", err)
	}
}
