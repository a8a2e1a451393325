//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// page runs the commands of a page of the manual, each in its turn, as a reader would paste them.
type page struct {
	*testing.T
	dir  string
	left []string
}

func openPage(t *testing.T, name string) *page {
	text, err := os.ReadFile(cluster.Path("docs/" + name))
	must(t, err)
	p := &page{T: t, dir: t.TempDir()}
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)\n```").FindAllStringSubmatch(string(text), -1) {
		p.left = append(p.left, strings.Split(block[1], "\n")...)
	}
	must(t, os.Symlink(cluster.Path("deploy"), filepath.Join(p.dir, "deploy")))
	must(t, os.WriteFile(filepath.Join(p.dir, "values.yaml"),
		[]byte("image: {repository: localhost/lastcall, tag: dev, pullPolicy: Never}\n"), 0o600))
	return p
}

// next runs the next command, which must have those words in it.
func (p *page) next(words string) result {
	p.Helper()
	if len(p.left) == 0 || !strings.Contains(p.left[0], words) {
		p.Fatalf("want a command with %q; the page goes on with %q", words, p.left)
	}
	command := p.left[0]
	p.left = p.left[1:]
	return paste(p.T, p.dir, command)
}

// preview is the JSON of `status --templates`.
type preview struct {
	Items    []prediction
	HungPods []hungPod
}

type prediction struct {
	Namespace, Kind, Name, Method string
	Sidecars, ContainerOrder      []string
	Holds                         []struct{ Sidecar, By string }
	Warnings                      []string
}

func (r result) preview() (p preview) {
	must(r.t, json.Unmarshal([]byte(r.succeeds()), &p))
	return p
}

func TestRollOut(t *testing.T) {
	must(t, kube.LoadServers())
	install(t)
	batch, other := meshedNamespace(t, "batch"), unmeshed.newScenario(t)
	hangJobsOfEveryRoute(batch, other)
	hangJobsOfEveryOutcome(batch)
	hangJobsOnUnnamedSidecars(batch)
	batch.job("optedout", pods.Work("main", ""), failingShipper(), optOut, outsideTheMesh)
	for name, options := range map[string][]pods.Option{
		"wrapped":   {batch.work("main", "")},
		"hooked":    {batch.work("main", ""), noCommand},
		"slip":      {batch.work("main", ""), pods.Annotate(names.Grace, "soon")},
		"unknown":   {pods.Work("main", "-for=1s"), failingShipper(), outsideTheMesh},
		"signalled": {batch.work("main", "-await-proxy"), leftAsItIs},
		"unfit":     {pods.Work("main", ""), helper(""), leftAsItIs, outsideTheMesh},
	} {
		batch.suspendedCronJob(name, options...)
	}
	p := openPage(t, "roll-out.md")

	t.Log("1. look")
	batch.status("optedout", "outside Lastcall's scope")
	p.next("status -A").printed("9 stuck pods, holding 10m CPU and 16Mi",
		"7 pods that may hang on an unnamed sidecar.", "1 hung pod outside")
	p.next("--templates").printed("Lastcall is not installed", "spec.containers becomes istio-proxy, main",
		"istio-proxy is signalled, and keeps its log",
		"shipper gets the exit image if a rehearsal passes")
	before := batch.lastcall("status", "-A", "--templates", "-o", "json").preview()
	batch.countsEachOnce(before.HungPods)

	t.Log("2. a dry run")
	p.next("dryRun=true").succeeds()
	defer cluster.Run(nil, "helm", "uninstall", "lastcall", "-n", "lastcall", "--ignore-not-found") //nolint:errcheck // after a failure
	p.next("check -A").printed("2 namespaces with Jobs")
	for _, name := range []string{"called", "walled", "old", "meshed"} { // the preview reads what the dry run has found
		batch.hears(batch.exited(name, "main"), "DryRun", "would ")
	}
	batch.dryRunAgrees(before.HungPods)
	predicted := p.next("--templates -o json").preview()
	if fmt.Sprint(before) != fmt.Sprint(predicted) {
		t.Errorf("with nothing installed, the preview was %+v", before)
	}
	batch.job("new", batch.work("main", "-await-proxy"))
	batch.hears(batch.exited("new", "main"), "DryRun", "would ")
	contains(t, strings.Join(strings.Fields(p.next("reason=DryRun").succeeds()), " "), "job/new would inject the pod, by method initd")
	batch.undisturbed("old", "shipper")

	t.Log("3. one namespace")
	p.next("label namespace batch").succeeds()
	p.next("optIn=true").succeeds()
	must(t, kube.Scale(t.Context(), 2))
	contains(t, p.next("check -n batch").succeeds(), "got initd")
	batch.succeeds("new")
	batch.endsAsPredicted(predicted)
	batch.result("serial")
	other.undisturbed("later", "shipper")
	p.next("status -A").printed("the namespace has not opted in", "2 hung pods outside")
	batch.runsAsPredicted(predicted)

	t.Log("4. every namespace")
	p.next("optIn=false").succeeds()
	must(t, kube.Scale(t.Context(), 2))
	other.endsAsPredicted(predicted)
	eventually(t, func() error { // each replica counts each pod
		return has(fmt.Sprint(sumOverReplicas(t, `lastcall_pods_overdue{reason="CannotReplace"}`),
			sumOverReplicas(t, "lastcall_pods_suspected"), sumOverReplicas(t, "lastcall_pods_out_of_scope")), "6 14 2")
	})
	left := p.next("--exit-code").fails(3, "3 stuck pods; 7 pods that may hang on an unnamed sidecar; 1 hung pod outside")
	if commands := commandsIn(left.stdout); len(commands) != 10 { // six sidecars, an opt-out, a Job's limit and two kinds of rescue
		t.Errorf("%d commands for 11 pods", len(commands))
	}
	batch.follow(left.stdout, "kubectl annotate pod")
	for _, pod := range predicted.HungPods {
		pod.isFollowedAsPredicted(batch.T)
	}
	batch.kubectl("delete", "job", "retried", "--cascade=foreground") // its second pod hangs as the first did
	eventually(t, func() error { return has(batch.lastcall("status", "-A").stderr, "No pods that can finish") })

	t.Log("5. an uninstall")
	batch.job("outliving", batch.work("main", "-until-released"))
	other.job("bare", pods.Work("main", "-until-released"), failingShipper(), leftAsItIs)
	batch.running("outliving")
	contains(t, strings.Join(strings.Fields(p.next("--templates").succeeds()), " "), "cronjob/wrapped istio-proxy yes initd")
	p.next("helm uninstall").succeeds()
	must(t, kube.Uninstall(t.Context()))
	batch.release("outliving")
	other.release("bare")
	batch.exited("outliving", "main")
	other.exited("bare", "main")
	batch.follow(p.next("status -A").succeeds(), "kubectl lastcall stop").printed("saved the log of shipper")
	batch.succeeds("outliving")
	other.succeeds("bare")
	if len(p.left) > 0 {
		t.Errorf("the page goes on with %q", p.left)
	}
}

var outsideTheMesh = pods.Annotate(pods.Unmeshed, "true")

func meshedNamespace(t *testing.T, name string) *scenario {
	labels := cluster.Meshed(injectedIstio.mesh, injectedIstio.order)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}
	_, err := kube.CoreV1().Namespaces().Create(t.Context(), namespace, metav1.CreateOptions{})
	must(t, err)
	must(t, kube.ServiceAccount(t.Context(), name))
	return injectedIstio.in(t, name)
}

// hangJobsOfEveryRoute leaves Lastcall uninstalled. Two of the pods have initd from the installation before.
func hangJobsOfEveryRoute(batch, other *scenario) {
	batch.job("called", batch.work("main", "-until-released"))
	batch.job("walled", batch.work("main", "-until-released"), pods.Firewall("REJECT"))
	batch.running("called")
	batch.running("walled")
	must(batch.T, kube.Uninstall(batch.Context()))
	batch.release("called")
	batch.release("walled")
	requests := func(c *corev1.Container) { c.Resources.Requests = quantities("cpu=10m,memory=16Mi") }
	batch.job("old", pods.Work("main", ""), failingShipper(requests), leftAsItIs, outsideTheMesh)
	batch.job("meshed", batch.work("main", "-await-proxy"))
	batch.job("refused", pods.Work("main", ""), helper(""), terminationGrace(2), outsideTheMesh)
	other.job("later", pods.Work("main", ""), failingShipper(), leftAsItIs)
	other.exited("later", "main")
	for _, name := range []string{"called", "walled", "old", "meshed", "refused"} {
		batch.exited(name, "main")
	}
}

func (s *scenario) suspendedCronJob(name string, options ...pods.Option) {
	template := batchv1.JobTemplateSpec{Spec: pods.Job(s.spec(name, append(options, terminationGrace(2))...)).Spec}
	_, err := kube.BatchV1().CronJobs(s.namespace).Create(s.Context(), &batchv1.CronJob{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: batchv1.CronJobSpec{Schedule: "@daily", Suspend: new(true), JobTemplate: template},
	}, metav1.CreateOptions{})
	must(s.T, err)
}

// routeOf says what has ended a pod.
func routeOf(pod *corev1.Pod) string {
	switch {
	case slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Image == exitImage }):
		return "replace"
	case len(pod.Spec.EphemeralContainers) > 0:
		return "signal"
	case len(nativeSidecars(pod)) > 0:
		return "native"
	}
	return "initd"
}

func (s *scenario) endsAsPredicted(predicted preview) {
	var left []string
	for _, pod := range predicted.HungPods {
		switch {
		case pod.Namespace != s.namespace:
		case pod.Route == "none":
			left = append(left, pod.job())
		case routeOf(pod.ended(s.T)) != pod.Route:
			s.Errorf("%s was to end by %s, and ended by %s", pod.Name, pod.Route, routeOf(pod.ended(s.T)))
		}
	}
	for _, job := range left {
		if pod := s.exited(job, "main"); pods.Status(pod, pod.Spec.Containers[1].Name).State.Running == nil {
			s.Errorf("%s was to be left running", job)
		}
	}
}

func (s *scenario) runsAsPredicted(predicted preview) {
	const byCall = `lastcall_pods_ended_total{route="grpc"}`
	want := sumOverReplicas(s.T, byCall)
	cronJobs := slices.DeleteFunc(slices.Clone(predicted.Items),
		func(p prediction) bool { return p.Kind != "CronJob" || p.Namespace != s.namespace })
	for _, p := range cronJobs {
		s.kubectl("create", "job", p.Name, "--from=cronjob/"+p.Name)
	}
	for _, p := range cronJobs {
		pod := s.exited(p.Name, "main")
		if got := p.checkAgainst(pod); got != "" {
			s.Errorf("%s: %s, against %+v", p.Name, got, p)
		}
		warnings := strings.Join(p.Warnings, "")
		if strings.Contains(warnings, "its pods hang") {
			s.status(p.Name, "no initd answers in")
			continue
		}
		if route := routeOf(s.succeeds(p.Name)); route != p.Method {
			s.Errorf("%s was to end by %s, and ended by %s", p.Name, p.Method, route)
		}
		var said []string
		for _, event := range s.events(pod, "") {
			if event.Type == corev1.EventTypeWarning {
				said = append(said, event.Message)
			}
		}
		if strings.Join(said, "") != warnings {
			s.Errorf("%s was to get the warnings %q, and got %q", p.Name, warnings, said)
		}
		if p.Method == "initd" {
			want++
		}
	}
	if len(cronJobs) != 6 {
		s.Errorf("the preview has %d CronJobs", len(cronJobs))
	}
	eventually(s.T, func() error {
		return has(fmt.Sprint("<", sumOverReplicas(s.T, byCall), ">"), fmt.Sprint("<", want, ">"))
	})
}

// checkAgainst returns the first thing that the pod has otherwise.
func (p prediction) checkAgainst(pod *corev1.Pod) string {
	var order, holds []string
	for _, c := range pod.Spec.Containers {
		order = append(order, c.Name)
		if held := regexp.MustCompile(`--hold-for=\S*/(\S+)\.ready`).FindStringSubmatch(strings.Join(c.Command, " ")); held != nil {
			holds = append(holds, "{"+held[1]+" wrapper}")
		}
		if c.Lifecycle != nil && c.Lifecycle.PostStart != nil {
			holds = append(holds, "{"+c.Name+" hook}")
		}
	}
	sidecars := slices.DeleteFunc(slices.Concat(order, nativeSidecars(pod)), func(name string) bool { return name == "main" })
	wantOrder := p.ContainerOrder
	if wantOrder == nil {
		wantOrder = append([]string{"main"}, p.Sidecars...)
	}
	switch {
	case !slices.Equal(sidecars, p.Sidecars):
		return fmt.Sprint("the sidecars are ", sidecars)
	case !slices.Equal(order, wantOrder):
		return fmt.Sprint("the order is ", order)
	case fmt.Sprint(holds) != fmt.Sprint(p.Holds):
		return fmt.Sprint("the holds are ", holds)
	}
	return ""
}
