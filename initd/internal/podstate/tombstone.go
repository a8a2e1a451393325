package podstate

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
)

// Tombstone records that a container ended by itself.
type Tombstone struct {
	Code int32
	At   time.Time
}

// Life marks the calling process as running, and writes its tombstone. Its faults are only logged: the
// container must run regardless, and the controller stops the sidecars if no tombstone does.
type Life struct {
	path string
	log  zerolog.Logger
}

// BeginLife marks the caller as running until it exits. With an empty path the Life does nothing.
func BeginLife(path string, log zerolog.Logger) Life {
	if path == "" {
		return Life{}
	}
	if err := markRunning(path); err != nil {
		log.Error().Err(err).Str("path", path).Msg("cannot prepare the tombstone")
		return Life{}
	}
	return Life{path, log}
}

func markRunning(path string) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	_, err := Claim(path + lifeSuffix)
	return err
}

// End writes the tombstone, whole or not at all.
func (l Life) End(code int) {
	if l.path == "" {
		return
	}
	if err := replaceFile(l.path, fmt.Appendln(nil, code)); err != nil {
		l.log.Error().Err(err).Msg("cannot leave the tombstone")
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

// readTombstone returns nil unless path holds a well-formed one.
func readTombstone(path string) *Tombstone {
	file, err := open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	content, _ := io.ReadAll(io.LimitReader(file, 8))
	code, ok := parse(string(content))
	if !ok {
		return nil
	}
	return &Tombstone{Code: code, At: info.ModTime()}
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
