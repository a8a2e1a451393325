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
	// run is the pod's UID and the container's ID: a sidecar that came back starts afresh.
	run  string
	done bool

	failingSince time.Time
	problem      delivery.Reason
	annotated    bool
	// lastAnnotation is when we last tried to write one, or found it there.
	lastAnnotation time.Time
	warned         bool

	// notes have been recorded.
	notes []inject.Note
}

type ledger struct {
	mu    sync.Mutex
	tasks map[task]progress
}

func (l *ledger) get(t task) progress {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tasks[t]
}

func (l *ledger) put(t task, p progress) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.tasks == nil {
		l.tasks = map[task]progress{}
	}
	l.tasks[t] = p
}

func (l *ledger) forget(t task) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.tasks, t)
}
