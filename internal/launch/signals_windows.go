package launch

import "syscall"

// Only the CLI runs on Windows, and it has no use for the signals in a command line that it reads.

var neverForwarded []syscall.Signal

func signalNamed(string) syscall.Signal { return 0 }
