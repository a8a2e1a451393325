package launch

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/lastcall/lastcall/proto/human"
)

// maxSignal is the highest signal number on Linux.
const maxSignal = 64

// Rewrites replace one signal with another, or with 0 to drop it.
type Rewrites map[syscall.Signal]syscall.Signal

func (r *Rewrites) items() (items []string) {
	for _, from := range slices.Sorted(maps.Keys(*r)) {
		items = append(items, fmt.Sprintf("%d:%d", from, (*r)[from]))
	}
	return items
}

func (r *Rewrites) add(text string) error {
	fromText, toText, _ := strings.Cut(text, ":")
	from, fromOK := parseSignal(fromText)
	to, toOK := parseSignal(toText)
	switch {
	case !fromOK || !toOK || from == 0:
		return fmt.Errorf("%s is not a pair of signals such as TERM:QUIT or 1:0", human.Quote(text))
	case slices.Contains(neverForwarded, from):
		return fmt.Errorf("%s is never forwarded, so it cannot be rewritten", fromText)
	}
	if *r == nil {
		*r = Rewrites{}
	}
	(*r)[from] = to
	return nil
}

func parseSignal(text string) (syscall.Signal, bool) {
	if number, err := strconv.Atoi(text); err == nil {
		return syscall.Signal(number), number >= 0 && number <= maxSignal
	}
	sig := signalNamed("SIG" + strings.TrimPrefix(strings.ToUpper(text), "SIG"))
	return sig, sig != 0
}

// ForwardedSignals lists the signals that initd passes on to its child.
func ForwardedSignals() (signals []syscall.Signal) {
	for sig := syscall.Signal(1); sig <= maxSignal; sig++ {
		if !slices.Contains(neverForwarded, sig) {
			signals = append(signals, sig)
		}
	}
	return signals
}
