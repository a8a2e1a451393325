// Package identity works out which container initd is in from what the kubelet mounts, so that a
// swapped image needs no change to the pod.
package identity

import (
	"bufio"
	"io"
	"os"
	"strings"

	"github.com/lastcall/lastcall/internal/token"
)

// Complete fills in the fields that known lacks, where it can.
func Complete(known token.Target) token.Target {
	if known.PodUID != "" && known.Container != "" {
		return known
	}
	file, err := os.Open("/proc/self/mountinfo")
	if err != nil {
		return known
	}
	defer file.Close()
	found := fromMountinfo(file)
	if known.PodUID == "" {
		known.PodUID = found.PodUID
	}
	if known.Container == "" {
		known.Container = found.Container
	}
	return known
}

// fromMountinfo finds the termination log, whose source is .../<pod UID>/containers/<name>/<id>.
// The usual mount point wins, but terminationMessagePath can move it.
func fromMountinfo(mountinfo io.Reader) token.Target {
	var moved token.Target
	lines := bufio.NewScanner(mountinfo)
	lines.Buffer(nil, 1<<20) // an overlay's line names every layer
	for lines.Scan() {
		fields := strings.SplitN(lines.Text(), " ", 6)
		if len(fields) < 6 {
			continue
		}
		source, mountPoint := strings.Split(fields[3], "/"), fields[4]
		n := len(source)
		if n < 5 || source[n-3] != "containers" || source[n-4] == "" || source[n-2] == "" {
			continue
		}
		target := token.Target{PodUID: source[n-4], Container: source[n-2]}
		if mountPoint == "/dev/termination-log" {
			return target
		}
		if source[n-5] == "pods" {
			moved = target
		}
	}
	return moved
}
