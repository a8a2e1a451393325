package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/internal/names"
)

// ours reads a list such as "grace=5 linger=1".
func ours(assignments string) map[string]string {
	values := map[string]string{}
	for assignment := range strings.FieldsSeq(assignments) {
		key, text, _ := strings.Cut(assignment, "=")
		values[names.Prefix+key] = text
	}
	return values
}

// layers are annotations and labels, from the widest to the narrowest.
type layers struct {
	optIn                           bool
	chart, namespace, label, podHas string
}

func (l layers) summarize(containers ...edit) *Pod {
	pod := newPod(containers...)
	pod.Annotations = ours(l.podHas)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Annotations: ours(l.namespace), Labels: ours(l.label)}}
	return Summarize(pod, profiles).WithDefaults(Cluster{Defaults: ours(l.chart), OptIn: l.optIn}.DefaultsIn(namespace))
}

func TestTheNarrowestSettingWins(t *testing.T) {
	for l, want := range map[layers]string{
		{chart: "grace=1"}:                                          "1s []",
		{chart: "grace=1", namespace: "grace=2"}:                    "2s []",
		{chart: "grace=1", namespace: "grace=2", podHas: "grace=3"}: "3s []",
		{namespace: "grace=2", podHas: "grace=soon"}:                `2s [annotation "lastcall.dev/grace"`,
		{chart: "grace=1", namespace: "grace=soon"}:                 `1s [namespace annotation "lastcall.dev/grace"`,
		{namespace: "sidecars=absent command.absent=/x"}:            "10s []",
	} {
		if s := l.summarize(done, proxy).Annotations; !strings.HasPrefix(fmt.Sprint(s.Grace, s.Warnings), want) {
			t.Errorf("%+v: got %s and %q", l, s.Grace, s.Warnings)
		}
	}
}

func TestWhoIsLeftOut(t *testing.T) {
	for l, want := range map[layers]bool{
		{}: false,
		{label: "enabled=false", podHas: "enabled=true"}: true,
		{chart: "enabled=false"}:                         true,
		{chart: "enabled=false", label: "enabled=true"}:  false,
		{namespace: "enabled=no", podHas: "enabled=yes"}: false,
		{optIn: true}:                         true,
		{optIn: true, podHas: "enabled=true"}: true,
		{optIn: true, label: "enabled=maybe"}: true,
		{optIn: true, label: "enabled=true"}:  false,
	} {
		if got := l.summarize(done, proxy).Annotations.OptOut != NoOptOut; got != want {
			t.Errorf("%+v: disabled is %v", l, got)
		}
	}
}

func TestRoles(t *testing.T) {
	const fuse = "gke-gcsfuse-sidecar"
	containers := []edit{done, container("db", running), container("vault-agent", running), container(fuse, running)}
	for l, want := range map[layers]string{
		{}:                                              "[main db] [vault-agent]",
		{podHas: "workload=main"}:                       "[main] [db vault-agent]",
		{podHas: "workload=main,vault-agent"}:           "[main vault-agent] [db]",
		{podHas: "workload=main," + fuse}:               "[main " + fuse + "] [db vault-agent]",
		{podHas: "sidecars=" + fuse}:                    "[main db] [vault-agent " + fuse + "]",
		{namespace: "sidecars=db,absent"}:               "[main] [db vault-agent]",
		{namespace: "sidecars=db", podHas: "sidecars="}: "[main db] [vault-agent]",
		{podHas: "workload=main,db sidecars=db"}:        "[main db] [vault-agent]",
		// A misspelt list must not fall back on a wider one, which may leave out what the pod meant.
		{namespace: "workload=main", podHas: "workload=main,bd"}: "[main db] [vault-agent]",
		{namespace: "workload=main,absent"}:                      "[main db] [vault-agent]",
	} {
		pod := l.summarize(containers...)
		if got := fmt.Sprint(Names(pod.Workload()), Names(pod.Sidecars())); got != want {
			t.Errorf("%+v: the workload and the sidecars are %s, want %s", l, got, want)
		}
	}
}

func TestAnIgnoredContainerIsNeitherWaitedForNorStopped(t *testing.T) {
	fuse := container("gke-gcsfuse-sidecar", running)
	if stop := Names(Decide(layers{}.summarize(done, fuse, proxy), now).Stop()); fmt.Sprint(stop) != "[istio-proxy]" {
		t.Errorf("it stops %q", stop)
	}
	if verdict := Decide(layers{}.summarize(fuse, proxy), now); verdict.Reason != reason.NoWorkload {
		t.Errorf("with nothing else, the verdict is %s", verdict)
	}
}

func TestDefaultsLeaveTheSummaryAsItWas(t *testing.T) {
	pod := Summarize(newPod(done, container("db", running)), profiles)
	if len(pod.WithDefaults(Defaults{Namespace: ours("sidecars=db")}).Sidecars()) != 1 || len(pod.Sidecars()) != 0 {
		t.Errorf("the summary has the sidecars %q", Names(pod.Sidecars()))
	}
}

func TestAirflowsResultIsNeitherStoppedNorAwaited(t *testing.T) {
	const xcom = "airflow-xcom-sidecar"
	for key, value := range map[string]string{"none": "", names.Workload: "main", names.Sidecars: xcom} {
		pod := newPod(done, proxy, container(xcom, running))
		pod.Annotations = map[string]string{key: value}
		if stop := Names(Decide(Summarize(pod, profiles), now).Stop()); !slices.Equal(stop, []string{"istio-proxy"}) {
			t.Errorf("with %s, %q are stopped", key, stop)
		}
	}
	verdict := Decide(Summarize(newPod(done, container("istio-proxy", exited(0)), container(xcom, running)), profiles), now)
	if verdict.String() != "the sidecars have stopped; "+xcom+" must end without Lastcall" {
		t.Error(verdict)
	}
}

func TestEverySidecarButAProxyGetsThePodsGrace(t *testing.T) {
	pod := Summarize(newPod(done, proxy, container("vault-agent", running)), profiles)
	got := []time.Duration{pod.GraceFor(pod.Containers[1]), pod.GraceFor(pod.Containers[2])}
	if got[0] != 10*time.Second || got[1] != 30*time.Second {
		t.Errorf("got %v", got)
	}
}

func TestADefaultAloneMakesNoSidecarOfThePodsFirstOwnContainer(t *testing.T) {
	db, serving := container("db", running), container("db", running, probe)
	for name, tc := range map[string]struct {
		layers
		containers []edit
		want       string
	}{
		"the namespace names it": {layers{namespace: "sidecars=db"}, []edit{db, done}, "[]"},
		"the chart does":         {layers{chart: "sidecars=db"}, []edit{db, done}, "[]"},
		"it is not the workload": {layers{namespace: "workload=main"}, []edit{db, done}, "[]"},
		"behind a proxy":         {layers{namespace: "sidecars=db"}, []edit{proxy, db, done}, "[istio-proxy]"},
		"behind the work":        {layers{namespace: "sidecars=db"}, []edit{done, db}, "[db]"},
		"it serves":              {layers{namespace: "sidecars=db"}, []edit{serving, done}, "[db]"},
		"the pod names it":       {layers{namespace: "workload=main", podHas: "sidecars=db"}, []edit{db, done}, "[db]"},
		"the pod names the work": {layers{namespace: "sidecars=db", podHas: "workload=main"}, []edit{db, done}, "[db]"},
		"it has initd": {
			layers{chart: "sidecars=db"}, []edit{container("db", running, command("/initd", "--", "db")), done}, "[db]",
		},
		"it is held": {
			layers{chart: "sidecars=db"}, []edit{container("db", running, command(InjectedPath, "await", "--", "db")), done}, "[]",
		},
		"it waits for a mesh": {
			layers{chart: "sidecars=db"}, []edit{container("db", running, command("/initd", "await", "db")), done}, "[]",
		},
		"it waits, and then has initd": {
			layers{chart: "sidecars=db"},
			[]edit{container("db", running, command("/initd", "await", "--", "/initd", "--", "db")), done}, "[db]",
		},
	} {
		pod := tc.summarize(tc.containers...)
		if got := fmt.Sprint(Names(pod.Sidecars())); got != tc.want {
			t.Errorf("%s: the sidecars are %s", name, got)
		}
		if spared := !strings.Contains(tc.want, "db"); spared != (len(pod.Suspects()) == 1) {
			t.Errorf("%s: the suspects are %s", name, Names(pod.Suspects()))
		}
	}
}
