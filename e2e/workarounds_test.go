//go:build e2e

package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// workarounds are how people ended their sidecars before Lastcall. Each twin ends by that means alone.
// The brackets keep a pattern from matching the script that holds it.
func workarounds(t *testing.T) {
	wrapped := route{options: []pods.Option{pods.Annotate(names.WrapWorkload, "true")}}
	for path, r := range map[string]route{"by default": unmeshed, "on the fast path": wrapped} {
		r.scenario(t, "a watcher waits for the work with pgrep -f, "+path, func(s *scenario) {
			const watches = `until pgrep -f 'main-[m]igrate'; do sleep 0.1; done >/dev/null; : >/dev/shm/seen
				while pgrep -f 'main-[m]igrate'; do sleep 0.2; done >/dev/null; echo gone`
			pod := s.unharmed("pod", sharedProcesses, helper(""), shell("main-watcher", watches),
				shell("main-migrate", `until [ -e /dev/shm/seen ]; do sleep 0.1; done; echo main-migrate`))
			contains(s.T, s.log(pod, "main-watcher"), "gone")
		})

		r.scenario(t, "the work stops its sidecar with pkill -f, "+path, func(s *scenario) {
			// pkill fails if it is not there, or finds nothing.
			options := []pods.Option{
				sharedProcesses, pods.OnFailure, helper("-listen=:8201"),
				shell("main", untilHelperAnswers+`; pkill -f 'standin [a]gent' && while pgrep -f 'standin [a]gent'; do sleep 0.2; done`),
			}
			s.jobWith("job", backoffLimit(0), options...)
			s.jobWith(twinOf("job"), backoffLimit(0), append(options, optOut)...)
			for _, name := range []string{"job", twinOf("job")} {
				s.succeeds(name)
				s.kubectl("wait", "job/"+name, "--for=condition=Complete")
			}
		})
	}

	unmeshed.scenario(t, "Istio's proxy stays down after a pkill", func(s *scenario) {
		proxy := pods.Istio.Idle("")
		proxy.SecurityContext = pods.Restricted(1000)
		// It looks again later than initd would restart the proxy.
		s.unharmed("pod", sharedProcesses, pods.With(proxy), pods.Istio.Mark, shell("main",
			`/standin work -await-proxy -proxy=`+pods.Istio.Admin()+` &&
			pkill -f 'pilot-[a]gent' && sleep 5 && ! pgrep -f 'pilot-[a]gent'`))
	})
}

// missingCommands end as the runtime would end them.
func missingCommands(t *testing.T) {
	missing := func(pod *corev1.Pod) {
		c := &pod.Spec.Containers[len(pod.Spec.Containers)-1]
		c.Command, c.TerminationMessagePath = []string{"/missing"}, "/dev/why"
	}
	for name, tc := range map[string]struct {
		container string
		options   []pods.Option
	}{
		"a sidecar":       {"helper", []pods.Option{pods.Work("main", "-await-proxy"), helper(""), missing}},
		"a held workload": {"main", []pods.Option{pods.Work("main", ""), missing}},
		"a workload on the fast path": {
			"main", []pods.Option{pods.Work("main", ""), missing, pods.Annotate(names.WrapWorkload, "true")},
		},
	} {
		injectedIstio.scenario(t, name+" whose command does not exist ends with 128 and the cause", func(s *scenario) {
			s.podAndTwin("pod", tc.options...)
			want := codes{"main": 128, "istio-proxy": 128}
			if tc.container == "helper" { // the pod would fail although its work has succeeded, so that is for a person to say
				s.event(s.exited("pod", "main"), "LeftRunning")
				s.lastcall("stop", "pod").succeeds()
				want = codes{"helper": 128}
			}
			ours := s.ends("pod", corev1.PodFailed, want)
			for _, pod := range []*corev1.Pod{ours, s.exited(twinOf("pod"), tc.container)} {
				ended := pods.Status(pod, tc.container).State.Terminated
				contains(s.T, ended.Message, "/missing", "no such file or directory")
				if ended.ExitCode != 128 {
					s.Errorf("in %s it exited %d", pod.Name, ended.ExitCode)
				}
			}
		})
	}
}
