package identity

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
)

func TestAnEmptyHostsFileIsWaitedFor(t *testing.T) {
	path := filepath.Join(t.TempDir(), "hosts")
	write := func(text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Error(err)
		}
	}
	synctest.Test(t, func(t *testing.T) {
		write("")
		if start := startOfHosts(path); start != "" {
			t.Errorf("a file that stays empty gave %q", start)
		}

		read := make(chan string, 1)
		go func() { read <- startOfHosts(path) }()
		synctest.Wait()
		write(podHeader)
		if start := <-read; start != podHeader {
			t.Errorf("a file that was being rewritten gave %q", start)
		}
	})
}
