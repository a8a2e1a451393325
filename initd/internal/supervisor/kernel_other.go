//go:build !linux

package supervisor

// Other systems run initd only for the demo and the tests. They cannot adopt orphans.

// MaxSignal is the highest signal number.
const MaxSignal = 31

func adoptOrphans()   {}
func unblockSignals() {}
func children() []int { return nil }
