package podstate

import (
	"errors"
	"io/fs"
	"os"
)

// ClaimReady tells the held containers to start.
func ClaimReady(path string) error {
	// Exclusive, so that it follows no link that another container has left there.
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return file.Close()
}

// WithdrawReady has them wait again.
func WithdrawReady(path string) {
	_ = os.Remove(path) // at worst the workload is not held
}
