package diagnose

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/internal/names"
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
		"swapped": {[]step{bare, under(DryRun), dryRunWould(policy.ByInitd)}, "stuck", "dry run", policy.ByInitd},
		"but not trusted": {
			[]step{bare, meshed, holding(false), under(DryRun), dryRunWould(policy.BySignal)}, "stuck", "", policy.BySignal,
		},
		"walled in": {[]step{injected, under(DryRun), unreachable}, "stuck", "cannot reach", policy.NoRoute},
		"and then not": {
			[]step{injected, under(DryRun), unreachable, dryRunWould(policy.ByInitd)}, "stuck", "dry run", policy.ByInitd,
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

// Every mix of a sidecar, what holds Lastcall back, and an installation. The commands of one look are carried out.
func TestOneLookGivesAllThatEndsAPod(t *testing.T) {
	nothing := func(*Facts) {}
	sidecars := []step{
		injected, bare, with(proxy, "/odd"), with("cloud-sql-proxy", "/odd"), with("log-sidecar", "/odd"), with("idle", "sleep", "inf"),
	}
	holds := []step{
		nothing, hostNetwork, notOptedIn, labelled("no"), annotated(names.Enabled, "no"),
		annotated(names.Linger, "24h"), annotated(names.KeepOnFailure, "yes"),
	}
	for s, sidecar := range sidecars {
		for h, hold := range holds {
			for _, controller := range []Controller{Working, NotInstalled, NotWatching, DryRun} {
				for e, end := range [][]step{{done}, {exited("app", 1)}, {done, onFailure, backoffLimit(0)}} {
					steps := slices.Concat([]step{sidecar, hold, under(controller), withExitImage, later}, end)
					if problem := follow(steps); problem != "" {
						t.Errorf("sidecar %d, hold %d, controller %d, end %d: %s", s, h, controller, e, problem)
					}
				}
			}
		}
	}
}

var (
	setting = regexp.MustCompile(`^kubectl (annotate pod|label pod|label namespace) .* --overwrite ([^=]+)=([\w,-]+)$`)
	raising = regexp.MustCompile(`^kubectl patch -n \w+ job/migrate .*"backoffLimit": (\d+)`)
)

func follow(steps []step) (problem string) {
	advice, last := factsAfter(steps...).remedy(true), ""
	for _, command := range advice.commands {
		switch set, raised := setting.FindStringSubmatch(command.Line), raising.FindStringSubmatch(command.Line); {
		case last != "":
			return "it goes on after the end: " + advice.String()
		case raised != nil:
			limit, _ := strconv.ParseInt(raised[1], 10, 32)
			steps = append(steps, backoffLimit(int32(limit)))
		case set == nil:
			last = command.Line
		case set[1] == "annotate pod":
			steps = append(steps, annotated(set[2], set[3]))
		case set[1] == "label pod":
			steps = append(steps, labelled(set[3]))
		default:
			steps = append(steps, func(f *Facts) { f.Pod.Namespace = "jobs" })
		}
	}
	if !wouldEnd(factsAfter(steps...), last) {
		return "this would not end it: " + advice.String()
	}
	return ""
}

func wouldEnd(f Facts, command string) bool {
	due, plan := policy.Decide(f.Summary, f.Now).IsDue(), f.rescuePlan()
	switch {
	case strings.Contains(command, "lastcall stop"):
		return len(f.withoutInitd()) == 0 && !f.Pod.Spec.HostNetwork
	case strings.Contains(command, "--set-phase"):
		return due && plan.Cause.Lasts() && plan.Cause.Fix.BackoffLimit == 0
	case strings.Contains(command, "lastcall rescue"):
		return due && !plan.Cause.Lasts() && f.Rescue.LacksImage(plan) == strings.Contains(command, "--image")
	}
	return due && f.Controller == Working && !f.plan().Cause.Lasts()
}

func TestPodsShareTheirCommands(t *testing.T) {
	var report Report
	for _, name := range []string{"a", "b", "c"} {
		sidecar := with("cache", "redis-server")
		if name == "a" {
			sidecar = bare
		}
		report.add(PodReport{Diagnosis: Pod(factsAfter(sidecar, done, later, withExitImage, func(f *Facts) { f.Pod.Name = name }))})
	}
	var lines []string
	for _, command := range report.Commands() {
		lines = append(lines, command.Line)
	}
	want := []string{"kubectl annotate pod -n jobs b c --overwrite lastcall.dev/sidecars=cache", "kubectl lastcall rescue -n jobs a b c"}
	if !slices.Equal(lines, want) {
		t.Errorf("got %q", lines)
	}
}

func TestAnOwnersNameStaysOneWord(t *testing.T) {
	f := factsAfter(bare, done, func(f *Facts) { f.Pod.OwnerReferences[0].Name = "a --all;b" })
	if got := f.deleteInstead(); !strings.HasSuffix(got, "kubectl delete -n jobs 'job/a --all;b'") {
		t.Error(got)
	}
}
