package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/internal/token"
)

func measureInitd(context.Context, *cluster.Cluster) {
	initd, dir := cluster.Program("initd"), must(os.MkdirTemp("", "bench"))
	defer os.RemoveAll(dir)
	check(os.WriteFile(dir+"/annotations", []byte(`note="idle"`), 0o600))
	injected := []string{
		initd, "--host=127.0.0.1", "--container=proxy", "--pod-uid=uid", "--public-keys=" + token.PublicKey{}.String(),
		"--annotations-file=" + dir + "/annotations", "--restart", "--outlive=main", "--tombstone=" + dir + "/proxy",
		"--term-grace=30s", "--",
	}
	target("binary", float64(must(os.Stat(initd)).Size())/(1<<20), "MiB", 10)

	var direct, wrapped, copies samples
	for range 300 {
		direct = append(direct, untilOutput("/bin/echo"))
		wrapped = append(wrapped, untilOutput(append(injected, "/bin/echo")...))
	}
	target("delay to the child's start, median", 1000*(wrapped.percentile(50)-direct.percentile(50)), "ms", 10)
	report("delay to the child's start, p99", 1000*(wrapped.percentile(99)-direct.percentile(99)), "ms")
	for range 20 {
		start := time.Now()
		must(cluster.Run(nil, initd, "install", dir))
		copies = append(copies, time.Since(start))
	}
	report("initd install, median", 1000*copies.percentile(50), "ms")

	idle := exec.Command(injected[0], append(injected[1:], "sleep", "1000")...)
	check(idle.Start())
	time.Sleep(5 * time.Second)
	before, cpuBefore := contextSwitches(idle.Process.Pid), cpuTime(idle.Process.Pid)
	time.Sleep(150 * time.Second) // longer than the runtime's two-minute timer for a forced collection
	report("idle: context switches of all threads in 150 s", contextSwitches(idle.Process.Pid)-before, "")
	report("idle: CPU time in 150 s", 1000*(cpuTime(idle.Process.Pid)-cpuBefore).Seconds(), "ms")
	target("idle: private memory (RssAnon)", mebibytes(idle.Process.Pid, "RssAnon"), "MiB", 2.5)
	check(idle.Process.Signal(syscall.SIGTERM))
	_ = idle.Wait()
}

func untilOutput(command ...string) time.Duration {
	cmd := exec.Command(command[0], command[1:]...)
	output := must(cmd.StdoutPipe())
	start := time.Now()
	check(cmd.Start())
	must(output.Read(make([]byte, 1)))
	elapsed := time.Since(start)
	check(cmd.Wait())
	return elapsed
}

func contextSwitches(pid int) (total float64) {
	for _, thread := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))) {
		total += procField(thread, "voluntary_ctxt_switches") + procField(thread, "nonvoluntary_ctxt_switches")
	}
	return total
}

func cpuTime(pid int) (total time.Duration) {
	for _, thread := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))) {
		var nanoseconds int64
		must(fmt.Sscan(string(must(os.ReadFile(thread))), &nanoseconds))
		total += time.Duration(nanoseconds)
	}
	return total
}
