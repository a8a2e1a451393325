// Command exit is the only program of the exit image. It takes a sidecar's place, says why, and exits 0.
//
// It inherits that sidecar's variables and limits, and the Go runtime dies of a GOMEMLIMIT that is meant
// for another program. So the Makefile has the linker start it at exit_entry, in the assembly files
// beside this one, which do what main does and never start the runtime.
package main

import "os"

var message = "lastcall: the workload has ended, and this is the exit image, which only exits\n"

func main() { _, _ = os.Stdout.WriteString(message) }
