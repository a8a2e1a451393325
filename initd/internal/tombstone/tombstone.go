// Package tombstone lets the containers of a pod see each other end, through a shared directory.
//
// While a container runs it holds a lock on NAME.lock, which the kernel releases however it dies.
// If it ends by itself it leaves NAME, which holds its exit code. A retry removes NAME again.
package tombstone

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/lastcall/lastcall/initd/internal/lock"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"
)

// Tombstone records that a container ended by itself.
type Tombstone struct {
	Code int32
	At   time.Time
}

// Plot is the place for the tombstone of the calling process. Its faults are only logged: the
// container must run regardless, and the controller stops the sidecars if no tombstone does.
type Plot struct {
	path string
	log  zerolog.Logger
}

// Reserve marks the caller as running until it exits. With an empty path the plot does nothing.
func Reserve(path string, log zerolog.Logger) Plot {
	if path == "" {
		return Plot{}
	}
	if err := reserve(path); err != nil {
		log.Error().Err(err).Str("path", path).Msg("cannot reserve the tombstone")
		return Plot{}
	}
	return Plot{path, log}
}

func reserve(path string) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	_, err := lock.Take(LifeLock(path))
	return err
}

// LifeLock names the file that is locked while the container that reserved path runs.
func LifeLock(path string) string { return path + ".lock" }

// Leave writes the tombstone, whole or not at all.
func (p Plot) Leave(code int) {
	if p.path == "" {
		return
	}
	draft := p.path + ".new"
	err := cmp.Or(os.WriteFile(draft, fmt.Appendln(nil, code), 0o644), os.Chmod(draft, 0o644))
	if err == nil {
		err = os.Rename(draft, p.path)
	}
	if err != nil {
		p.log.Error().Err(err).Msg("cannot leave the tombstone")
	}
}

// Read reports false unless path holds a well-formed tombstone.
func Read(path string) (Tombstone, bool) {
	file, err := open(path)
	if err != nil {
		return Tombstone{}, false
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return Tombstone{}, false
	}
	content, _ := io.ReadAll(io.LimitReader(file, 8))
	code, ok := parse(string(content))
	return Tombstone{Code: code, At: info.ModTime()}, ok
}

func parse(content string) (code int32, ok bool) {
	digits, complete := strings.CutSuffix(content, "\n")
	value, err := strconv.ParseUint(digits, 10, 8)
	return int32(value), complete && err == nil && len(digits) <= 3
}

// open is wary of links and pipes, because the workload can write to the directory.
func open(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
}
