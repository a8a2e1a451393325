package sidecar

import (
	"io"
	"os"

	"github.com/lastcall/lastcall/internal/report"
)

// report says what exitCode would hide. It stays silent if that is nothing.
func (s *sidecar) report(exitCode int) {
	history, requested := s.child.History(), s.requested.Load()
	r := report.Report{Restarts: uint32(history.Restarts), LastCrash: uint8(history.LastCrash), Killed: history.Killed}
	if requested != nil {
		r.FastPath, r.ByAnnotation = requested.by == byTombstones, requested.by == byToken
	}
	if requested != nil && exitCode == int(requested.WorkloadExitCode) {
		r.WorkloadExitCode = requested.WorkloadExitCode
	}
	if r.WorkloadExitCode != 0 {
		s.log.Info().Int("code", exitCode).Msg("the workload has failed; exiting with its code")
	}
	if history.Failed && (*history.ExitCode != exitCode || r.WorkloadExitCode != 0) {
		r.ExitCode = uint8(*history.ExitCode)
		s.log.Info().Int("code", *history.ExitCode).Msgf("the sidecar's own exit code is not passed on; exiting %d", exitCode)
	}
	if r == (report.Report{}) || s.config.TerminationLog == "" {
		return
	}
	if err := appendLine(s.config.TerminationLog, r.String()); err != nil {
		s.log.Error().Err(err).Msg("cannot write the termination message")
	}
}

// appendLine keeps what the sidecar itself has written.
func appendLine(path, line string) error {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if size, _ := file.Seek(0, io.SeekEnd); size > 0 {
		last := make([]byte, 1)
		if _, err := file.ReadAt(last, size-1); err != nil || last[0] != '\n' {
			line = "\n" + line
		}
	}
	_, err = file.WriteString(line + "\n")
	return err
}
