// Command kubectl-lastcall is the kubectl plugin. It acts with the caller's own permissions.
package main

import (
	"context"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"strings"

	"github.com/go-logr/logr"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/klog/v2"

	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/cli"
	"github.com/lastcall/lastcall/internal/version"
)

func main() {
	klog.SetLogger(logr.Discard()) // every error comes back to us, and is reported once
	// Only `go install` leaves the version to the module.
	if build, ok := debug.ReadBuildInfo(); ok && version.Version == "dev" && strings.HasPrefix(build.Main.Version, "v") {
		version.Version = build.Main.Version
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	args := os.Args[1:]
	// kubectl completes a plugin's arguments by running a program of this name.
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl_complete-") {
		args = append([]string{"__complete"}, args...)
	}
	code := cli.Run(ctx, args, genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr})
	stop()
	os.Exit(code)
}
