package supervisor

import (
	"runtime"
	"sync"
)

// spareThreads covers the system calls that can block at one time: a log line, a file, a fork and the poller.
const spareThreads = 5

// reserveThreads starts now the threads that we may need later. The Go runtime dies if it cannot start
// one, and by then the pod may be at its limit of processes. It never ends a thread that is idle.
func reserveThreads() {
	var started, finished sync.WaitGroup
	release := make(chan struct{})
	for range spareThreads {
		started.Add(1)
		finished.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			started.Done()
			<-release
		})
	}
	started.Wait()
	close(release)
	finished.Wait()
}
