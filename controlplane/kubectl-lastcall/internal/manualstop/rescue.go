package manualstop

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/delivery"
	"github.com/lastcall/lastcall/controlplane/internal/exitimage"
	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/cluster"
)

// Planner plans for a person, who may signal and replace whether or not the controlplane may.
type Planner struct {
	policy.Planner
	// GuessedImage is set if Lastcall's image is not known, and the plan holds only once it is given.
	GuessedImage bool
}

// PlannerFor takes Lastcall's image if somebody has named one. Otherwise it uses the installation's images.
func PlannerFor(c *cluster.Cluster, image string) Planner {
	p := Planner{Planner: policy.Planner{ByHand: true, ReplacesAny: true}, GuessedImage: image == "" && c.Config == nil}
	if image == "" && c.Config != nil {
		p.Image, p.ExitImage = c.Image, c.Config.ExitImage
	} else {
		p.Image = cmp.Or(image, installation.DefaultImage)
		p.ExitImage = exitimage.Beside(p.Image, "")
	}
	return p
}

// LacksImage reports whether a plan needs the image that is not known.
func (p Planner) LacksImage(plan policy.Plan) bool { return p.GuessedImage && !plan.NeedsOnlyInitd() }

// Rescuer ends stuck pods, whether or not their sidecars have initd.
type Rescuer struct {
	Cluster *cluster.Cluster
	Planner
	// LogDir is where to save the logs that a replacement loses.
	LogDir string
	// MaySetPhase ends the pods that the plan leaves.
	MaySetPhase bool

	pacer *delivery.Pacer
}

// NewRescuer takes Lastcall's image if somebody has named one.
func NewRescuer(c *cluster.Cluster, image string) *Rescuer {
	return &Rescuer{Cluster: c, Planner: PlannerFor(c, image), pacer: delivery.NewPacer()}
}

// Rescue is one pod, and the plan for it as it was at first.
type Rescue struct {
	Pod     *corev1.Pod
	Summary *policy.Pod
	policy.Plan
	// Skipped is why nothing is done, or "".
	Skipped   string
	SetsPhase bool

	evidence policy.Evidence
}

// FindStuck returns the pods whose workload has ended for good, and a Refusal for each other pod that was named.
// It fails if it cannot read all that the controller would, since it could then miss an opt-out.
func (r *Rescuer) FindStuck(ctx context.Context, pods cluster.Selection) (stuck []*Rescue, refusals []error, err error) {
	var unread error
	err = r.Cluster.EachPod(ctx, pods, func(pod *corev1.Pod) {
		summary, err := r.Cluster.Summarize(ctx, pod)
		unread = cmp.Or(unread, err)
		verdict := policy.Decide(summary, time.Now())
		if verdict.IsDue() {
			stuck = append(stuck, &Rescue{Pod: pod, Summary: summary})
		} else if pods.Named() && verdict.Reason != reason.Finished {
			refusals = append(refusals, refuse("pod/%s is not stuck: %s", pod.Name, verdict))
		}
	})
	if err != nil {
		return nil, nil, err
	}
	if unread != nil {
		return nil, nil, Unsure(unread)
	}
	return stuck, refusals, nil
}

// Unsure is the error for a pod that cannot be judged as the controller would judge it.
func Unsure(unread error) error {
	return fmt.Errorf("stopped nothing, because it is not certain which containers may be stopped: %w", unread)
}

// Batches puts together the pods that must take turns, in the order of those turns. Any other pod is a batch of its own.
func Batches(rescues []*Rescue) (batches [][]*Rescue) {
	places := map[[2]string]int{}
	for _, rescue := range rescues {
		job := [2]string{rescue.Pod.Namespace, rescue.Summary.RestartingJob()}
		place, known := places[job]
		if !known || job[1] == "" {
			place, places[job], batches = len(batches), len(batches), append(batches, nil)
		}
		batches[place] = append(batches[place], rescue)
	}
	for _, batch := range batches {
		slices.SortFunc(batch, func(a, b *Rescue) int { return policy.CompareTurns(a.Summary, b.Summary) })
	}
	return batches
}

// SplitUnlessReplacing lets the pods of an assessed batch go at once, if none of them costs its Job a restart.
func SplitUnlessReplacing(batch []*Rescue) [][]*Rescue {
	if slices.ContainsFunc(batch, func(rescue *Rescue) bool { return len(rescue.By(policy.ByReplacing)) > 0 }) {
		return [][]*Rescue{batch}
	}
	return slices.Collect(slices.Chunk(batch, 1))
}

// Assess decides what to do with a batch, and changes nothing. It looks for each initd, which a swapped image does not show in the spec.
func (r *Rescuer) Assess(ctx context.Context, batch []*Rescue) {
	var ended []string
	for _, rescue := range batch {
		rescue.evidence = policy.Evidence{
			Answers: map[string]policy.Answer{}, ContainersBeforeRescue: len(rescue.Pod.Spec.EphemeralContainers),
		}
		for _, sidecar := range rescue.Summary.SidecarsLeft() {
			if sidecar.Sidecar.Initd == policy.InjectedInitd {
				continue
			}
			rescue.evidence.Answers[sidecar.Name] = policy.NoInitdThere
			if _, err := r.Cluster.AskInitd(ctx, rescue.Summary, sidecar); err == nil {
				rescue.evidence.Answers[sidecar.Name] = policy.Answer{HasInitd: true}
			}
		}
		rescue.Plan = r.plan(ctx, rescue.Summary, rescue.evidence, ended...)
		if r.choose(rescue); rescue.Skipped == "" {
			ended = append(ended, rescue.Pod.Name)
		}
	}
}

// plan reads the Job if it must. It leaves out those of the Job's pods that will have ended by then.
func (r *Rescuer) plan(ctx context.Context, pod *policy.Pod, evidence policy.Evidence, ended ...string) policy.Plan {
	plan := r.Plan(pod, evidence, time.Now())
	if !plan.NeedsJob {
		return plan
	}
	job, err := r.Cluster.ReadJob(ctx, pod.Namespace, pod.Job(), pod.RestartingJob() != "")
	if err != nil {
		plan.Cause.Fix.Text = err.Error()
		return plan
	}
	job.Pods = slices.DeleteFunc(job.Pods, func(other *policy.Pod) bool { return slices.Contains(ended, other.Name) })
	evidence.Job = job
	return r.Plan(pod, evidence, time.Now())
}

func (r *Rescuer) choose(rescue *Rescue) {
	left := rescue.Cause.Lasts() || rescue.After != ""
	switch {
	case left && !r.MaySetPhase:
		rescue.Skipped = rescue.Cause.String()
	case left && HasDeviceClaims(rescue.Pod):
		rescue.Skipped = "it has device claims, which another pod would get while its sidecars still run; delete it"
	case left:
		rescue.SetsPhase = true
	case r.LacksImage(rescue.Plan):
		rescue.Skipped = "it needs Lastcall's image, which cannot be looked up; give that with --image"
	}
}
