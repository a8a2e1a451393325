package tombstone

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"
)

func TestARetryRemovesTheTombstone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "main")
	NewWriter(path, zerolog.Nop()).Write(3)
	if found, ok := Read(path); !ok || found.Code != 3 {
		t.Fatalf("got %+v, %v", found, ok)
	}
	NewWriter(path, zerolog.Nop())
	if _, ok := Read(path); ok {
		t.Error("the tombstone is still there")
	}
}

func TestOnlyAWholeRegularFileCounts(t *testing.T) {
	for name, create := range map[string]func(path string) error{
		"empty":     func(path string) error { return os.WriteFile(path, nil, 0o600) },
		"cut short": func(path string) error { return os.WriteFile(path, []byte("0"), 0o600) },
		"too large": func(path string) error { return os.WriteFile(path, []byte("256\n"), 0o600) },
		"pipe":      func(path string) error { return unix.Mkfifo(path, 0o600) },
		"link":      func(path string) error { return os.Symlink("/dev/zero", path) },
		"directory": func(path string) error { return os.Mkdir(path, 0o700) },
	} {
		path := filepath.Join(t.TempDir(), "main")
		if err := create(path); err != nil {
			t.Fatal(err)
		}
		if _, ok := Read(path); ok {
			t.Errorf("%s: read as a tombstone", name)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("137\n")
	f.Fuzz(func(t *testing.T, content string) {
		code, ok := parse(content)
		if ok && (code < 0 || code > 255 || !strings.HasSuffix(content, strconv.Itoa(int(code))+"\n")) {
			t.Fatalf("read %q as %d", content, code)
		}
	})
}
