package main

import (
	"io"
	"os"
	"path/filepath"

	"github.com/lastcall/lastcall/internal/launch"
)

// install copies this program into a directory, for an image that has no cp.
func install(args []string) (int, error) {
	config, err := launch.ParseInstall(args)
	if err != nil {
		return 2, err
	}
	if err := copySelf(filepath.Join(config.Directory, "initd")); err != nil {
		return 1, err
	}
	return 0, nil
}

// copySelf renames the copy into place, because init containers can run again while it is in use.
func copySelf(destination string) error {
	path, err := os.Executable()
	if err != nil {
		return err
	}
	self, err := os.Open(path)
	if err != nil {
		return err
	}
	defer self.Close()
	temporary, err := os.CreateTemp(filepath.Dir(destination), ".initd")
	if err != nil {
		return err
	}
	defer os.Remove(temporary.Name())
	defer temporary.Close()
	if _, err := io.Copy(temporary, self); err != nil {
		return err
	}
	if err := temporary.Chmod(0o555); err != nil {
		return err
	}
	if err := temporary.Close(); err != nil {
		return err
	}
	return os.Rename(temporary.Name(), destination)
}
