package controller

import (
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
)

const (
	// claimTime is how long a pod that is chosen for the trial may take to show a patch. Ours may fail
	// only because another replica's has landed, so a failure does not free the claim.
	claimTime = 10 * time.Second
	// trialTime is how long, beyond its grace, it may then take to show whether it can pull. Its node may be gone.
	trialTime = 2 * time.Minute
)

// pulls is what is known of pulling the exit image. A pod that cannot pull it may fail, so until
// one has shown that it can, only one at a time is tried.
type pulls struct {
	mu sync.Mutex
	// known has the pull policy for its second key, because an image that a node holds proves nothing for Always.
	known map[string]map[corev1.PullPolicy]*pull
}

type pull struct {
	works, fails bool
	// trial is the pod that is being tried, until the deadline. It stays, so that a late update cannot begin that trial again.
	trial    types.UID
	deadline time.Time
	patched  bool
}

// with calls use under the lock.
func (p *pulls) with(pod *policy.Pod, sidecar policy.Container, use func(*pull)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.known == nil {
		p.known = map[string]map[corev1.PullPolicy]*pull{}
	}
	if p.known[pod.Namespace] == nil {
		p.known[pod.Namespace] = map[corev1.PullPolicy]*pull{}
	}
	byPolicy := p.known[pod.Namespace]
	if byPolicy[sidecar.Sidecar.PullPolicy] == nil {
		byPolicy[sidecar.Sidecar.PullPolicy] = &pull{}
	}
	use(byPolicy[sidecar.Sidecar.PullPolicy])
}

// observe learns from every replaced pod, whichever replica has patched it.
func (p *pulls) observe(pod *policy.Pod) {
	for _, sidecar := range pod.Sidecars() {
		if sidecar.Replacement == policy.NotReplaced {
			continue
		}
		p.with(pod, sidecar, func(known *pull) {
			switch {
			case sidecar.Replacement == policy.ExitImageRan:
				known.works = true
			case sidecar.Replacement == policy.ExitImageMissing && known.works:
				known.works = false // it may have been its kubelet, so the next pod is a trial
			case sidecar.Replacement == policy.ExitImageMissing:
				known.fails = known.fails || known.trial == pod.UID || !pod.Final
			case !known.works && (!known.patched || known.trial != pod.UID && time.Now().After(known.deadline)):
				known.trial, known.patched, known.deadline = pod.UID, true, time.Now().Add(pod.TerminationGrace+trialTime)
			}
			if pod.Final && known.trial == pod.UID {
				known.deadline = time.Time{}
			}
		})
	}
}

func (p *pull) claimTrial(pod *policy.Pod) bool {
	if time.Now().After(p.deadline) && (p.trial != pod.UID || !p.patched) {
		p.trial, p.patched, p.deadline = pod.UID, false, time.Now().Add(claimTime)
	}
	return p.trial == pod.UID
}

func (p *pulls) failed(pod *policy.Pod, sidecar policy.Container) (failed bool) {
	p.with(pod, sidecar, func(known *pull) { failed = known.fails })
	return failed
}

// inTrial reports whether the sidecar must wait for another pod's result.
func (p *pulls) inTrial(pod *policy.Pod, sidecar policy.Container) (waits bool) {
	p.with(pod, sidecar, func(known *pull) {
		waits = !known.works && !known.fails && known.trial != pod.UID && time.Now().Before(known.deadline)
	})
	return waits
}

// mayTry makes the pod the trial, if one is needed and there is none.
func (p *pulls) mayTry(pod *policy.Pod, sidecar policy.Container) (may bool) {
	p.with(pod, sidecar, func(known *pull) { may = !known.fails && (known.works || known.claimTrial(pod)) })
	return may
}

func (p *pulls) forget(namespace string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.known, namespace)
}
