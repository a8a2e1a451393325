// Command demo shows a Job hanging, and then completing with Lastcall. Run it with `make demo`.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/pods"
)

// hangTime is how long the demo watches a pod that would hang for ever.
const hangTime = 5 * time.Second

// environment is where the Job runs.
type environment interface {
	// runJob starts the Job, and returns its pod once condition holds.
	runJob(ctx context.Context, condition func(*corev1.Pod) bool) (*corev1.Pod, error)
	// awaitJob does the same for the Job that was started last.
	awaitJob(ctx context.Context, condition func(*corev1.Pod) bool) (*corev1.Pod, error)
	install(ctx context.Context) error
	event(ctx context.Context) (string, error)
	proxyLog(ctx context.Context, pod *corev1.Pod) (string, error)
	close()
}

func main() {
	programs := flag.String("in-memory", "", "use an in-memory API, and the programs in this directory")
	flag.Parse()
	if err := run(*programs); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func newEnvironment(ctx context.Context, programs string) (environment, error) {
	if programs != "" {
		return newInMemory(programs), nil
	}
	return newOnNode(ctx)
}

func run(programs string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	env, err := newEnvironment(ctx, programs)
	if err != nil {
		return err
	}
	defer env.close()

	fmt.Println("\n1. A meshed Job, with no Lastcall.")
	if _, err := env.runJob(ctx, func(pod *corev1.Pod) bool { return pods.Status(pod, "main").State.Terminated != nil }); err != nil {
		return err
	}
	time.Sleep(hangTime)
	pod, err := env.awaitJob(ctx, func(*corev1.Pod) bool { return true })
	if err != nil {
		return err
	}
	fmt.Printf("   %s after the work was done:\n", hangTime)
	show(pod)

	fmt.Println("\n2. Install Lastcall.")
	if err := env.install(ctx); err != nil {
		return err
	}

	fmt.Println("\n3. The hung Job completes. Its work is not run again, and its proxy keeps its log.")
	if err := showEnd(ctx, env, env.awaitJob); err != nil {
		return err
	}
	log, err := env.proxyLog(ctx, pod)
	if err != nil {
		return err
	}
	fmt.Println("   The proxy's log:\n     " + strings.ReplaceAll(strings.TrimSpace(log), "\n", "\n     "))
	if !strings.Contains(log, "started") {
		return errors.New("the start of the proxy's log is lost")
	}

	fmt.Println("\n4. A new run of the same Job, unedited, gets initd.")
	return showEnd(ctx, env, env.runJob)
}

func showEnd(ctx context.Context, env environment, await func(context.Context, func(*corev1.Pod) bool) (*corev1.Pod, error)) error {
	pod, err := await(ctx, pods.Final)
	if err != nil {
		return err
	}
	show(pod)
	event, err := env.event(ctx)
	if err != nil {
		return err
	}
	fmt.Println("   Event:", event)
	if pod.Status.Phase != corev1.PodSucceeded {
		return errors.New("the Job did not succeed")
	}
	return nil
}

func show(pod *corev1.Pod) {
	for _, name := range []string{"main", pods.Istio.Proxy()} {
		state := "running"
		if ended := pods.Status(pod, name).State.Terminated; ended != nil {
			state = fmt.Sprint("exited ", ended.ExitCode)
		}
		fmt.Printf("     %-12s %s\n", name, state)
	}
	fmt.Printf("     %-12s %s\n", "the pod", pod.Status.Phase)
}

// tellsOfStop holds for one Event of each pod, whichever route has ended it.
func tellsOfStop(event *corev1.Event) bool {
	return event.Reason == "Signalled" || strings.HasPrefix(event.Message, "asked ")
}
