package podstate

import (
	"os"

	"golang.org/x/sys/unix"
)

// ReadyFile is how a sidecar tells the held containers to start. It is not safe for concurrent use.
type ReadyFile struct {
	Path string
	// claim is the descriptor of the lock, or 0.
	claim int
}

// Claim marks the sidecar ready for as long as this process lives.
func (f *ReadyFile) Claim() (err error) {
	f.Withdraw()
	f.claim, err = Claim(f.Path)
	return err
}

// Leave marks it ready for good. That is for a sidecar that will not be back once it has ended.
func (f *ReadyFile) Leave() error {
	f.Withdraw()
	// Exclusive, so that it follows no link that another container has left there.
	file, err := os.OpenFile(f.Path, os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	return file.Close()
}

// Withdraw has the held containers wait again.
func (f *ReadyFile) Withdraw() {
	_ = os.Remove(f.Path) // at worst the workload is not held
	if f.claim != 0 {
		_ = unix.Close(f.claim)
		f.claim = 0
	}
}

// isReady is true of any file, except a claim whose holder has died. Leave writes an empty one, and so may a user.
func isReady(path string) bool {
	claim := checkLock(path)
	if claim.wasTaken() {
		return claim.held || !claim.isClaim
	}
	info, err := os.Lstat(path)
	return err == nil && info.Size() != int64(len(claimText)) // one that we cannot open, and not a claim that has just appeared
}
