//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// server is a real program as a sidecar named "server", with no command in its spec.
type server struct {
	image string
	// args replace the image's CMD, and leave argsShow in the log.
	args     []string
	argsShow string
	// client is the workload. It waits for the server.
	client corev1.Container
	// stopped is what the server logs when it gets its own stop signal.
	stopped string
}

func untilItWorks(image string, command string) corev1.Container {
	return corev1.Container{Name: "main", Image: image, Args: []string{"sh", "-c", "until " + command + "; do sleep 0.2; done"}}
}

var servers = map[string]server{
	"nginx": {
		image: cluster.NginxImage, args: []string{"nginx", "-g", "daemon off; error_log stderr debug_core;"}, argsShow: "[debug]",
		client: untilItWorks(pods.Image, "/standin work -call=http://127.0.0.1:8080"), stopped: "(SIGQUIT) received",
	},
	"Redis": {
		image: cluster.RedisImage, args: []string{"redis-server", "--bind", "127.0.0.1", "--appendonly", "yes"}, argsShow: "AOF",
		client: untilItWorks(cluster.RedisImage, "redis-cli -h 127.0.0.1 ping"), stopped: "bye bye",
	},
	"PostgreSQL": {
		image: cluster.PostgresImage, args: []string{"postgres", "-k", "/tmp", "-h", "127.0.0.1", "-c", "log_connections=on"},
		argsShow: "connection received",
		client:   untilItWorks(cluster.PostgresImage, "psql -h 127.0.0.1 -c 'select 1' postgres"),
		stopped:  "received fast shutdown request",
	},
}

func (v server) in(pod *corev1.Pod) {
	pod.Spec.Containers = append(pod.Spec.Containers, v.client, corev1.Container{Name: "server", Image: v.image})
}

func (v server) withArgs(pod *corev1.Pod) { pod.Spec.Containers[1].Args = v.args }

// Two of the clients run from their server's image, so the annotation names the work.
var mainIsTheWork = pods.Annotate(names.Workload, "main")

// completes runs the server's Job with one annotation, and again with none.
func (s *scenario) completes(v server, method string, options ...pods.Option) (logs []string) {
	s.Helper()
	options = append([]pods.Option{v.in}, options...)
	s.job("annotated", append(slices.Clone(options), mainIsTheWork)...)
	s.await("annotated", "to be admitted", func(*corev1.Pod) bool { return true })
	s.inherits(names.Workload, "main", options...)
	s.job("plain", options...)
	for _, name := range []string{"annotated", "plain"} {
		pod := s.succeeds(name)
		contains(s.T, s.event(pod, "MethodChosen").Message, "method "+method)
		logs = append(logs, s.log(pod, "server"))
		contains(s.T, logs[len(logs)-1], v.stopped)
	}
	return logs
}

func TestRealServers(t *testing.T) {
	must(t, kube.LoadServers())
	install(t)
	t.Run("with no profile", func(t *testing.T) {
		for name, v := range servers {
			unmeshed.scenario(t, name+" is made native", func(s *scenario) {
				needsNative(s.T)
				s.completes(v, "native")
			})
			unmeshed.scenario(t, name+" gets the exit image on request where it cannot be, and an Event gives the command",
				func(s *scenario) {
					s.job("job", v.in, mainIsTheWork, onlyInitd)
					s.kubectl("annotate", "pod", s.exited("job", "main").Name, "--overwrite", names.Method+"=replace")
					pod := s.succeeds("job")
					s.event(pod, "ImageReplaced")
					pod.Spec.Containers[1].Image, pod.Spec.EphemeralContainers = v.image, nil
					if strings.Contains(pod.Spec.String(), "lastcall") || len(pod.Spec.Containers) != 2 {
						s.Errorf("more than the sidecar's image was changed: %v", pod)
					}
					contains(s.T, s.event(pod, "NotWrapped").Message, "`kubectl lastcall profile "+v.image+"`")
				})
		}
	})

	command := []string{cluster.Program("kubectl-lastcall"), "profile"}
	for _, v := range servers {
		command = append(command, kube.Archive(v.image))
	}
	printed, values := run(t, command...), filepath.Join(t.TempDir(), "values.yaml")
	t.Log(printed)
	must(t, os.WriteFile(values, []byte("profiles:\n"+quitterProfile+printed), 0o600))
	install(t, "--values="+values)
	t.Run("with the printed profiles", func(t *testing.T) {
		signalsOfAProfile(t)
		for name, v := range servers {
			unmeshed.scenario(t, name, func(s *scenario) {
				if logs := strings.Join(s.completes(v, "initd"), ""); strings.Contains(logs, v.argsShow) {
					s.Errorf("%q shows even with no args", v.argsShow)
				}
			})
			unmeshed.scenario(t, name+" with args", func(s *scenario) {
				for _, log := range s.completes(v, "initd", v.withArgs) {
					contains(s.T, log, v.argsShow)
				}
			})
		}
		unmeshed.scenario(t, "nginx needs no annotation", func(s *scenario) {
			s.job("job", servers["nginx"].in)
			s.succeeds("job")
		})
	})
}
