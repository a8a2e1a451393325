// Command mkimage builds the Lastcall image and the exit image, for `make images` and `make push`.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/lastcall/lastcall/controlplane/internal/exitimage"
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
	exit, err := build(exitimage.Beside(name, ""), image.BuildExit, dirs, exitimage.Program)
	if err != nil {
		return err
	}
	exitDigest, err := exit.Digest()
	if err != nil {
		return err
	}
	buildOurs := func(programs map[string]map[string][]byte) (image.Artifact, error) {
		return image.Build(programs, exitDigest)
	}
	ours, err := build(name, buildOurs, dirs, installation.InitdInImage, "/"+installation.Controlplane)
	if err != nil {
		return err
	}

	scratch, err := os.MkdirTemp("", "mkimage")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	store := image.Store{Scratch: scratch, Progress: io.Discard}
	if image.IsPath(destination) {
		return store.WriteArchive(destination, ours, exit)
	}
	// The exit image comes first, so that no controlplane can be pulled that would ask for it in vain.
	for _, push := range []struct {
		to       string
		artifact image.Artifact
	}{{exitimage.Beside(destination, ""), exit}, {destination, ours}} {
		digest, err := store.Write(context.Background(), push.to, push.artifact)
		if err != nil {
			return err
		}
		fmt.Printf("%s@%s\n", push.artifact.Name, digest)
	}
	return nil
}

type builder func(programs map[string]map[string][]byte) (image.Artifact, error)

func build(name string, buildImage builder, dirs []string, paths ...string) (image.Artifact, error) {
	programs := map[string]map[string][]byte{}
	for _, dir := range dirs {
		for _, path := range paths {
			program, err := os.ReadFile(filepath.Join(dir, path))
			if err != nil {
				return image.Artifact{}, err
			}
			architecture, err := image.Architecture(program)
			if err != nil {
				return image.Artifact{}, fmt.Errorf("%s: %w", filepath.Join(dir, path), err)
			}
			if programs[architecture] == nil {
				programs[architecture] = map[string][]byte{}
			}
			programs[architecture][path] = program
		}
	}
	artifact, err := buildImage(programs)
	artifact.Name = name
	return artifact, err
}
