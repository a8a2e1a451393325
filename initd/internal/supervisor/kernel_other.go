//go:build !linux

package supervisor

import "syscall"

// Other systems run initd only for the demo and the tests. They cannot adopt orphans.

func adoptOrphans()   {}
func unblockSignals() {}
func children() []int { return nil }

func killAsOwner(int, syscall.Signal) error { return syscall.EPERM }
func isShielded(int, syscall.Signal) bool   { return false }
