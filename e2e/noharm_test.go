//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// quantities reads a list such as "cpu=1,memory=1Gi".
func quantities(text string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		name, amount, _ := strings.Cut(item, "=")
		list[corev1.ResourceName(name)] = resource.MustParse(amount)
	}
	return list
}

func limits(text string) pods.Option {
	return func(pod *corev1.Pod) {
		for i := range pod.Spec.Containers {
			pod.Spec.Containers[i].Resources.Limits = quantities(text)
		}
	}
}

// additions are about what injection adds to a pod.
func additions(t *testing.T) {
	unmeshed.scenario(t, "initd's copy does not count against ephemeral storage", func(s *scenario) {
		// 32 MiB is the least memory with which the copy is kept there.
		limited := func(pod *corev1.Pod) {
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "scratch"})
			main := &pod.Spec.Containers[0]
			main.VolumeMounts = append(main.VolumeMounts, corev1.VolumeMount{Name: "scratch", MountPath: "/scratch"})
			main.Resources.Limits = quantities("ephemeral-storage=50Mi")
			pod.Spec.Containers[1].Resources.Limits = quantities("memory=32Mi")
		}
		pod, _ := s.podAndTwin("pod", pods.Work("main", "-fill=45 -until-released"), helper(""), limited)
		s.awaitStorageSeen(pod, 45<<20)
		// A later pod that is really over its limit shows that the kubelet has had its chance.
		s.pod("over", pods.Work("main", "-fill=55 -until-released"), helper(""), limited)
		if over := s.await("over", "to be evicted", pods.Final); over.Status.Reason != "Evicted" {
			s.Errorf("it ended as %v", over.Status)
		}
		s.release("pod")
		s.noWorseThanTwin("pod")
	})

	unmeshed.eachMethod(t, "a LimitRange's default does not push the pod over its quota", func(s *scenario) {
		s.limitRange(corev1.LimitRangeItem{Type: corev1.LimitTypeContainer, Default: quantities("cpu=1,memory=1Gi,ephemeral-storage=1Gi")})
		// It has room for the four containers of the two pods, and no more.
		s.quota("limits.cpu=800m,limits.memory=256Mi,limits.ephemeral-storage=80Mi")
		s.unharmed("pod", pods.Work("main", ""), helper(""), limits("cpu=200m,memory=64Mi,ephemeral-storage=20Mi"))
	})

	unmeshed.scenario(t, "a pod with no seccomp profile is given none", func(s *scenario) {
		none := func(pod *corev1.Pod) {
			for i := range pod.Spec.Containers {
				pod.Spec.Containers[i].SecurityContext = &corev1.SecurityContext{RunAsUser: new(int64(1000))}
			}
		}
		injected := s.unharmed("injected", pods.Work("main", ""), helper(""), none)
		s.podAndTwin("rescued", pods.Work("main", ""), helper(""), leftAsItIs, none)
		s.event(s.exited("rescued", "main"), "CannotReplace")
		s.lastcall("rescue", "rescued", "--force").succeeds()
		for _, pod := range []*corev1.Pod{injected, s.noWorseThanTwin("rescued")} {
			spec, _ := json.Marshal(pod.Spec)
			contains(s.T, string(spec), "lastcall-")
			if strings.Contains(string(spec), "seccompProfile") {
				s.Errorf("%s has one: %s", pod.Name, spec)
			}
		}
	})

	unmeshed.scenario(t, "our volumes may be evicted", func(s *scenario) {
		pod, _ := s.podAndTwin("drained", pods.Work("main", "-until-released"), helper(""))
		safe := strings.Split(pod.Annotations["cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"], ",")
		for _, volume := range pod.Spec.Volumes {
			if volume.EmptyDir != nil && !slices.Contains(safe, volume.Name) {
				s.Errorf("%s would keep the autoscaler from removing the node", volume.Name)
			}
		}
		// kubectl drain has no such annotation, so it needs the flag that the docs name.
		drain := []string{
			"kubectl", "drain", s.running("drained").Spec.NodeName, "--dry-run=client", "--force", "--pod-selector=scenario=drained",
		}
		_, err := cluster.Run(nil, drain...)
		contains(s.T, fmt.Sprint(err), "--delete-emptydir-data")
		run(s.T, append(drain, "--delete-emptydir-data")...)
		s.release("drained")
		s.noWorseThanTwin("drained")
	})

	injectedIstio.eachMethod(t, "a workload keeps port 4290", func(s *scenario) {
		pod := s.unharmed("pod", pods.Work("main", ""), pods.Annotate(names.Port, "5290"), func(pod *corev1.Pod) {
			pod.Spec.Containers[0].Command = []string{"/standin", "work", "-await-proxy", "-proxy=" + s.mesh.Admin(), "-listen=:4290"}
		})
		s.wasCalled(pod, "istio-proxy")
	})

	unmeshed.eachMethod(t, "a pod that selects Windows is left alone", func(s *scenario) {
		windows := corev1.NodeSelectorRequirement{Key: corev1.LabelOSStable, Operator: corev1.NodeSelectorOpIn, Values: []string{"windows"}}
		pod, twin := s.podAndTwin("pod", pods.Work("main", ""), helper(""), func(pod *corev1.Pod) {
			required := &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{
				{MatchExpressions: []corev1.NodeSelectorRequirement{windows}},
			}}
			pod.Spec.Affinity = &corev1.Affinity{
				NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required},
			}
		})
		if !equality.Semantic.DeepEqual(pod.Spec, twin.Spec) {
			s.Errorf("it was changed: %v", pod.Spec)
		}
		contains(s.T, s.event(pod, "NotWrapped").Message, "only on Linux")
	})

	injectedIstio.eachMethod(t, "Tekton ends its own sidecar by swapping the image", func(s *scenario) {
		s.podAndTwin("pod", pods.OnFailure, s.work("main", "-await-proxy"), pods.Label("tekton.dev/taskRun", "build"))
		for _, name := range []string{"pod", twinOf("pod")} {
			s.exited(name, "main")
			s.kubectl("set", "image", "pod/"+name, "istio-proxy="+pods.NopImage)
		}
		s.untouched(s.noWorseThanTwin("pod"))
	})

	injectedLinkerd.eachMethod(t, "Linkerd's CNI plugin keeps its own list of ports to skip", func(s *scenario) {
		s.podAndTwin("pod", s.work("main", "-await-proxy -until-released"), pods.Annotate(pods.CNI, "true"))
		for _, name := range []string{"pod", twinOf("pod")} {
			s.await(name, "to pass the kubelet's probe", func(pod *corev1.Pod) bool { return pods.Status(pod, "linkerd-proxy").Ready })
		}
		s.release("pod")
		if list, written := s.noWorseThanTwin("pod").Annotations["config.linkerd.io/skip-inbound-ports"]; written {
			s.Errorf("%q has replaced the plugin's list", list)
		}
	})

	injectedIstio.eachMethod(t, "the call gets past a native proxy", func(s *scenario) {
		needs(s.T, 29, "native sidecars")
		pod := s.unharmed("pod", s.work("main", "-await-proxy"), helper(""), pods.Annotate(pods.Native, "true"))
		s.wasCalled(pod, "helper")
	})
}

// awaitStorageSeen returns once the kubelet has counted at least that much of a pod's ephemeral storage.
func (s *scenario) awaitStorageSeen(pod *corev1.Pod, bytes int64) {
	s.Helper()
	node := s.running(pod.Name).Spec.NodeName
	eventually(s.T, func() error {
		var summary struct {
			Pods []struct {
				PodRef  struct{ UID string }
				Storage struct{ UsedBytes int64 } `json:"ephemeral-storage"`
			}
		}
		if err := json.Unmarshal([]byte(s.kubectl("get", "--raw", "/api/v1/nodes/"+node+"/proxy/stats/summary")), &summary); err != nil {
			return err
		}
		for _, counted := range summary.Pods {
			if counted.PodRef.UID == string(pod.UID) && counted.Storage.UsedBytes >= bytes {
				return nil
			}
		}
		return fmt.Errorf("the kubelet has not counted %d bytes for %s", bytes, pod.Name)
	})
}

func (s *scenario) limitRange(items ...corev1.LimitRangeItem) {
	s.Helper()
	limitRange := &corev1.LimitRange{ObjectMeta: metav1.ObjectMeta{Name: "limits"}, Spec: corev1.LimitRangeSpec{Limits: items}}
	_, err := kube.CoreV1().LimitRanges(s.namespace).Create(s.Context(), limitRange, metav1.CreateOptions{})
	must(s.T, err)
}

// quota returns once it is enforced.
func (s *scenario) quota(hard string) {
	s.Helper()
	quotas := kube.CoreV1().ResourceQuotas(s.namespace)
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "quota"}, Spec: corev1.ResourceQuotaSpec{Hard: quantities(hard)}}
	_, err := quotas.Create(s.Context(), quota, metav1.CreateOptions{})
	must(s.T, err)
	tooLarge := s.spec("trial", pods.Work("main", ""), limits("cpu=100,memory=1Ti"))
	eventually(s.T, func() error {
		current, err := quotas.Get(s.Context(), quota.Name, metav1.GetOptions{})
		if err != nil || len(current.Status.Used) == 0 {
			return fmt.Errorf("the quota has no status: %w", err)
		}
		if _, err := kube.Admit(s.Context(), s.namespace, tooLarge); err == nil || strings.Contains(err.Error(), "status unknown") {
			return fmt.Errorf("the quota is not enforced: %w", err)
		}
		return nil
	})
}
