package launch

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"

	"github.com/lastcall/lastcall/internal/human"
)

// Rewrites replace one signal with another, or with 0 to drop it.
type Rewrites map[syscall.Signal]syscall.Signal

var rewritesFlag = kind[Rewrites]{name: "FROM:TO", set: (*Rewrites).addAll, format: Rewrites.format}

func (r Rewrites) format() string {
	var pairs []string
	for _, from := range slices.Sorted(maps.Keys(r)) {
		pairs = append(pairs, fmt.Sprintf("%d:%d", from, r[from]))
	}
	return strings.Join(pairs, ",")
}

func (r *Rewrites) addAll(text string) error {
	for _, pair := range human.List(text) {
		if err := r.add(pair); err != nil {
			return err
		}
	}
	return nil
}

func (r *Rewrites) add(text string) error {
	fromText, toText, _ := strings.Cut(text, ":")
	from, fromOK := signalOrZero(fromText)
	to, toOK := signalOrZero(toText)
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

func signalOrZero(text string) (syscall.Signal, bool) {
	sig, err := ParseSignal(text)
	return sig.Number(), err == nil || text == "0"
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
