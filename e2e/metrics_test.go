//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"

	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

const metricsPath = "/api/v1/namespaces/lastcall/services/controlplane:http-metrics/proxy/metrics"

// counted waits until some replica has counted a series. Scenarios run in any order, so each must cause what it asks for.
func (s *scenario) counted(series string) {
	s.Helper()
	eventually(s.T, func() error {
		if sumOverReplicas(s.T, series) == 0 {
			return fmt.Errorf("no replica has counted %s", series)
		}
		return nil
	})
}

func countedOnce(t *testing.T) {
	series := []string{
		`lastcall_stops_total{result="Stopped",route="tombstone"}`, "lastcall_sidecar_restarts_total", "lastcall_sidecar_kills_total",
	}
	// New replicas have counted nothing, and so nothing that the scenarios before this one left.
	run(t, "kubectl", "-n", "lastcall", "rollout", "restart", "deployment/controlplane")
	must(t, kube.AwaitLastcall(t.Context(), true))
	must(t, kube.Scale(t.Context(), 2)) // which waits for the old ones to go
	s := unmeshed.newScenario(t)
	s.job("job", shell("main", onceHelperIsUp), pods.Annotate(names.WrapWorkload, "true"), pods.Annotate(names.Grace, "0"),
		helper("", script(`[ -e /dev/shm/ran ] || { : >/dev/shm/ran; exit 7; }; trap '' TERM`+upUntilStopped)))
	contains(t, s.event(s.succeeds("job"), "WorkloadEnded").Message, "tombstones")
	eventually(t, func() error {
		for _, name := range series {
			if sum := sumOverReplicas(t, name); sum != 1 {
				return fmt.Errorf("%s is %d", name, sum)
			}
		}
		return nil
	})
}

func sumOverReplicas(t *testing.T, series string) (sum int) {
	t.Helper()
	replicas, err := kube.Replicas(t.Context())
	must(t, err)
	for _, replica := range replicas {
		page := run(t, "kubectl", "get", "--raw", "/api/v1/namespaces/lastcall/pods/"+replica.Name+":8080/proxy/metrics")
		if match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(series) + ` (\S+)$`).FindStringSubmatch(page); match != nil {
			value, _ := strconv.ParseFloat(match[1], 64)
			sum += int(value)
		}
	}
	return sum
}
