//go:build !linux

package prestop

import "syscall"

func startDetached(program string, attributes *syscall.ProcAttr) error {
	attributes.Sys = &syscall.SysProcAttr{Setsid: true}
	_, err := syscall.ForkExec(program, []string{HolderName}, attributes)
	return err
}
