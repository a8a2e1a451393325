//go:build !linux

package podstate

import "iter"

// Other systems run initd only for the demo and the tests. They have no /proc to hand over.
type inbox struct{}

func listen(string) (*inbox, error)       { return nil, nil }
func (*inbox) onArrival(func())           {}
func (*inbox) pending() iter.Seq[message] { return func(func(message) bool) {} }
func send(string, message)                {}
