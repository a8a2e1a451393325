// Package triggers waits for the two stop requests that arrive as files: a token in the pod's
// annotations, and the tombstones of the workload.
package triggers

import (
	"bufio"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/rs/zerolog"

	"github.com/lastcall/lastcall/internal/human"
	"github.com/lastcall/lastcall/internal/names"
	"github.com/lastcall/lastcall/internal/token"
)

const (
	pollInterval = 250 * time.Millisecond
	// slowPollInterval is for gVisor and Kata, where inotify works but misses what is changed from outside.
	slowPollInterval = 5 * time.Second
)

// Until returns once condition holds. It checks now, and whenever dir changes.
func Until(dir string, log zerolog.Logger, condition func() bool) {
	watcher, err := fsnotify.NewWatcher()
	if err == nil {
		defer watcher.Close()
		err = watcher.Add(dir)
	}
	if err != nil {
		// All the proxies on a node share one uid, and with it a small quota of inotify instances.
		log.Warn().Err(err).Str("dir", dir).Msg("cannot use inotify; polling instead")
		for !condition() {
			time.Sleep(pollInterval)
		}
		return
	}
	slowPoll := time.Tick(slowPollInterval)
	for !condition() {
		select {
		case <-slowPoll:
		case <-watcher.Events:
		case <-watcher.Errors: // an overflow: something changed, whatever it was
		}
	}
}

// maxAnnotationBytes is Kubernetes' limit of 256 KiB, with room for every byte to be escaped.
const maxAnnotationBytes = 4 * 256 << 10

// AwaitToken returns once the downward-API file at path holds a valid token for self. It returns
// the pod's grace annotation, or nil if there is no usable one, and the workload's exit code if that came with the token.
func AwaitToken(path string, self token.Target, keys []token.PublicKey, log zerolog.Logger) (grace *time.Duration, workloadExitCode uint8) {
	var (
		annotations map[string]string
		lastRead    os.FileInfo
	)
	// The kubelet updates the file by swapping a link beside it, so it is the directory that changes.
	Until(filepath.Dir(path), log, func() bool {
		info, err := os.Stat(path)
		if err != nil || unchanged(lastRead, info) {
			return false
		}
		file, err := os.Open(path)
		if err != nil {
			return false
		}
		defer file.Close()
		annotations, lastRead = parseAnnotations(file), info
		for candidate := range strings.SplitSeq(annotations[names.Stop], ",") {
			if token.Verify(candidate, keys, self, time.Now()) == nil {
				return true
			}
		}
		return false
	})
	if d, err := human.Duration(annotations[names.Grace], names.MaxGrace); err == nil {
		grace = &d
	}
	// The controller writes SIDECAR=CODE in the same value as the tokens, so that no code outlasts its token.
	for item := range strings.SplitSeq(annotations[names.Stop], ",") {
		text, found := strings.CutPrefix(item, self.Container+"=")
		if code, err := strconv.ParseUint(text, 10, 8); found && err == nil {
			return grace, uint8(code)
		}
	}
	return grace, 0
}

// unchanged spares each poll the reading of up to 256 KiB, whose garbage would swell an idle initd.
func unchanged(before, now os.FileInfo) bool {
	return before != nil && os.SameFile(before, now) && before.ModTime().Equal(now.ModTime()) && before.Size() == now.Size()
}

// parseAnnotations keeps our own from lines of the form key="Go-quoted value".
func parseAnnotations(file io.Reader) map[string]string {
	annotations := map[string]string{}
	lines := bufio.NewScanner(io.LimitReader(file, maxAnnotationBytes))
	lines.Buffer(nil, maxAnnotationBytes)
	for lines.Scan() {
		key, quoted, _ := strings.Cut(lines.Text(), "=")
		if !strings.HasPrefix(key, names.Prefix) {
			continue
		}
		if value, err := strconv.Unquote(quoted); err == nil {
			annotations[key] = value
		}
	}
	return annotations
}
