//go:build e2e

package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/pods"
)

// Each of these keeps our preStop hook from saying that a workload is still there.
const (
	// spins uses up the container's CPU, so that the hook takes many seconds to start.
	spins = `for i in 1 2 3 4 5 6 7 8; do while :; do :; done & spinners="$spinners $!"; done; `
	// leavesItsDirectory makes every exec into the container fail. It needs inScratch.
	leavesItsDirectory = `cd / && rmdir /scratch/work; `
	// killsAll ends the process that the hook has left.
	killsAll = `kill -9 -1; `
)

// savesAfter is savesThroughHelper, with a step before the work and one before the save.
func savesAfter(beforeWork, beforeSave string) string {
	return `trap '` + beforeSave + `sleep 4; ` + callHelper + `; exit $?' TERM; ` + untilHelperAnswers + `; ` + beforeWork +
		`echo ` + pods.Working + `; sleep 3600 & wait`
}

func throttled(c *corev1.Container) { c.Resources.Limits = quantities("cpu=20m") }

func inScratch(pod *corev1.Pod) {
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "scratch"})
	main := &pod.Spec.Containers[0]
	main.WorkingDir, main.VolumeMounts = "/scratch/work", []corev1.VolumeMount{{Name: "scratch", MountPath: "/scratch"}}
}

func sharedProcesses(pod *corev1.Pod) { pod.Spec.ShareProcessNamespace = new(true) }

func silentWorkloads(t *testing.T) {
	// Istio's and Linkerd's proxies have such a probe, so their signal may always be for them alone.
	probed := func(c *corev1.Container) {
		c.LivenessProbe = tcpProbe(8201)
		c.LivenessProbe.FailureThreshold = 100
	}
	quits := func(c *corev1.Container) {
		c.Image = pods.QuitImage
		script(`trap exit QUIT; ` + serveAndWait)(c)
	}
	slow := shell("main", savesAfter(spins, `kill -9 $spinners; `), throttled)
	homeless := shell("main", savesAfter(leavesItsDirectory, ""))
	violent := shell("main", savesAfter("", killsAll))
	otherUser := func(c *corev1.Container) { c.SecurityContext = pods.Restricted(2000) }

	listens := helper("-listen=:8201")
	// With a grace of an hour, the scenario also shows that the sidecar goes as soon as the workload has.
	anHour, brief := terminationGrace(3600), terminationGrace(15)
	for name, options := range map[string][]pods.Option{
		"is throttled":                                 {slow, listens, anHour},
		"is throttled, beside a probe":                 {slow, helper("-listen=:8201", probed), anHour},
		"has removed its directory":                    {homeless, inScratch, listens, brief},
		"has removed it, beside a stop signal of QUIT": {homeless, inScratch, helper("", quits), brief},
		"kills all of its processes":                   {violent, listens, anHour},
		"kills them in a shared namespace":             {violent, helper("-listen=:8201", otherUser), sharedProcesses, anHour},
	} {
		unmeshed.besideNative(t, "a sidecar outlives a deleted workload that "+name, func(s *scenario) {
			s.job("job", options...)
			s.cutShortBy(deletion)
		})
	}
}

// promptDeletions have a grace of an hour, so each pod ends only if initd has evidence of every container's end.
func promptDeletions(t *testing.T) {
	saves := shell("main", savesThroughHelper)

	unmeshed.besideNative(t, "a deletion does not wait for a container that has ended", func(s *scenario) {
		s.job("job", saves, pods.Work("main-ended", ""), helper("-listen=:8201"), terminationGrace(3600))
		s.exited("job", "main-ended")
		s.cutShortBy(deletion)
	})

	unmeshed.besideNative(t, "nor for one that is between retries, or cannot start", func(s *scenario) {
		absent := corev1.Container{Name: "main-absent", Image: "localhost/absent:dev", ImagePullPolicy: corev1.PullNever}
		s.pod("pod", pods.OnFailure, pods.Work("main", "-exit=1"), pods.With(absent), helper(""), terminationGrace(3600),
			s.keepAfterDeletion)
		deletion(s, s.await("pod", "to back off", func(pod *corev1.Pod) bool {
			main := pods.Status(pod, "main")
			return main.RestartCount > 0 && main.State.Running == nil
		}))
		s.exited("pod", "helper")
	})

	unmeshed.besideNative(t, "nor for one that ended during the sidecar's own hook", func(s *scenario) {
		hook := corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"sleep", "8"}}}
		s.job("job", saves, helper("-listen=:8201", preStop(hook)), terminationGrace(3600))
		s.cutShortBy(deletion)
	})

	injectedIstio.besideNative(t, "nor for a held workload whose hook fails, with no help from the controlplane", func(s *scenario) {
		s.job("job", shell("main", leavesItsDirectory+"exec /standin work -await-proxy -proxy="+s.mesh.Admin()+" "+checkpoints), inScratch,
			s.work("main-ended", ""), pods.Firewall("REJECT"), terminationGrace(3600))
		s.exited("job", "main-ended")
		s.cutShortBy(deletion)
	})
}
