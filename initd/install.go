package main

import (
	"cmp"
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
	draft, err := os.CreateTemp(filepath.Dir(destination), ".initd")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = io.Copy(draft, self)
	if err := cmp.Or(err, draft.Chmod(0o555), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), destination)
}
