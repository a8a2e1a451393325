package supervisor

import "sync"

// History is what has become of the child so far.
type History struct {
	// PID is 0 while the child is not running.
	PID int
	// ExitCode is that of the last run that ended, or nil. Failed is set unless it counts as a success.
	ExitCode *int
	Failed   bool

	// Restarts counts the times that the child was started again. LastCrash is the code that led to the latest.
	Restarts, LastCrash int
	Restarting          bool

	Stopping bool
	// Killed is set once a stop has outlasted its grace.
	Killed bool
}

type guardedHistory struct {
	mu      sync.Mutex
	current History
}

func (g *guardedHistory) update(change func(*History)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change(&g.current)
}

// History may be called at any time, also after Wait has returned.
func (s *Supervisor) History() History {
	s.history.mu.Lock()
	defer s.history.mu.Unlock()
	return s.history.current
}
