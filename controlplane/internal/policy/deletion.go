package policy

// In a pod that is being deleted, initd keeps its sidecar up until it has evidence that the containers which need it have ended.
// A container that is not running can give no evidence, so the controller gives it.

// Listeners returns the running containers whose initd waits for such evidence, whatever role they have now.
func (p *Pod) Listeners() (listeners []Container) {
	for _, c := range p.Containers {
		if c.State == Running && c.asSidecar.Outlives && p.IP != "" {
			c.Sidecar = c.asSidecar
			listeners = append(listeners, c)
		}
	}
	return listeners
}

// Gone returns the containers that are not running, and will not run again. A kubelet that has
// begun to end the pod starts nothing more.
func (p *Pod) Gone(kubeletIsEnding bool) []Container {
	return Filter(p.Containers, func(c Container) bool {
		return kubeletIsEnding && c.State != Running || c.Ended() && !p.RestartingAll
	})
}

// FailsOnSIGTERM reports whether a listener's initd exits with an error after the kubelet's signal, so as to be restarted.
func (c Container) FailsOnSIGTERM() bool { return c.Restart.Restarts(ExitAfterSIGTERM) }

// ExitAfterSIGTERM is the code of a process that SIGTERM ended.
const ExitAfterSIGTERM = 143
