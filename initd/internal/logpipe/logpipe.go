// Package logpipe keeps initd's log from holding initd up. The log shares a pipe with the child,
// and that pipe fills when the runtime stops reading it.
package logpipe

import (
	"bytes"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxQueued = 64
	// writeTimeout is how long one line may take before we stop waiting for any.
	writeTimeout = 500 * time.Millisecond
)

// Writer waits for each write while the output flows, so nothing is lost at exit. While the output is
// stuck it queues what it can, and drops the rest.
type Writer struct {
	out   io.Writer
	start sync.Once
	queue chan line
	stuck atomic.Bool
}

type line struct {
	text    []byte
	written chan struct{}
}

// New starts nothing until the first write.
func New(out io.Writer) *Writer { return &Writer{out: out, queue: make(chan line, maxQueued)} }

// Write never fails.
func (w *Writer) Write(text []byte) (int, error) {
	w.start.Do(func() { go w.drain() })
	next := line{text: bytes.Clone(text), written: make(chan struct{})}
	select {
	case w.queue <- next:
		w.await(next)
	default:
	}
	return len(text), nil
}

func (w *Writer) await(queued line) {
	if w.stuck.Load() {
		return
	}
	select {
	case <-queued.written:
	case <-time.After(writeTimeout):
		w.stuck.Store(true)
	}
}

func (w *Writer) drain() {
	for next := range w.queue {
		_, _ = w.out.Write(next.text) // there is nowhere left to say that it failed
		w.stuck.Store(false)
		close(next.written)
	}
}
