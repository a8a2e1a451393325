// Command mkimage builds the Lastcall image for `make images` and `make push`.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/lastcall/lastcall/controlplane/internal/image"
	"github.com/lastcall/lastcall/controlplane/internal/installation"
)

func main() {
	if len(os.Args) < 4 {
		fmt.Fprintln(os.Stderr, "usage: mkimage NAME DESTINATION DIR...  (each DIR holds one architecture's programs)")
		os.Exit(2)
	}
	if err := run(os.Args[1], os.Args[2], os.Args[3:]); err != nil {
		fmt.Fprintln(os.Stderr, "mkimage:", err)
		os.Exit(1)
	}
}

func run(name, destination string, dirs []string) error {
	programs := map[string]map[string][]byte{}
	for _, dir := range dirs {
		for _, path := range []string{installation.InitdInImage, "/" + installation.Controlplane} {
			program, err := os.ReadFile(filepath.Join(dir, path))
			if err != nil {
				return err
			}
			architecture, err := image.Architecture(program)
			if err != nil {
				return fmt.Errorf("%s: %w", filepath.Join(dir, path), err)
			}
			if programs[architecture] == nil {
				programs[architecture] = map[string][]byte{}
			}
			programs[architecture][path] = program
		}
	}
	artifact, err := image.Build(programs)
	if err != nil {
		return err
	}
	artifact.Name = name

	scratch, err := os.MkdirTemp("", "mkimage")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	digest, err := image.Store{Scratch: scratch, Progress: io.Discard}.Write(context.Background(), destination, artifact)
	if err == nil {
		fmt.Printf("%s@%s\n", name, digest)
	}
	return err
}
