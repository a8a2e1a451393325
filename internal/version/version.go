// Package version says which build is running.
package version

// Version is set by the linker.
var Version = "dev"
