package controller

import (
	"sync"
	"time"

	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
)

// progress only spares repeated work. A replica that starts without it does the same things again,
// to the same effect.
type progress struct {
	// run is the pod's UID and the container's run: a sidecar that came back starts afresh.
	run  string
	done bool

	// firstAsked is when we began to look for an initd. Once the result is certain, either answered or noInitd is set.
	firstAsked        time.Time
	answered, noInitd bool
	// askedEarly is set if that was before the sidecar was due, when no annotation could be tried.
	askedEarly bool

	failingSince time.Time
	problem      reason.Reason
	// firstAnnotation is when we first wrote one, or found it there.
	firstAnnotation time.Time
	// lastAnnotation is when we last tried to.
	lastAnnotation time.Time
	reannotated    bool
	warned         bool

	// turn is when the next step of the pod's plan may be taken, if it has a place in the backlog.
	turn       time.Time
	cause      policy.Cause
	causeSince time.Time
	// recorded are the messages of the latest Events about the plan.
	recorded []string

	// told are the containers whose end the sidecar has heard of.
	told           []string
	deletingSince  time.Time
	toldOfDeletion bool

	// notes have been recorded.
	notes []inject.Note
}

func (p progress) answer(due bool) policy.Answer {
	switch {
	case p.noInitd:
		return policy.NoInitdThere
	case p.answered || p.firstAsked.IsZero() || due && p.askedEarly:
		return policy.Answer{HasInitd: p.answered}
	}
	return policy.Answer{Silence: time.Since(p.firstAsked)}
}

type progressStore struct {
	mu    sync.Mutex
	tasks map[task]progress
}

func (s *progressStore) get(t task) progress {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tasks[t]
}

func (s *progressStore) put(t task, p progress) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tasks == nil {
		s.tasks = map[task]progress{}
	}
	s.tasks[t] = p
}

func (s *progressStore) forget(t task) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.tasks, t)
}
