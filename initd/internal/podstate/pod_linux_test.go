package podstate

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/lastcall/lastcall/hack/property"
	"github.com/lastcall/lastcall/internal/launch"
)

func must[V any](value V, err error) V {
	if err != nil {
		panic(err)
	}
	return value
}

// The ways in which a workload is started.
const (
	plain = iota
	held
	underInitd
)

// workload plays one container, with a real process and real locks.
type workload struct {
	name, path string
	started    int
	reruns     bool

	process *exec.Cmd
	// locks are held by its processes. holder is the hook's.
	locks  []int
	holder int
	// shown is set once this run has left evidence of its end, or will.
	shown bool
}

func (w *workload) start() {
	w.process = exec.Command("sleep", "1000")
	must(0, w.process.Start())
	w.shown = w.started != plain
	switch w.started {
	case held:
		Announce(w.path, w.process.Process.Pid)
	case underInitd:
		w.locks = append(w.locks, must(Claim(w.path+lifeSuffix)))
	}
}

func (w *workload) runHook() {
	w.killHolder()
	HandOver(w.path, w.process.Process.Pid)
	w.holder = must(Claim(launch.StoppingLock(w.path)))
}

func (w *workload) killHolder() {
	if w.holder != 0 {
		_ = unix.Close(w.holder)
		w.holder = 0
	}
}

func (w *workload) end() {
	if w.process == nil {
		return
	}
	w.killHolder()
	for _, fd := range w.locks {
		_ = unix.Close(fd)
	}
	_ = w.process.Process.Kill()
	_ = w.process.Wait()
	w.process, w.locks = nil, nil
}

// cutShort is a pod in which things happen in any order, before and after the sidecar is signalled.
type cutShort struct {
	pod       *Pod
	workloads []*workload
	signalled bool
	waited    time.Duration
}

const patience = 26 * time.Second

func (c *cutShort) step(t *rapid.T) {
	w := c.workloads[rapid.IntRange(0, len(c.workloads)-1).Draw(t, "container")]
	running := w.process != nil
	switch event := rapid.SampledFrom([]string{"start", "hook", "kill -9 -1", "end", "news", "delay"}).Draw(t, "event"); {
	case event == "start" && !running && !c.signalled:
		w.start()
	case event == "hook" && running && c.signalled:
		w.runHook()
		w.shown = true
	case event == "hook" && running && w.reruns: // its probe has failed
		w.runHook()
		w.end()
	case event == "kill -9 -1":
		w.killHolder()
	case event == "end":
		w.end()
	case event == "news" && !running && c.signalled:
		c.pod.ReportEnded(w.name)
		w.shown = true
	case event == "delay" && c.signalled:
		c.waited += time.Duration(rapid.IntRange(1, 9).Draw(t, "seconds")) * time.Second
	}
}

func (c *cutShort) check(t *rapid.T) {
	var outlived []Container
	atWork, allShown := false, true
	for _, w := range c.workloads {
		outlived = append(outlived, c.pod.Read(w.name))
		atWork, allShown = atWork || w.process != nil, allShown && w.shown
	}
	mayStop := MayStop(outlived, c.waited, patience)
	if mayStop && atWork && c.waited < patience {
		t.Fatalf("it stops under a running workload after %s: %+v", c.waited, outlived)
	}
	if !mayStop && !atWork && (allShown || c.waited >= patience) {
		t.Fatalf("it waits for nothing after %s: %+v", c.waited, outlived)
	}
}

func TestNoSidecarStopsUnderARunningWorkload(t *testing.T) {
	scratch := t.TempDir()
	property.Check(t, 200, func(t *rapid.T) {
		dir, c := must(os.MkdirTemp(scratch, "")), &cutShort{}
		var names, reruns []string
		for _, name := range []string{"main", "second"}[:rapid.IntRange(1, 2).Draw(t, "containers")] {
			w := &workload{name: name, path: filepath.Join(dir, name), started: rapid.IntRange(plain, underInitd).Draw(t, "started")}
			defer w.end()
			w.reruns = rapid.Bool().Draw(t, "reruns")
			if w.reruns {
				reruns = append(reruns, name)
			}
			names, c.workloads = append(names, name), append(c.workloads, w)
			if rapid.Bool().Draw(t, "ran in an earlier sandbox") {
				w.start()
				w.runHook()
				w.end()
				w.shown = false
			}
		}
		c.pod = must(Join(filepath.Join(dir, "proxy"), names))
		defer c.pod.inbox.socket.Close()

		for range rapid.IntRange(0, 20).Draw(t, "steps before") {
			c.step(t)
		}
		c.signalled = true
		c.pod.ExpectReruns(reruns)
		for range rapid.IntRange(1, 20).Draw(t, "steps after") {
			c.check(t)
			c.step(t)
		}
	})
}

// The second release locks an empty file, shared, and leaves a bare one when it is ready.
func TestTheFilesOfAnOlderInitdKeepTheirMeaning(t *testing.T) {
	dir := t.TempDir()
	pod := must(Join(dir+"/proxy", []string{"helper"}))
	leave := func(name string) *os.File {
		file := must(os.Create(dir + "/" + name))
		must(0, unix.Flock(int(file.Fd()), unix.LOCK_SH))
		return file
	}
	expect := func(want Phase) {
		t.Helper()
		if got, toTheHeld := pod.Read("helper").Phase, ReadSidecar(dir+"/helper.ready").Phase; got != want || toTheHeld != want {
			t.Errorf("got %v and %v, want %v", got, toTheHeld, want)
		}
	}
	expect(Unknown)
	life := leave("helper.lock")
	expect(Running)
	leave("helper.ready").Close()
	expect(Ready)
	stopping := leave("helper.stopping")
	expect(Stopping)
	life.Close()
	stopping.Close()
	expect(Ended)
}

func TestReadersDoNotTakeEachOtherForTheSidecar(t *testing.T) {
	path := t.TempDir() + "/proxy.ready"
	_ = unix.Close(must(Claim(path)))
	var readers sync.WaitGroup
	for range 4 {
		readers.Go(func() {
			for range 2000 {
				if ReadSidecar(path).Phase == Ready {
					t.Error("a lapsed claim was read as ready")
					return
				}
			}
		})
	}
	readers.Wait()
}
