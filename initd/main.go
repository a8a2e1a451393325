// Command initd is the init of a sidecar's container. It runs the sidecar, and stops it on request.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"

	"github.com/rs/zerolog"
	"google.golang.org/grpc/grpclog"

	"github.com/lastcall/lastcall/initd/internal/await"
	"github.com/lastcall/lastcall/initd/internal/cmdline"
	_ "github.com/lastcall/lastcall/initd/internal/lean"
	"github.com/lastcall/lastcall/initd/internal/logpipe"
	"github.com/lastcall/lastcall/initd/internal/prestop"
	"github.com/lastcall/lastcall/initd/internal/rescue"
	"github.com/lastcall/lastcall/initd/internal/sidecar"
	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/internal/version"
)

func main() {
	// Set here, because the container's GOGC and GOMEMLIMIT are meant for the child.
	debug.SetGCPercent(100)
	debug.SetMemoryLimit(12 << 20)
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, io.Discard))

	stderr := logpipe.New(os.Stderr)
	code, err := run(cmdline.Copy(), zerolog.New(stderr).With().Timestamp().Str("source", "initd").Logger())
	if help, ok := errors.AsType[launch.Help](err); ok {
		fmt.Print(help)
		code = 0
	} else if err != nil {
		fmt.Fprintln(stderr, "initd:", strings.ReplaceAll(err.Error(), "\n", `\n`))
	}
	os.Exit(code)
}

func run(argv []string, log zerolog.Logger) (int, error) {
	args := argv[1:]
	switch filepath.Base(argv[0]) {
	case prestop.HolderName:
		prestop.Hold()
	// Under these names initd stands in for the programs that `initd await` replaces.
	case string(await.LinkerdAwait):
		return await.Run(await.LinkerdAwait, args, log)
	case string(await.Scuttle):
		return await.Run(await.Scuttle, append([]string{"--"}, args...), log)
	}
	if len(args) > 0 {
		switch args[0] {
		case launch.AwaitCommand:
			return await.Run(await.Initd, args[1:], log)
		case launch.InstallCommand:
			return install(args[1:])
		case launch.PreStopCommand:
			return prestop.Run(args[1:])
		case launch.RescueCommand:
			return rescue.Run(args[1:], log)
		case "--version":
			fmt.Println("initd", version.Version)
			return 0, nil
		}
	}
	return sidecar.Run(args, log)
}
