package inject

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/lastcall/lastcall/controlplane/internal/podspec"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/internal/names"
)

// orderShutdown gives our preStop hook to each container that a sidecar must outlive. One that runs
// under our initd needs none, because initd takes the same lock when it is signalled.
func (p *plan) orderShutdown(sidecars []*container) {
	for _, c := range p.containers {
		outlived := slices.ContainsFunc(sidecars, func(sidecar *container) bool { return c.Stage() < sidecar.Stage() })
		if outlived && !c.wrapped {
			p.addPreStop(c)
		}
	}
}

func (p *plan) addPreStop(c *container) {
	own, ok := convertHook(c.spec)
	if !ok {
		p.warn("a deletion may keep the sidecars up for all of the pod's grace while %s stops, because its preStop hook is not "+
			"exec, httpGet or sleep; change the hook, or set %s=false",
			c.Name, names.OrderShutdown)
		return
	}
	c.mount(binMount)
	c.mount(sharedMount)
	config := launch.PreStop{Lock: launch.StoppingLock(sharedPath(c.Name)), Then: own}
	p.lifecycleOf(c).PreStop = runInitd(config.Args())
}

func (p *plan) lifecycleOf(c *container) *corev1.Lifecycle {
	if c.spec.Lifecycle == nil {
		c.spec.Lifecycle = &corev1.Lifecycle{}
		p.record.Lifecycles = append(p.record.Lifecycles, c.Name)
	}
	return c.spec.Lifecycle
}

// runInitd escapes nothing, because the kubelet expands no $(VAR) in a hook.
func runInitd(args []string) *corev1.LifecycleHandler {
	return &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: append([]string{policy.InjectedPath}, args...)}}
}

// convertHook reports false for a preStop hook that initd cannot run, or that we could not give back as it is.
func convertHook(c *corev1.Container) (hook launch.Hook, ok bool) {
	handler := podspec.PreStop(c)
	switch {
	case handler == nil:
		return launch.Hook{}, true
	case handler.Exec != nil && len(handler.Exec.Command) > 0:
		hook.Exec = &launch.ExecHook{Command: handler.Exec.Command}
	case handler.Sleep != nil:
		hook.Sleep = &launch.SleepHook{Seconds: handler.Sleep.Seconds}
	case handler.HTTPGet != nil:
		get := handler.HTTPGet
		hook.HTTPGet = &launch.HTTPHook{
			Scheme: string(get.Scheme), Host: get.Host, Port: portNumber(c, get.Port), PortName: get.Port.StrVal, Path: get.Path,
		}
		for _, header := range get.HTTPHeaders {
			hook.HTTPGet.Headers = append(hook.HTTPGet.Headers, launch.Header(header))
		}
	}
	if !equality.Semantic.DeepEqual(restoreHook(hook), handler) {
		return launch.Hook{}, false
	}
	return hook, true
}

// restoreHook is the inverse of convertHook.
func restoreHook(hook launch.Hook) *corev1.LifecycleHandler {
	switch {
	case hook.Exec != nil:
		return &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: hook.Exec.Command}}
	case hook.Sleep != nil:
		return &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: hook.Sleep.Seconds}}
	case hook.HTTPGet == nil:
		return nil
	}
	get := &corev1.HTTPGetAction{
		Scheme: corev1.URIScheme(hook.HTTPGet.Scheme), Host: hook.HTTPGet.Host, Port: intstr.FromInt32(hook.HTTPGet.Port),
		Path: hook.HTTPGet.Path,
	}
	if hook.HTTPGet.PortName != "" {
		get.Port = intstr.FromString(hook.HTTPGet.PortName)
	}
	for _, header := range hook.HTTPGet.Headers {
		get.HTTPHeaders = append(get.HTTPHeaders, corev1.HTTPHeader(header))
	}
	return &corev1.LifecycleHandler{HTTPGet: get}
}
