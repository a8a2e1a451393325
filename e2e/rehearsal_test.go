//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

var db = corev1.LocalObjectReference{Name: "db"}

func fromSecret(c *corev1.Container) {
	c.EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: db}}}
}

func fromConfigMap(c *corev1.Container) {
	c.EnvFrom = []corev1.EnvFromSource{{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: db}}}
}

// idles is a sidecar's script, which exits 143 on SIGTERM.
var idles = script(`echo started; trap 'exit 143' TERM; /bin/sleep 3600 & wait`)

// oneFile adds a sidecar that mounts a file of that volume by subPath.
func oneFile(source corev1.VolumeSource) pods.Option {
	return func(pod *corev1.Pod) {
		failingShipper(func(c *corev1.Container) {
			c.VolumeMounts = []corev1.VolumeMount{{Name: "files", MountPath: "/etc/key", SubPath: "key"}}
		})(pod)
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "files", VolumeSource: source})
	}
}

var keyOfConfigMap = oneFile(corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: db}})

// losesWhatItNeeds runs a Job that may retry, and takes something away before its work is done.
func (s *scenario) losesWhatItNeeds(takeAway string, options ...pods.Option) {
	s.jobWith("job", backoffLimit(2), append(options, pods.Work("main", "-until-released"))...)
	s.running("job")
	s.kubectl(strings.Fields(takeAway)...)
	s.release("job")
}

func secretIsGone(s *scenario) {
	s.kubectl("create", "secret", "generic", "db")
	s.losesWhatItNeeds("delete secret db", failingShipper(fromSecret))
	s.isLeft("job", "shipper", "CannotReplace", `secret "db" not found`)
	s.job("neighbour", pods.Work("main", ""), failingShipper())
	s.succeeds("neighbour")
	s.kubectl("create", "secret", "generic", "db")
	contains(s.T, s.result("job"), "Complete with 1 pods")
}

func TestRehearsals(t *testing.T) {
	installControllerOnly(t)
	t.Run("scenarios", func(t *testing.T) {
		whatHasGone(t)
		whatCannotStart(t)
		whatRestartsCost(t)
	})
	t.Run("a node that has lost the exit image fails no Job, through a restart of the controlplane", nodeLosesTheExitImage)
}

func whatHasGone(t *testing.T) {
	const noKey = `patch configmap db --type=json -p [{"op":"remove","path":"/data/key"}]`
	unmeshed.scenario(t, "a ConfigMap has gone", func(s *scenario) {
		s.kubectl("create", "configmap", "db")
		s.losesWhatItNeeds("delete configmap db", failingShipper(fromConfigMap))
		s.isLeft("job", "shipper", "CannotReplace", `configmap "db" not found`)
		s.lastcall("rescue").fails(3, "skipped 1 pod").printed(`configmap "db" not found`)
		s.kubectl("create", "configmap", "db")
		contains(s.T, s.result("job"), "Complete with 1 pods")
	})

	unmeshed.scenario(t, "a key has gone, from a later sidecar, and the first stays as it was", func(s *scenario) {
		s.kubectl("create", "configmap", "db", "--from-literal=key=value")
		proxy := pods.Istio.Idle("-on-term=143")
		proxy.Env = append(proxy.Env, corev1.EnvVar{
			Name:      "KEY",
			ValueFrom: &corev1.EnvVarSource{ConfigMapKeyRef: &corev1.ConfigMapKeySelector{LocalObjectReference: db, Key: "key"}},
		})
		s.losesWhatItNeeds(noKey, failingShipper(), pods.With(proxy))
		s.isLeft("job", "shipper", "CannotReplace", "couldn't find key key")
		s.kubectl("patch", "configmap", "db", "-p", `{"data": {"key": "back"}}`)
		contains(s.T, s.result("job"), "Complete with 1 pods")
	})

	unmeshed.scenario(t, "a key that is mounted by subPath has gone", func(s *scenario) {
		s.kubectl("create", "configmap", "db", "--from-literal=key=value")
		s.losesWhatItNeeds(noKey, keyOfConfigMap)
		s.isLeft("job", "shipper", "CannotReplace", "subPath")
	})

	unmeshed.scenario(t, "a person may force what cannot be rehearsed", func(s *scenario) {
		s.kubectl("create", "configmap", "db", "--from-literal=key=value")
		s.job("job", pods.Work("main", ""), keyOfConfigMap)
		s.isLeft("job", "shipper", "CannotReplace", "subPath")
		s.lastcall("rescue", "--force").printed("with no rehearsal", "saved the log", "by the exit image")
		s.succeeds("job")
	})

	unmeshed.scenario(t, "the subPath of an emptyDir cannot go", func(s *scenario) {
		s.job("job", pods.Work("main", ""), oneFile(corev1.VolumeSource{}))
		s.succeeds("job")
	})
}

func whatCannotStart(t *testing.T) {
	for _, policy := range []corev1.RestartPolicy{corev1.RestartPolicyNever, corev1.RestartPolicyOnFailure} {
		unmeshed.scenario(t, "a PATH from envFrom does not lead to the command, under "+string(policy), func(s *scenario) {
			s.kubectl("create", "configmap", "db", "--from-literal=PATH=/bin")
			s.losesWhatItNeeds(`patch configmap db -p {"data":{"PATH":"/opt/bin"}}`, failingShipper(fromConfigMap, idles),
				func(pod *corev1.Pod) { pod.Spec.RestartPolicy = policy })
			s.isLeft("job", "shipper", "CannotReplace", "has exited 128")
			s.kubectl("patch", "configmap", "db", "-p", `{"data": {"PATH": "/bin"}}`)
			contains(s.T, s.result("job"), "Complete with 1 pods")
		})
	}

	unmeshed.scenario(t, "it leads to a real program in a volume, which does not run again", func(s *scenario) {
		s.kubectl("create", "configmap", "db", "--from-literal=PATH=/tools")
		tools := func(c *corev1.Container) { c.VolumeMounts = []corev1.VolumeMount{{Name: "tools", MountPath: "/tools"}} }
		// The stand-in is a static program, and /bin/telegraf is one of the exit image's links.
		copier := pods.Standin("copy", "copy /tools/telegraf")
		tools(&copier)
		s.job("job", pods.Work("main", ""),
			failingShipper(fromConfigMap, tools, func(c *corev1.Container) { c.Command = []string{"telegraf"} }),
			func(pod *corev1.Pod) {
				pod.Spec.InitContainers, pod.Spec.Volumes = []corev1.Container{copier}, []corev1.Volume{{Name: "tools"}}
			})
		s.isLeft("job", "shipper", "CannotReplace", "has exited 2")
		pod := s.exited("job", "main")
		if log := s.log(pod, pod.Spec.EphemeralContainers[0].Name); strings.Contains(log, "started with") {
			s.Errorf("the rehearsal ran it:\n%s", log)
		}
	})

	unmeshed.scenario(t, "an initd that was put in by hand is no command of the exit image", func(s *scenario) {
		s.jobWith("job", backoffLimit(1), pods.Work("main", ""), failingShipper(func(c *corev1.Container) {
			c.Command = []string{"/opt/initd", "--", "/standin", "agent"}
		}))
		s.isLeft("job", "shipper", "CannotReplace", "the exit image lacks its command")
	})

	unmeshed.scenario(t, "a pod that cannot pull the exit image keeps its sidecar, for rescue too", func(s *scenario) {
		// The sidecar's own image is in a registry, and the exit image in none.
		s.job("cached", pods.Work("main", ""), failingShipper())
		s.succeeds("cached")
		s.jobWith("job", backoffLimit(1), pods.Work("main", ""), failingShipper(alwaysPulled(s.T)))
		s.isLeft("job", "shipper", "CannotReplace", "cannot pull "+exitImage)
		s.lastcall("rescue").fails(3, "skipped 1 pod")
		s.undisturbed("job", "shipper")
	})

	unmeshed.scenario(t, "an exit container that fails to start is not taken to have run", func(s *scenario) {
		s.kubectl("create", "configmap", "db", "--from-literal=key=value")
		// The exit image has a file at that directory. The subPath keeps a rehearsal from finding that out.
		s.job("job", pods.Work("main", ""), keyOfConfigMap, func(pod *corev1.Pod) { pod.Spec.Containers[1].WorkingDir = "/otelcol" })
		pod := s.exited("job", "main")
		s.lastcall("rescue", "--force").printed("with no rehearsal", "the exit image did not run")
		s.event(pod, "CannotPullExitImage")
	})
}

func inParallel(count, limit int32) func(*batchv1.JobSpec) {
	return func(job *batchv1.JobSpec) {
		job.BackoffLimit, job.Parallelism, job.Completions, job.CompletionMode = &limit, &count, &count, new(batchv1.IndexedCompletion)
	}
}

// allRunning returns the names of a Job's pods, in the order of their indexes, once all of them run.
func (s *scenario) allRunning(job string, count int) (podNames []string) {
	eventually(s.T, func() error {
		podNames = strings.Fields(s.kubectl("get", "pods", "-l", "job-name="+job, "--field-selector=status.phase=Running", "-o", "name"))
		return has(fmt.Sprint("<", len(podNames), ">"), fmt.Sprint("<", count, ">"))
	})
	return podNames
}

func whatRestartsCost(t *testing.T) {
	unmeshed.scenario(t, "a replacement takes no retry that another pod needs", func(s *scenario) {
		// The second pod needs both of the Job's retries. The first would hold one for as long as its proxy drains.
		work := `[ $JOB_COMPLETION_INDEX = 0 ] || exec /standin work -until-released=/podinfo/annotations -first-run=fail -failures=2`
		s.jobWith("job", inParallel(2, 3), pods.OnFailure, pods.Work("main", "-until-released"), failingShipper(),
			pods.With(pods.Istio.Idle("-drain=15s")), func(pod *corev1.Pod) { script(work)(&pod.Spec.Containers[0]) })
		s.allRunning("job", 2)
		first := s.exited("job", "main")
		eventually(s.T, func() error { return has(fmt.Sprint(s.events(first, "")), "shipper") })
		s.release("job")
		s.await("job", "to have used both retries", func(pod *corev1.Pod) bool { return pods.Status(pod, "main").RestartCount == 2 })
		s.status("job", `"backoffLimit": 5`)
		s.kubectl("patch", "job", "job", "-p", `{"spec": {"backoffLimit": 5}}`)
		contains(s.T, s.result("job"), "Complete with 2 pods")
		contains(s.T, fmt.Sprint(s.events(first, "CannotReplace")), "other pods at work that may need that retry")
	})

	unmeshed.scenario(t, "four pods that end together take turns", func(s *scenario) {
		s.jobWith("job", inParallel(4, 2), pods.OnFailure, pods.Work("main", "-until-released"), failingShipper())
		s.allRunning("job", 4)
		s.release("job")
		contains(s.T, s.result("job"), "Complete with 4 pods")
	})

	unmeshed.scenario(t, "rescue keeps to those turns", func(s *scenario) {
		s.jobWith("job", inParallel(3, 2), pods.OnFailure, pods.Work("main", "-until-released"), failingShipper())
		all := s.allRunning("job", 3)
		s.kubectl("annotate", all[0], names.Linger+"=1h")
		s.release("job")
		last := strings.TrimPrefix(all[2], "pod/")
		eventually(s.T, func() error {
			return has(s.lastcall("rescue", last).stdout, strings.TrimPrefix(all[0], "pod/")+" is first")
		})
		s.kubectl("annotate", all[0], names.Linger+"-")
		s.lastcall("rescue", "job/job").succeeds()
		contains(s.T, s.result("job"), "Complete with 3 pods")
	})

	unmeshed.scenario(t, "a pod whose owner compares images keeps them", func(s *scenario) {
		s.job("job", pods.Work("main", ""), failingShipper(), pods.Label("kueue.x-k8s.io/managed", "true"))
		s.isLeft("job", "shipper", "CannotReplace", "the profile kueue")
	})
}

func nodeLosesTheExitImage(t *testing.T) {
	needsOurNode(t)
	s := unmeshed.newScenario(t)
	s.job("first", pods.Work("main", ""), failingShipper())
	s.succeeds("first")
	must(t, cluster.RemoveImage(exitImage))
	defer cluster.Load(cluster.Path("dist/lastcall.tar")) //nolint:errcheck // after a failure
	for _, name := range []string{"second", "third"} {
		s.jobWith(name, backoffLimit(1), pods.Work("main", ""), failingShipper())
		s.isLeft(name, "shipper", "CannotReplace", "cannot pull "+exitImage)
		must(t, kube.Scale(t.Context(), 0))
		must(t, kube.Scale(t.Context(), 2))
	}
	must(t, cluster.Load(cluster.Path("dist/lastcall.tar")))
	contains(t, s.result("second")+s.result("third"), "Complete with 1 podsComplete with 1 pods")
	if added := len(s.succeeds("second").Spec.EphemeralContainers); added != 1 {
		t.Errorf("it was given %d containers", added)
	}
}

func replaceAcrossAKubeletRestart(t *testing.T) {
	needsOurNode(t)
	s := unmeshed.newScenario(t)
	s.job("job", shell("main", onceHelperIsUp), failingShipper(script(`trap 'echo stopping; sleep 15; exit 143' TERM`+upUntilStopped)))
	pod := s.exited("job", "main")
	eventually(t, func() error { return has(s.log(pod, "shipper"), "stopping") })
	run(t, os.Getenv("E2E_NODE"), "restart", "kubelet")
	s.succeeds("job")
	must(t, kube.Scale(t.Context(), 2))
}
