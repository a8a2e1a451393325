package policy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/lastcall/lastcall/controlplane/internal/profile"
)

// settleTime keeps a pod out of the counts while its containers end one after another by themselves.
const settleTime = 10 * time.Second

// HangsOutOfScope reports whether only sidecars keep alive a pod that Lastcall leaves alone.
func (p *Pod) HangsOutOfScope(now time.Time) bool {
	_, exempt := Exempt(p)
	return exempt && p.WorkIsDone() && len(p.SidecarsLeft()) > 0 && p.hasSettled(now)
}

// WorkIsDone reports whether the whole workload has ended for good, even in a pod that Lastcall leaves alone.
func (p *Pod) WorkIsDone() bool {
	workload := p.Workload()
	return len(workload) > 0 && len(Filter(workload, Container.Ended)) == len(workload) && !p.RestartingAll
}

func (p *Pod) hasSettled(now time.Time) bool {
	return !p.Final && !p.Deleting && !p.LongRunning && now.After(p.SettlesAt())
}

// SettlesAt is the time from which a pod counts as hung, if no other container ends.
func (p *Pod) SettlesAt() time.Time { return p.LastExit().Add(settleTime) }

// LastExit is the latest exit of a container of the workload, or zero.
func (p *Pod) LastExit() (last time.Time) {
	for _, c := range p.Workload() {
		if finished := c.changed(); c.State == Exited && finished.After(last) {
			last = finished
		}
	}
	return last
}

// LastSidecar names the one whose exit ended a pod that has finished.
func (p *Pod) LastSidecar() string {
	if len(p.Sidecars()) == 0 {
		return ""
	}
	return slices.MaxFunc(p.Sidecars(), func(a, b Container) int {
		return cmp.Or(cmp.Compare(a.changedAt, b.changedAt), cmp.Compare(a.Stage(), b.Stage()))
	}).Name
}

// A suspect is a container of the workload that may be a sidecar which nobody has named. Lastcall never stops one,
// but people act on its advice. So it takes more to be a suspect than to outlive another container.

// PartlyEnded returns the workload's containers if some have ended and some run, unless an annotation has named the work.
func (p *Pod) PartlyEnded() (ended, running []Container) {
	ended = Filter(p.Workload(), Container.Ended)
	running = Filter(p.Workload(), func(c Container) bool { return c.State == Running })
	if len(ended) == 0 || len(running) == 0 || len(p.Annotations.Workload) > 0 && running[0].traits&namedByDefault == 0 {
		return nil, nil
	}
	return ended, running
}

// Suspects returns them in the order of the spec.
func (p *Pod) Suspects() []Container {
	_, running := p.PartlyEnded()
	return Filter(running, func(c Container) bool { return p.whySuspected(c) != "" })
}

// IsSuspected reports whether the pod may be hanging on a suspect.
func (p *Pod) IsSuspected(now time.Time) bool { return p.hasSettled(now) && len(p.Suspects()) > 0 }

// Suspicion gives the reason for each suspect, and the value of the sidecars annotation that adds them all.
func (p *Pod) Suspicion() (why, sidecars string) {
	var reasons []string
	named := slices.Clone(p.Annotations.Sidecars)
	for _, c := range p.Suspects() {
		reasons, named = append(reasons, fmt.Sprintf("%s may be a sidecar, because %s", c.Name, p.whySuspected(c))), append(named, c.Name)
	}
	slices.Sort(named)
	return strings.Join(reasons, "; "), strings.Join(slices.Compact(named), ",")
}

func (p *Pod) whySuspected(c Container) string {
	// Work may serve its metrics too. So serving counts only if what has ended looks like the work, and went well.
	first := p.Containers[slices.IndexFunc(p.Containers, Container.IsWorkload)]
	switch inSpec := c.asSidecar.whySuspected; {
	case inSpec != "":
		return inSpec
	case c.traits&namedByDefault != 0:
		return "a default of its namespace or of the chart says so, which is not enough for the first container"
	case c.traits&serves != 0 && first.Ended() && !p.WorkHasFailed() && first.traits&serves == 0:
		return "it has a port or a readiness probe, and the first container has succeeded"
	}
	return ""
}

func suspicionFromSpec(c *corev1.Container, profiles profile.Set, asCreated sets.Set[string]) string {
	if resemblance := profiles.Resemblance(c); resemblance != "" {
		return resemblance
	}
	switch server := profile.ServerIn(c); {
	case server != "":
		return "it runs " + server + ", which does not exit by itself"
	case slices.Contains(strings.Split(c.Name, "-"), "sidecar"):
		return "its name says so"
	case len(asCreated) > 0 && !asCreated.Has(c.Name):
		return "it is not in the template, so a webhook has added it"
	}
	return ""
}

// containersAsCreated names those of the pod's template, with no need to read its Job. The API server notes who
// wrote each field before it calls any webhook. The set is empty if those notes are gone.
func containersAsCreated(pod *corev1.Pod) sets.Set[string] {
	created := sets.New[string]()
	for _, entry := range pod.ManagedFields {
		var fields struct {
			Spec struct {
				// A later change, as to an image, lists the container without its name.
				Containers map[string]struct {
					Name *struct{} `json:"f:name"`
				} `json:"f:containers"`
			} `json:"f:spec"`
		}
		if entry.Subresource != "" || entry.FieldsV1 == nil || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) != nil {
			continue
		}
		for key, written := range fields.Spec.Containers {
			var container struct{ Name string }
			if written.Name != nil && json.Unmarshal([]byte(strings.TrimPrefix(key, "k:")), &container) == nil {
				created.Insert(container.Name)
			}
		}
	}
	return created
}
