// Package await is `initd await`: wait for sidecars, run the workload, and have the sidecars stopped.
// It shares the workload's log, so it prints nothing unless something is wrong.
package await

import (
	"context"
	"fmt"
	"os"

	"github.com/rs/zerolog"

	"github.com/lastcall/lastcall/initd/internal/cmdline"
	"github.com/lastcall/lastcall/initd/internal/hold"
	"github.com/lastcall/lastcall/initd/internal/podstate"
	"github.com/lastcall/lastcall/initd/internal/probe"
	"github.com/lastcall/lastcall/initd/internal/supervisor"
)

// Run returns the exit code: the command's own, if it ran.
func Run(name Name, args []string, log zerolog.Logger) (int, error) {
	c, err := parse(name, args, log)
	if err != nil {
		return 2, err
	}
	return c.run(log)
}

func (c *config) run(log zerolog.Logger) (int, error) {
	if !c.Verbose {
		log = log.Level(zerolog.WarnLevel)
	}
	life := podstate.BeginLife(c.Tombstone, log)
	if code := hold.Wait(c.Hold); code != 0 {
		return code, nil
	}
	if err := c.waitIfAsked(log); err != nil {
		life.End(c.timeoutCode)
		return c.timeoutCode, err // and stop nothing: a retry may find the sidecar ready
	}

	outcome, err := c.runCommand(log)
	// The kubelet may restart a container that it interrupted, after a failed liveness probe for
	// one, whatever its exit code. Only the controller can tell.
	if !outcome.Interrupted {
		life.End(outcome.Code)
	}
	if c.Shutdown && (outcome.Code == 0 || !c.KeepOnFailure) {
		c.stopSidecars(log)
	}
	return outcome.Code, err
}

func (c *config) runCommand(log zerolog.Logger) (supervisor.Outcome, error) {
	if len(c.Command) == 0 {
		return supervisor.Outcome{}, nil
	}
	failed := func(err error) (supervisor.Outcome, error) {
		return supervisor.Outcome{Code: supervisor.ReportStartError(err, c.StartErrorFile)}, err
	}
	if c.Announce != "" {
		podstate.Announce(c.Announce, os.Getpid())
	}
	if !c.Shutdown && c.Tombstone == "" {
		return failed(supervisor.Exec(c.Command)) // nothing is left to do, so get out of the way
	}
	cmdline.Hide() // not sooner, because until the command runs, a pgrep for it should find us
	child := supervisor.New(c.Command, supervisor.Options{Log: log, Shield: c.Tombstone != ""})
	if err := child.Start(); err != nil {
		return failed(err)
	}
	return child.Wait(), nil
}

// waitIfAsked fails only after a timeout that is fatal.
func (c *config) waitIfAsked(log zerolog.Logger) error {
	if c.skipWait != "" {
		log.Info().Msg("not waiting, because of " + c.skipWait)
		return nil
	}
	err := c.wait(log)
	if err == nil {
		return nil
	}
	if !c.TimeoutFatal {
		log.Warn().Err(err).Msg("going on regardless")
		return nil
	}
	if c.FailureFile != "" {
		_ = os.WriteFile(c.FailureFile, fmt.Appendln(nil, "initd:", err), 0o644) // stderr gets it in any case
	}
	return err
}

func (c *config) wait(log zerolog.Logger) error {
	ctx := context.Background()
	if c.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.Timeout)
		defer cancel()
	}
	for _, url := range c.URLs {
		if err := probe.Poll(ctx, c.Backoff, func() error { return probe.Ready(ctx, url) }); err != nil {
			return fmt.Errorf("%s was not ready after %s: %w", url, c.Timeout, err)
		}
		log.Info().Str("url", url).Msg("ready")
	}
	return nil
}
