package robustness

import (
	"slices"
	"strings"
	"testing"
	"time"
)

var kubeletKilled = time.Unix(1_800_000_000, 0)

func exit(code int32) *Exit { return &Exit{Code: code, At: kubeletKilled} }

func exitLater(code int32) *Exit { return &Exit{Code: code, At: kubeletKilled.Add(time.Minute)} }

func startError(lag time.Duration) *Exit {
	return &Exit{Code: startErrorCode, Reason: startErrorReason, At: kubeletKilled.Add(lag)}
}

func seen(phase string, main, proxy *Exit, others ...Container) Observation {
	containers := []Container{{Name: "main", Role: Workload, Exit: main}, {Name: "istio-proxy", Role: Sidecar, Exit: proxy}}
	return Observation{Job: "job", Phase: phase, Containers: append(containers, others...)}
}

func deleted(o Observation) Observation {
	o.Deleting = true
	return o
}

func unmanaged(o Observation) Observation {
	o.Unmanaged = true
	return o
}

func replaced(o Observation) Observation {
	o.Unmanaged, o.Containers[1].Replaced = true, true
	return o
}

// refused is a pod with a guard's Event.
func refused(o Observation) Observation {
	o.Unmanaged, o.UID = true, "refused"
	return o
}

func twin(main *Exit) Observation {
	o := unmanaged(seen("Running", main, nil))
	o.Job = "job-twin"
	return o
}

// vanished is a deleted pod whose workload the kubelet cannot find. It was created that long after the kubelet was killed.
func vanished(phase string, created time.Duration) Observation {
	unknown := &Exit{Code: 137, Reason: unknownReason}
	o := seen(phase, unknown, exit(0))
	o.Containers[0].LastExit, o.Deleting = unknown, true
	o.Created, o.Seen = kubeletKilled.Add(created), kubeletKilled.Add(time.Minute)
	return o
}

func kindsOf(f Findings) string {
	var kinds []string
	for kind, jobs := range map[string][]string{
		"early": f.EarlyStops, "stuck": f.Stuck, "wrong": f.WrongPhases, "worse": f.WorseThanTwin,
		"missed": f.Missed, "own": f.LostOwnStart, "installer": f.LostInstallerStart, "refused": f.Refused, "stop": f.LostStop,
		"harmed": f.Harmed, "status": f.LostStatus,
	} {
		if len(jobs) > 0 {
			kinds = append(kinds, kind)
		}
	}
	slices.Sort(kinds)
	return strings.Join(kinds, " ")
}

func TestCheck(t *testing.T) {
	succeeded := seen("Succeeded", exit(0), exit(0))
	lostSecond := Container{Name: "main-2", Role: Workload, Exit: startError(0)}
	lostInstaller := seen("Failed", nil, nil, Container{Role: Installer, Exit: startError(0)})
	refusedWithInitd := refused(seen("Running", exit(0), nil))
	refusedWithInitd.Unmanaged = false
	for _, tc := range []struct {
		name, want string
		plan       Plan
		history    []Observation
	}{
		{"all is well", "", Plan{}, []Observation{seen("Running", nil, nil), seen("Running", exit(0), nil), succeeded}},
		{"failed as planned", "", Plan{ExitCode: 3}, []Observation{seen("Failed", exit(3), exit(0))}},
		{"and the proxy shows it", "", Plan{ExitCode: 3}, []Observation{seen("Failed", exit(3), exit(3))}},
		{"by another code", "wrong", Plan{ExitCode: 3}, []Observation{seen("Failed", exit(3), exit(4))}},
		{"never stopped", "stuck", Plan{}, []Observation{seen("Running", exit(0), nil)}},
		{"never created", "stuck", Plan{}, nil},
		{"the proxy fails the pod", "wrong", Plan{}, []Observation{seen("Failed", exit(0), exit(143))}},
		{"the exit code is changed", "wrong", Plan{ExitCode: 3}, []Observation{seen("Failed", exit(1), exit(0))}},

		{"stopped while running", "early", Plan{}, []Observation{seen("Running", nil, exit(0)), succeeded}},
		{"stopped between retries", "early", Plan{OnFailure: true}, []Observation{seen("Running", exit(1), exit(0)), succeeded}},
		{"the workload noticed", "early wrong", Plan{FastPath: true}, []Observation{seen("Failed", exit(lostProxy), exit(0))}},
		{"only the times show it", "early", Plan{FastPath: true}, []Observation{seen("Succeeded", exitLater(0), exit(0))}},

		{"a checkpoint", "", Plan{Fault: DeleteAtWork}, []Observation{deleted(succeeded)}},
		{"a lost checkpoint", "early wrong", Plan{Fault: DeleteAtWork}, []Observation{deleted(seen("Failed", exit(lostProxy), exit(0)))}},
		{
			"the same, swapped", "", Plan{Fault: DeleteAtWork, Swapped: true},
			[]Observation{deleted(seen("Failed", exit(lostProxy), exit(0)))},
		},
		{
			"a killed checkpoint", "wrong", Plan{Fault: DeleteAtWork, OnFailure: true},
			[]Observation{deleted(seen("Failed", exit(137), exit(143)))},
		},
		{"deleted in the hold", "", Plan{Fault: DeleteInHold}, []Observation{deleted(seen("Failed", exit(143), exit(0)))}},
		{"and yet it ran", "early", Plan{Fault: DeleteInHold}, []Observation{deleted(seen("Failed", exit(lostProxy), exit(0)))}},

		{"a lost start", "own", Plan{}, []Observation{seen("Failed", startError(time.Second), exit(0))}},
		{"the proxy's lost start", "own", Plan{}, []Observation{seen("Failed", exitLater(lostProxy), startError(0))}},
		{"our lost start", "installer", Plan{}, []Observation{lostInstaller}},
		{"a lost start hides no early stop", "early own", Plan{}, []Observation{seen("Failed", exit(lostProxy), exit(0), lostSecond)}},
		{"nor a stuck pod", "stuck", Plan{}, []Observation{seen("Running", startError(0), nil)}},
		{"a start error at another time", "wrong", Plan{}, []Observation{seen("Failed", startError(-time.Minute), exit(0))}},
		{"a program that exits 128", "wrong", Plan{}, []Observation{seen("Failed", exit(startErrorCode), exit(0))}},
		{"a status that a killed kubelet lost", "status", Plan{}, []Observation{vanished("Failed", -time.Second)}},
		{"after an early stop", "early status", Plan{}, []Observation{seen("Running", nil, exit(0)), vanished("Failed", -time.Second)}},
		{"in a pod that never ends", "stuck", Plan{}, []Observation{vanished("Running", -time.Second)}},
		{"in a pod that came after the kill", "wrong", Plan{}, []Observation{vanished("Failed", time.Second)}},

		{"missed", "missed", Plan{}, []Observation{replaced(seen("Succeeded", exit(0), exit(0)))}},
		{"and ahead of its proxy", "missed", Plan{}, []Observation{replaced(seen("Failed", exit(lostProxy), exit(0)))}},
		{"and never ended", "missed stuck", Plan{}, []Observation{unmanaged(seen("Running", exit(0), nil))}},
		{"and stopped early", "early missed stuck", Plan{}, []Observation{unmanaged(seen("Running", nil, exit(0)))}},
		{"replaced early", "early stuck", Plan{Replace: true}, []Observation{replaced(seen("Running", nil, nil))}},
		{"replaced in vain", "wrong", Plan{Replace: true}, []Observation{replaced(seen("Failed", exit(0), exitLater(143)))}},
		{"as the kubelet died", "stop", Plan{Replace: true}, []Observation{replaced(seen("Failed", exit(0), exit(143)))}},
		{"refused", "refused", Plan{Replace: true}, []Observation{refused(seen("Running", exit(0), nil))}},
		{"although its image has initd", "stuck", Plan{Swapped: true}, []Observation{refusedWithInitd}},
		{"and yet replaced", "stuck", Plan{Replace: true}, []Observation{refused(replaced(seen("Running", exit(0), nil)))}},

		{"as good as its twin", "", Plan{HasTwin: true}, []Observation{succeeded, twin(exit(0))}},
		{"better than its twin", "", Plan{HasTwin: true}, []Observation{succeeded, twin(exit(lostProxy))}},
		{"worse than its twin", "worse wrong", Plan{HasTwin: true}, []Observation{seen("Failed", exit(1), exit(0)), twin(exit(0))}},
		{"our lost start is harm", "installer worse", Plan{HasTwin: true}, []Observation{lostInstaller, twin(exit(0))}},
		{"a twin that never came", "worse", Plan{HasTwin: true}, []Observation{succeeded}},
	} {
		tc.plan.Name = "job"
		findings := Check(History{
			Plans: []Plan{tc.plan}, Faults: []Fault{{KillKubelet, kubeletKilled}}, Observations: tc.history, Refused: []string{"refused"},
		})
		if got := kindsOf(findings); got != tc.want {
			t.Errorf("%s: got %q, want %q: %+v", tc.name, got, tc.want, findings)
		}
	}
}

func TestCheckOfLogsAndTraits(t *testing.T) {
	type logs = map[string][]string
	succeeded := seen("Succeeded", exit(0), exit(0))
	reordered := seen("Succeeded", exit(0), exit(0))
	slices.Reverse(reordered.Containers)
	withNative := seen("Succeeded", exit(0), exit(0), Container{Role: NativeSidecar})
	mustFlush := Plan{Trait: FlushScript, MustLog: map[string]string{"istio-proxy": "flushed"}}
	for _, tc := range []struct {
		name, want string
		plan       Plan
		last       Observation
		own, twins logs
	}{
		{"more than its twin", "", Plan{HasTwin: true}, succeeded, logs{"main": {"a", "b"}}, logs{"main": {"a"}}},
		{"less", "worse", Plan{HasTwin: true}, succeeded, logs{"istio-proxy": {"a"}}, logs{"istio-proxy": {"a", "b"}}},
		{"a flush", "", mustFlush, succeeded, logs{"istio-proxy": {"flushed"}}, nil},
		{"a lost flush", "harmed", mustFlush, succeeded, nil, nil},
		{"after work that the webhook missed", "harmed missed", mustFlush, unmanaged(succeeded), nil, nil},
		{"and that never began", "missed", mustFlush, unmanaged(seen("Failed", exit(lostProxy), exit(0))), nil, nil},
		{"the work is first", "", Plan{Trait: ReadsFirst}, succeeded, nil, nil},
		{"the proxy is", "harmed", Plan{Trait: ReadsFirst}, reordered, nil, nil},
		{"a native sidecar", "harmed", Plan{Trait: ReadsNativeCodes}, withNative, nil, nil},
	} {
		tc.plan.Name = "job"
		findings := Check(History{
			Plans: []Plan{tc.plan}, Observations: []Observation{tc.last, twin(exit(0))},
			Logs: map[string]logs{"job": tc.own, "job-twin": tc.twins},
		})
		if got := kindsOf(findings); got != tc.want {
			t.Errorf("%s: got %q, want %q: %+v", tc.name, got, tc.want, findings)
		}
	}
}
