//go:build e2e

package e2e

import "testing"

type group struct {
	name string
	run  func(*testing.T)
}

// These share one installation, and run beside each other. So none may disturb the controlplane or the node.
func TestDefaultInstall(t *testing.T) {
	install(t)
	t.Run("scenarios", func(t *testing.T) {
		for _, g := range []group{
			{"after Istio", func(t *testing.T) { endings(t, injectedIstio); meshed(t, injectedIstio) }},
			{"before Linkerd", func(t *testing.T) { endings(t, injectedLinkerd); meshed(t, injectedLinkerd) }},
			{"annotations", annotations},
			{"neighbours", neighbours},
			{"the annotation route", annotationRoute},
			{"the fast path", onTheFastPath},
			{"pods with no initd", byDefault},
			{"methods", func(t *testing.T) { unknownEntrypoints(t); oldWebhooks(t) }},
			{"supervision", supervision},
			{"the plugin", plugin},
			{"no harm", noHarm},
			{"whatever is admitted opted out is admitted", admission},
		} {
			t.Run(g.name, func(t *testing.T) {
				t.Parallel()
				g.run(t)
			})
		}
	})
	t.Run("no pod has hurt the controlplane, and nor does an odd record", oddRecord)
}

// Each of these runs beside its twin.
func noHarm(t *testing.T) {
	additions(t)
	hold(t)
	arrivals(t)
	roles(t)
	workarounds(t)
	missingCommands(t)
}

// These need the same installation, but to themselves.
func TestDisruptions(t *testing.T) {
	for _, g := range []group{
		{"the workload ends before the controller starts", func(t *testing.T) { endedWhileDown(t, injectedIstio, injectedLinkerd) }},
		{"the fast path needs no controller", fastPathWithNoController},
		{"each is counted once across the replicas", countedOnce},
		{"the hold survives a restart of the kubelet", holdAcrossAKubeletRestart},
		{"a native pod ends though the kubelet restarts while it stops the sidecar", nativeStopAcrossAKubeletRestart},
		{"a kubelet that restarts during the stop still runs the exit image", func(t *testing.T) {
			installControllerOnly(t)
			replaceAcrossAKubeletRestart(t)
		}},
		{"an install does not rerun old failures", oldFailures},
		{"check finds each fault", checkFindsFaults},
	} {
		t.Run(g.name, func(t *testing.T) {
			install(t)
			g.run(t)
		})
	}
}
