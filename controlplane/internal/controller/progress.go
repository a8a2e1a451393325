package controller

import (
	"sync"
	"time"

	"github.com/lastcall/lastcall/controlplane/internal/delivery"
	"github.com/lastcall/lastcall/controlplane/internal/inject"
)

// progress only spares repeated work. A replica that starts without it does the same things again,
// to the same effect.
type progress struct {
	// run is the pod's UID and the container's run: a sidecar that came back starts afresh.
	run  string
	done bool

	failingSince time.Time
	problem      delivery.Reason
	// firstAnnotation is when we first wrote one, or found it there.
	firstAnnotation time.Time
	// lastAnnotation is when we last tried to.
	lastAnnotation time.Time
	reannotated    bool
	warned         bool

	// lastSaid is the message of the latest Event about a replacement.
	lastSaid string

	// told are the containers whose end the sidecar has heard of.
	told          []string
	deletingSince time.Time

	// notes have been recorded.
	notes []inject.Note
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
