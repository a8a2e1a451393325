package launch

import (
	"errors"
	"strings"
)

const preStopUsage = `Usage: initd prestop --lock FILE [flags]

A preStop hook that keeps the pod's sidecars up until this container has ended. The webhook adds it for you.`

// PreStop is `initd prestop`. The flags' help says what each field means.
type PreStop struct {
	Lock string
	Then Hook
}

// StoppingLock names the file that a container locks once it has been told to stop.
// It is beside the place for that container's tombstone.
func StoppingLock(tombstone string) string { return tombstone + stoppingSuffix }

const stoppingSuffix = ".stopping"

// Tombstone is the inverse of StoppingLock.
func (p PreStop) Tombstone() string { return strings.TrimSuffix(p.Lock, stoppingSuffix) }

func (p *PreStop) flags() *flagSet {
	f := newFlagSet(preStopUsage, "")
	textFlag.define(f, &p.Lock, "lock", "file to keep locked until this container ends")
	hookFlag.define(f, &p.Then, "then", "the container's own preStop hook, to run afterwards")
	return f
}

// Args returns what follows the program's name.
func (p PreStop) Args() []string {
	return append([]string{PreStopCommand}, p.flags().args(new(PreStop).flags())...)
}

// ParsePreStop reads what follows the word "prestop".
func ParsePreStop(args []string) (p PreStop, err error) {
	if _, err := p.flags().parse(args); err != nil {
		return p, err
	}
	if p.Lock == "" {
		return p, errors.New("prestop needs --lock")
	}
	return p, nil
}
