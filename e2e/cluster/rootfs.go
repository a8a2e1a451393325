package cluster

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// rootfs maps paths in an image to files of this machine, to the targets of links, and to content.
type rootfs struct {
	files, links, texts map[string]string
	config              v1.Config
	// capable is the file, if any, that has the capability NET_BIND_SERVICE.
	capable string
	// unpacked is a directory of Debian packages, in which to look for libraries first.
	unpacked string
	// err is the first failure to add something. archive returns it.
	err error
}

// borrow adds a program of this machine, and its shared libraries.
func (r *rootfs) borrow(path, program string) {
	source, err := exec.LookPath(program)
	if err != nil {
		r.fail(err)
		return
	}
	r.files[path] = source
	var directories []string
	if r.unpacked != "" {
		directories, _ = filepath.Glob(r.unpacked + "/usr/lib/*-linux-gnu")
	}
	libraries, _ := Run(nil, "env", "LD_LIBRARY_PATH="+strings.Join(directories, ":"), "ldd", source) // which fails for a static program
	for _, library := range regexp.MustCompile(`/\S+`).FindAllString(libraries, -1) {
		r.files[strings.TrimPrefix(library, r.unpacked)] = library
	}
}

// borrowIptables adds this machine's iptables-nft, under each name by which a mesh calls it.
func (r *rootfs) borrowIptables() {
	r.borrow("/bin/xtables-nft-multi", "xtables-nft-multi")
	r.links = map[string]string{}
	for _, program := range []string{"iptables", "iptables-nft", "ip6tables", "ip6tables-nft"} {
		for _, suffix := range []string{"", "-save", "-restore"} {
			r.links["/bin/"+program+suffix] = "xtables-nft-multi"
		}
	}
	extensions, _ := filepath.Glob("/usr/lib/*/xtables/lib*")
	for _, extension := range extensions {
		r.files[extension] = extension
	}
}

// borrowTree adds the regular files under a directory of unpacked.
func (r *rootfs) borrowTree(directory string) {
	err := filepath.WalkDir(directory, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			r.files[strings.TrimPrefix(path, r.unpacked)] = path
		}
		return err
	})
	r.fail(err)
}

func (r *rootfs) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

// mayBindLowPorts is what `setcap cap_net_bind_service=ep` writes.
var mayBindLowPorts = "\x01\x00\x00\x02\x00\x04" + strings.Repeat("\x00", 14)

func (r *rootfs) archive() ([]byte, error) {
	if r.err != nil {
		return nil, r.err
	}
	contents := map[string][]byte{}
	for path, source := range r.files {
		content, err := os.ReadFile(source)
		if err != nil {
			return nil, err
		}
		contents[path] = content
	}
	for path, text := range r.texts {
		contents[path] = []byte(text)
	}

	headers := []tar.Header{{Name: "tmp/", Typeflag: tar.TypeDir, Mode: 0o1777}}
	for _, path := range slices.Sorted(maps.Keys(contents)) {
		headers = append(headers, tar.Header{Name: path[1:], Mode: 0o555, Size: int64(len(contents[path]))})
	}
	for _, path := range slices.Sorted(maps.Keys(r.links)) {
		headers = append(headers, tar.Header{Name: path[1:], Typeflag: tar.TypeSymlink, Linkname: r.links[path]})
	}
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	for _, header := range headers {
		if "/"+header.Name == r.capable {
			header.PAXRecords = map[string]string{"SCHILY.xattr.security.capability": mayBindLowPorts}
		}
		if err := archive.WriteHeader(&header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(contents["/"+header.Name]); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return layer.Bytes(), err
}
