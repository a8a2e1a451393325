package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// lostProxy ends a workload whose proxy was not there for it. The tests look for this line and code.
func lostProxy(err error) {
	log.Print("LOST THE PROXY: ", err)
	os.Exit(99)
}

var expectingCrash atomic.Bool

// work is a workload that checks its own proxy from its first instant to its last.
func work(args []string) {
	flags := flag.NewFlagSet("work", flag.ExitOnError)
	proxy := flags.String("proxy", "", "admin URL of the proxy to watch")
	awaitProxy := flags.Bool("await-proxy", false, "wait for the proxy at the start, and after it crashes")
	surviveCrash := flags.Bool("survive-crash", false, "wait for the proxy after it crashes, but not at the start")
	address := flags.String("listen", "", "an address that it must be able to listen on")
	fill := flags.Int("fill", 0, "MiB to write to /scratch")
	use := flags.Int("use", 0, "MiB of memory to hold")
	announce := flags.Bool("announce", false, "say when it has begun, since a held container shows as running too")
	calls := flags.String("call", "", "URLs to GET at once, with no retry")
	serveOnce := flags.String("serve-once", "", "wait for one request on this address, other than for /ready")
	released := flags.String("until-released", "", `wait until this downward-API file holds "release"`)
	duration := flags.Duration("for", 0, "how long to work")
	afterTerm := flags.Duration("after-term", 0, "on SIGTERM, work this much longer and exit 0")
	spin := flags.Bool("spin", false, "once it has begun, use all the CPU that it may")
	firstRun := flags.String("first-run", "", "fail or oom: how the first run ends. hang: it waits for SIGTERM")
	failures := flags.Int("failures", 1, "how many runs count as the first")
	oom := flags.Bool("oom", false, "end by running out of memory")
	crashProxy := flags.String("crash-proxy", "", "finally make the proxy exit with this code")
	post := flags.String("post", "", "finally POST to this URL, as scuttle does")
	text := flags.String("print", "", "all that it writes to its log")
	stamp := flags.Bool("stamp", false, "write the time of its exit to the termination log")
	marker := flags.String("leave", "", "a file to create as its last run ends")
	exit := flags.Int("exit", 0, "its exit code")
	check(flags.Parse(args))

	useMemory(*use)
	confirm := watchProxy(*proxy, *awaitProxy, *awaitProxy || *surviveCrash)
	if *address != "" {
		check(listen(*address).Close())
	}
	if *fill > 0 {
		check(os.WriteFile("/scratch/fill", make([]byte, *fill<<20), 0o600))
	}
	if *afterTerm > 0 {
		terms := make(chan os.Signal, 1)
		signal.Notify(terms, syscall.SIGTERM)
		go func() {
			<-terms
			time.Sleep(*afterTerm)
			confirm()
			log.Print("had the proxy to the end")
			if *stamp {
				stampTime()
			}
			os.Exit(0)
		}()
	}
	if *announce {
		fmt.Println("at work")
	}
	if *spin {
		go useCPU()
	}
	for url := range strings.FieldsFuncSeq(*calls, func(r rune) bool { return r == ',' }) {
		check(get(url))
	}
	if *serveOnce != "" {
		called := make(chan struct{}, 1)
		serve(*serveOnce, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			answer(w)
			if r.URL.Path != "/ready" {
				called <- struct{}{}
			}
		}))
		<-called
	}
	if *released != "" {
		awaitRelease(*released)
	}
	time.Sleep(*duration)
	confirm()

	fmt.Print(*text)
	if *crashProxy != "" {
		expectingCrash.Store(true)
		_ = get(*proxy + "/crash/" + *crashProxy) // it dies before it answers
	}
	if *post != "" {
		response, err := client.Post(*post, "", nil)
		check(err)
		check(response.Body.Close())
	}
	early := *firstRun != "" && countRun() <= *failures
	switch {
	case *oom, early && *firstRun == "oom":
		runOutOfMemory()
	case early && *firstRun == "hang":
		time.Sleep(time.Hour)
	case early:
		os.Exit(1)
	}
	if *marker != "" {
		check(os.WriteFile(*marker, nil, 0o600))
	}
	if *stamp {
		stampTime()
	}
	os.Exit(*exit)
}

// watchProxy ends the program if the proxy is asked to stop. It returns a check to make before exiting.
func watchProxy(admin string, waitAtStart, waitLater bool) (confirm func()) {
	if admin == "" {
		return func() {}
	}
	expectReady := func(wait bool) {
		if wait {
			awaitReady(admin)
		} else if err := get(admin + "/ready"); err != nil {
			lostProxy(err)
		}
	}
	expectReady(waitAtStart)
	confirm = func() { expectReady(waitLater) }
	go func() {
		for get(admin+"/until-stopped") != nil {
			if expectingCrash.Load() {
				return
			}
			time.Sleep(50 * time.Millisecond)
			confirm()
		}
		lostProxy(errors.New("it was asked to stop"))
	}()
	return confirm
}

func useCPU() {
	for {
		runtime.Gosched()
	}
}

// awaitRelease looks less often the longer it has waited, or a hundred such workloads would use up the node.
func awaitRelease(annotationsFile string) {
	for start := time.Now(); ; time.Sleep(min(20*time.Millisecond+time.Since(start)/100, time.Second)) {
		if annotations, _ := os.ReadFile(annotationsFile); bytes.Contains(annotations, []byte("release=")) {
			return
		}
	}
}

// countRun keeps its tally in /dev/shm, which outlasts a container's restart.
func countRun() int {
	const path = "/dev/shm/runs"
	runs, _ := os.ReadFile(path)
	check(os.WriteFile(path, append(runs, '.'), 0o600))
	return len(runs) + 1
}

// allocated is global, so that the garbage collector can free none of it.
var allocated [][]byte

func useMemory(mebibytes int) { allocated = append(allocated, bytes.Repeat([]byte{1}, mebibytes<<20)) }

func runOutOfMemory() {
	for {
		useMemory(1)
	}
}
