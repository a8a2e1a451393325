// Package tombstone lets the containers of a pod see each other end, through a shared directory.
//
// While a container runs it holds a lock on NAME.lock, which the kernel releases however it dies.
// If it ends by itself it leaves NAME, which holds its exit code. A retry removes NAME again.
package tombstone

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"github.com/lastcall/lastcall/initd/internal/lock"
)

// Tombstone records that a container ended by itself.
type Tombstone struct {
	Code int32
	At   time.Time
}

// Writer writes the tombstone of the calling process. Its faults are only logged: the
// container must run regardless, and the controller stops the sidecars if no tombstone does.
type Writer struct {
	path string
	log  zerolog.Logger
}

// NewWriter marks the caller as running until it exits. With an empty path the Writer does nothing.
func NewWriter(path string, log zerolog.Logger) Writer {
	if path == "" {
		return Writer{}
	}
	if err := markRunning(path); err != nil {
		log.Error().Err(err).Str("path", path).Msg("cannot prepare the tombstone")
		return Writer{}
	}
	return Writer{path, log}
}

func markRunning(path string) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	_, err := lock.Take(LifeLock(path))
	return err
}

// LifeLock names the file that is locked while the container whose tombstone is path runs.
func LifeLock(path string) string { return path + ".lock" }

// Write writes the tombstone, whole or not at all.
func (w Writer) Write(code int) {
	if w.path == "" {
		return
	}
	if err := replaceFile(w.path, fmt.Appendln(nil, code)); err != nil {
		w.log.Error().Err(err).Msg("cannot leave the tombstone")
	}
}

func replaceFile(path string, content []byte) error {
	temporary := path + ".new"
	if err := os.WriteFile(temporary, content, 0o644); err != nil {
		return err
	}
	// The mode is set whatever the umask, because the reader is another user.
	if err := os.Chmod(temporary, 0o644); err != nil {
		return err
	}
	return os.Rename(temporary, path)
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
