//go:build e2e && vm

package e2e

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/lastcall/lastcall/e2e/cluster"
)

// guest prepares a command that runs in a new virtual machine, which ends with the test.
func guest(t *testing.T, arch string, command ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), cluster.Path("e2e/vm/vm.sh"), append([]string{arch}, command...)...)
	cmd.Dir, cmd.Env = cluster.Path("."), os.Environ()
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	return cmd
}

func inGuest(t *testing.T, arch string, command ...string) string {
	t.Helper()
	output, err := guest(t, arch, command...).CombinedOutput()
	text := strings.ReplaceAll(string(output), "\r", "")
	t.Log(text)
	must(t, err)
	return text
}

// The guest has no network, so the clone borrows this machine's tools and Go's caches.
func TestVMDemoFromAFreshClone(t *testing.T) {
	run(t, "go", "build", "-o", os.DevNull, "./demo")
	goEnv := strings.Fields(run(t, "go", "env", "GOCACHE", "GOMODCACHE"))
	output := inGuest(t, "amd64", "env", "GOCACHE="+goEnv[0], "GOMODCACHE="+goEnv[1], "GOPROXY=off", "sh", "-ec", `
		uname -r; stat --file-system --format %T /sys/fs/cgroup
		git clone --quiet --shared . $TMPDIR/clone; ln -s "$PWD/.tools" $TMPDIR/clone/; make -C $TMPDIR/clone demo
		echo cgroups left: $(find /sys/fs/cgroup -mindepth 1 -type d | wc -l)`)
	contains(t, output, "cgroup2fs", "A real Kubernetes", "asked istio-proxy to stop, over gRPC", "cgroups left: 0")
}

func TestVMArm64(t *testing.T) {
	output := inGuest(t, "arm64", "sh", "-ec", `
		uname -rm; cd dist/linux-arm64; GOMEMLIMIT=512Mi ./lastcall-exit --whatever
		CI=true TEST_INITD=$PWD/initd ./initd.test -test.v`)
	contains(t, output, "aarch64", "lastcall: the workload has ended", "--- PASS: TestTheChildStartsClean")
}
