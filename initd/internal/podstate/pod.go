package podstate

import (
	"path/filepath"
	"sync"
	"time"

	"github.com/lastcall/lastcall/internal/launch"
)

// Pod is a sidecar's view of the containers that end before it. It adds what it has been told to what their files show.
type Pod struct {
	dir string

	mu     sync.Mutex
	inbox  *inbox
	others map[string]*otherContainer
}

// otherContainer is what a sidecar has been told of one.
type otherContainer struct {
	process *process
	// announces is set if each run of the container hands its process over as it starts.
	announces     bool
	reportedEnded bool
	// outdated is when a stopping lock was taken that may be an earlier run's.
	outdated time.Time
}

// Join returns the view of the sidecar whose tombstone is path. The view is usable even with an
// error, which means that no container can hand it a process.
func Join(path string, others []string) (*Pod, error) {
	p := &Pod{dir: filepath.Dir(path), others: map[string]*otherContainer{}}
	if len(others) == 0 {
		return p, nil
	}
	for _, name := range others {
		p.others[name] = &otherContainer{}
	}
	p.ExpectReruns(others) // after a dead sandbox, they start again with us
	var err error
	p.inbox, err = listen(path + socketSuffix)
	if err == nil {
		// The kernel queues only a few messages.
		go p.inbox.onArrival(func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.receive()
		})
	}
	return p, err
}

// Dir is the shared directory.
func (p *Pod) Dir() string { return p.dir }

// Read returns what one of the others is doing.
func (p *Pod) Read(name string) Container {
	p.mu.Lock()
	defer p.mu.Unlock()
	c := p.gather(name).container()
	c.Tombstone = readTombstone(filepath.Join(p.dir, name))
	return c
}

// ReportEnded is for the controlplane to say that a container is not running, and will not run again.
func (p *Pod) ReportEnded(name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if other := p.others[name]; other != nil {
		other.reportedEnded = true
	}
}

// ExpectReruns is for containers that the kubelet may have stopped and started again. The lock that
// one took as it stopped then says nothing of its present run.
func (p *Pod) ExpectReruns(names []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, name := range names {
		if e := p.gather(name); p.others[name] != nil && e.stopping.wasTaken() && e.container().Phase == Ended {
			p.others[name].outdated = e.stopping.takenAt
		}
	}
}

// gather reads the locks first. A container hands over its process before it takes one, so we cannot miss that.
func (p *Pod) gather(name string) evidence {
	path := filepath.Join(p.dir, name)
	e := readLocks(path)
	e.ready = isReady(path + launch.ReadySuffix)
	other := p.others[name]
	if other == nil {
		return e
	}
	p.receive()
	if e.stopping.takenAt.Equal(other.outdated) && !e.stopping.held {
		e.stopping = lock{}
	}
	e.reportedEnded = other.reportedEnded
	if other.process != nil {
		e.processLives = !other.process.isGone()
		e.processEnded = other.announces && !e.processLives
	}
	return e
}

func (p *Pod) receive() {
	for message := range p.inbox.pending() {
		other := p.others[message.container]
		if other == nil || other.announces && !message.atStart {
			message.process.close()
			continue
		}
		if other.process != nil {
			other.process.close()
		}
		other.process, other.announces = message.process, message.atStart
	}
}
