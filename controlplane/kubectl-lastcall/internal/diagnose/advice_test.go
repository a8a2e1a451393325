package diagnose

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lastcall/lastcall/controlplane/internal/events"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/proto/names"
)

func withExitImage(f *Facts) {
	f.Planner = policy.Planner{Image: "lastcall", ExitImage: "lastcall:exit", ExcludedNamespaces: []string{"kube-system"}}
}

func replacingAny(f *Facts) { withExitImage(f); f.Planner.ReplacesAny = true }

var meshed = annotated("sidecar.istio.io/status", "")

func inKubeSystem(f *Facts) { f.Pod.Namespace = "kube-system" }

func labelled(text string) step {
	return func(f *Facts) { f.Pod.Labels = map[string]string{names.Enabled: text} }
}

func TestEachHungPodIsInOneCount(t *testing.T) {
	unreachable := event("Unreachable", proxy)
	for name, tc := range map[string]struct {
		steps          []step
		count, message string
		route          policy.Route
	}{
		"with initd":    {[]step{injected, under(NotInstalled)}, "stuck", "not installed", policy.ByInitd},
		"with none":     {[]step{bare, meshed, under(NotInstalled)}, "stuck", "no initd", policy.BySignal},
		"and no signal": {[]step{bare}, "stuck", "nobody has asked", policy.NoRoute},
		"but a request": {[]step{bare, replacingAny}, "stuck", "if a rehearsal passes", policy.ByReplacing},
		"a crash": {
			[]step{injected, with("vault-agent"), exited("vault-agent", 7)}, "stuck", "vault-agent has exited 7", policy.NoRoute,
		},
		"swapped": {[]step{bare, under(DryRun), dryRunSays(events.WouldStop(proxy))}, "stuck", "dry run", policy.ByInitd},
		"but not trusted": {
			[]step{bare, meshed, holding(false), under(DryRun), dryRunSays(events.WouldSignal(proxy))}, "stuck", "", policy.BySignal,
		},
		"walled in": {[]step{injected, under(DryRun), unreachable}, "stuck", "cannot reach", policy.NoRoute},
		"and then not": {
			[]step{injected, under(DryRun), unreachable, dryRunSays(events.WouldStop(proxy))}, "stuck", "dry run", policy.ByInitd,
		},
		"refused":      {[]step{with(proxy, "/odd")}, "stuck", "lacks its command", policy.NoRoute},
		"unnamed":      {[]step{with("log-sidecar")}, "suspected", "Is that a sidecar?", policy.NoRoute},
		"opted out":    {[]step{bare, annotated(names.Enabled, "false")}, "outside", "enabled is off", policy.NoRoute},
		"not opted in": {[]step{bare, notOptedIn}, "outside", "the namespace has not opted in", policy.NoRoute},
		"not watched":  {[]step{injected, under(NotWatching)}, "outside", "does not watch", policy.NoRoute},
		"excluded":     {[]step{bare, inKubeSystem}, "outside", "no initd", policy.NoRoute},
		"at work":      {[]step{bare, with("upload")}, "", "counts as work", ""},
	} {
		f := factsAfter(slices.Concat([]step{withExitImage}, tc.steps, []step{done, later})...)
		got, counts := Pod(f), ""
		for count, in := range map[string]bool{"stuck": got.Stuck, "suspected": got.Suspected, "outside": got.OutOfScope} {
			if in {
				counts += count
			}
		}
		if counts != tc.count || !strings.Contains(got.Message, tc.message) || got.WaitingSince.Equal(now) != got.Hangs() {
			t.Errorf("%s: got %+v", name, got)
		}
		if got.Hangs() && f.ending(got).Route != tc.route {
			t.Errorf("%s: got %+v", name, f.ending(got))
		}
	}
}

// Every mix of a sidecar, what holds Lastcall back, and an installation. Each piece of advice is followed.
func TestAdviceNeverGoesInACircle(t *testing.T) {
	nothing := func(*Facts) {}
	sidecars := []step{injected, bare, with(proxy, "/odd"), with("cloud-sql-proxy", "/odd"), with("log-sidecar", "/odd")}
	holds := []step{
		nothing, hostNetwork, notOptedIn, labelled("no"), annotated(names.Enabled, "no"),
		annotated(names.Linger, "24h"), annotated(names.KeepOnFailure, "yes"),
	}
	for s, sidecar := range sidecars {
		for h, hold := range holds {
			for _, controller := range []Controller{Working, NotInstalled, NotWatching, DryRun} {
				for _, code := range []int32{0, 1} {
					steps := []step{sidecar, hold, under(controller), exited("app", code), withExitImage, later}
					if err := follow(steps); err != "" {
						t.Errorf("sidecar %d, hold %d, controller %d, exit code %d: %s", s, h, controller, code, err)
					}
				}
			}
		}
	}
}

func follow(steps []step) (problem string) {
	var seen []string
	for {
		f := factsAfter(steps...)
		advice, verdict := f.howToEnd(), policy.Decide(f.Summary, f.Now)
		if verdict.Reason == policy.NoSidecar {
			advice = Pod(f).Fix
		}
		if slices.Contains(seen, advice) {
			return "it says again: " + advice
		}
		seen = append(seen, advice)
		command := regexp.MustCompile(`kubectl (annotate pod|label pod|label namespace) .* --overwrite ([^=]+)=([\w,-]+)`)
		setting := command.FindStringSubmatch(advice)
		switch {
		case setting == nil:
			return tryToEnd(f, advice, verdict.IsDue())
		case setting[1] == "annotate pod":
			steps = append(steps, annotated(setting[2], setting[3]))
		case setting[1] == "label pod":
			steps = append(steps, labelled(setting[3]))
		default:
			steps = append(steps, func(f *Facts) { f.Pod.Namespace = "jobs" })
		}
	}
}

func tryToEnd(f Facts, advice string, rescueTakesIt bool) (problem string) {
	works := strings.Contains(advice, "kubectl delete")
	switch {
	case strings.Contains(advice, "lastcall stop"):
		works = len(f.bare()) == 0 && !f.Pod.Spec.HostNetwork
	case strings.Contains(advice, "--set-phase"):
		works = rescueTakesIt
	case strings.Contains(advice, "lastcall rescue"):
		works = rescueTakesIt && !f.rescuePlan().Cause.Lasts() && f.Rescue.LacksImage(f.rescuePlan()) == strings.Contains(advice, "--image")
	}
	if !works {
		return "this would not end it: " + advice
	}
	return ""
}
