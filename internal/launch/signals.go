package launch

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/lastcall/lastcall/internal/human"
)

// The real-time signals, as container runtimes number them.
const (
	firstRealTime = 34
	maxSignal     = 64
)

var linuxSignals = strings.Fields(`ABRT ALRM BUS CHLD CONT FPE HUP ILL INT IO KILL PIPE PROF PWR QUIT SEGV STKFLT
	STOP SYS TERM TRAP TSTP TTIN TTOU URG USR1 USR2 VTALRM WINCH XCPU XFSZ`)

var signalAliases = map[string]string{"CLD": "CHLD", "IOT": "ABRT", "POLL": "IO", "RTMIN": "RTMIN+0", "RTMAX": "RTMAX-0"}

// Signal is a Linux signal, such as SIGQUIT or 37. It is kept as text, because the CLI also runs on
// systems that number their signals differently. The zero value is no signal.
type Signal string

// ParseSignal takes what an image's STOPSIGNAL or a pod's stopSignal may hold.
func ParseSignal(text string) (Signal, error) {
	name := strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(text)), "SIG")
	if alias, ok := signalAliases[name]; ok {
		name = alias
	}
	if slices.Contains(linuxSignals, name) {
		return Signal("SIG" + name), nil
	}
	if number := signalNumber(name); number >= 1 && number <= maxSignal {
		return Signal(strconv.Itoa(number)), nil
	}
	return "", fmt.Errorf("%s is not a signal such as SIGQUIT, INT or 3", human.Quote(text))
}

// UnmarshalJSON takes a name or a number, as people write them in a profile.
func (s *Signal) UnmarshalJSON(encoded []byte) (err error) {
	text := strings.Trim(string(encoded), `"`)
	if text == "" || text == "null" {
		*s = ""
		return nil
	}
	*s, err = ParseSignal(text)
	return err
}

// signalNumber returns 0 unless name is a number, or counts from RTMIN or RTMAX.
func signalNumber(name string) int {
	base, step := 0, 1
	if offset, ok := strings.CutPrefix(name, "RTMIN+"); ok {
		base, name = firstRealTime, offset
	} else if offset, ok := strings.CutPrefix(name, "RTMAX-"); ok {
		base, step, name = maxSignal, -1, offset
	}
	offset, err := strconv.ParseUint(name, 10, 8)
	if err != nil {
		return 0
	}
	return base + step*int(offset)
}

// Number returns the signal's number on this system, or 0.
func (s Signal) Number() syscall.Signal {
	if number, err := strconv.Atoi(string(s)); err == nil {
		return syscall.Signal(number)
	}
	return signalNamed(string(s))
}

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
