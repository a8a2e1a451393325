package supervisor

import (
	"os"
	"os/signal"

	"golang.org/x/sys/unix"

	"github.com/lastcall/lastcall/internal/launch"
)

// inbox has a channel apiece for the two signals that must not be lost, because os/signal drops
// what a full channel cannot take.
type inbox struct {
	child, term, other chan os.Signal
}

// subscribe takes only the signals that are sent to end a process, or that it may inherit as ignored.
// Each costs a hand-off between threads, and the child should not wait for all sixty.
func subscribe() inbox {
	in := inbox{make(chan os.Signal, 1), make(chan os.Signal, 1), make(chan os.Signal, 256)}
	signal.Notify(in.child, unix.SIGCHLD)
	signal.Notify(in.term, unix.SIGTERM)
	// SIGPIPE is about our own stderr. It must end neither us nor the child.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	signal.Notify(in.other, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT)
	return in
}

func (in inbox) subscribeToTheRest() {
	for _, sig := range launch.ForwardedSignals() {
		if sig != unix.SIGTERM {
			signal.Notify(in.other, sig)
		}
	}
}
