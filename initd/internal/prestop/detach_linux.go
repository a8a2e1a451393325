package prestop

import "syscall"

// startDetached gives the holder our own parent, which is the container runtime. As an orphan it would
// pass to the workload, and one that waits for all of its children would then never end.
func startDetached(program string, attributes *syscall.ProcAttr) (err error) {
	for _, flags := range []uintptr{syscall.CLONE_PARENT, 0} { // a sandbox may refuse the first
		attributes.Sys = &syscall.SysProcAttr{Setsid: true, Cloneflags: flags}
		_, err = syscall.ForkExec(program, []string{HolderName}, attributes)
		if err == nil {
			break
		}
	}
	return err
}
