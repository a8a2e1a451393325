package podstate

import (
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// atStartPrefix comes before the container's name, which is the rest of a message.
	atStartPrefix   = "start/"
	maxMessageBytes = 128
	// sendSeconds bounds the wait for a sidecar whose queue is full.
	sendSeconds = 2
)

// inbox is a datagram socket, so that a sender need not wait for a sidecar that is throttled.
type inbox struct {
	socket *os.File
	fd     int
}

func listen(path string) (*inbox, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	_ = os.Remove(path) // an earlier run's
	err = withAddress(path, func(address unix.Sockaddr) error { return unix.Bind(fd, address) })
	if err == nil {
		err = os.Chmod(path, 0o666) // the senders are other users
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, &os.PathError{Op: "listen", Path: path, Err: err}
	}
	return &inbox{socket: os.NewFile(uintptr(fd), path), fd: fd}, nil
}

// withAddress goes by the directory's descriptor, because an address holds only 107 bytes.
func withAddress(path string, use func(unix.Sockaddr) error) error {
	dir, err := unix.Open(filepath.Dir(path), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return use(&unix.SockaddrUnix{Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir, filepath.Base(path))})
}

// onArrival calls receive whenever there may be a message. It ties up no thread.
func (i *inbox) onArrival(receive func()) {
	raw, _ := i.socket.SyscallConn() // fails only for a nil file
	_ = raw.Read(func(uintptr) (done bool) {
		receive()
		return false
	})
}

// pending never blocks. The caller owns each message's process.
func (i *inbox) pending() iter.Seq[message] {
	return func(yield func(message) bool) {
		for i != nil {
			// With room for one descriptor, the kernel closes any others.
			text, control := make([]byte, maxMessageBytes), make([]byte, unix.CmsgLen(4))
			length, controlLength, _, _, err := unix.Recvmsg(i.fd, text, control, unix.MSG_CMSG_CLOEXEC)
			if err != nil {
				return
			}
			parts, _ := unix.ParseSocketControlMessage(control[:controlLength])
			if len(parts) == 0 {
				continue
			}
			fds, _ := unix.ParseUnixRights(&parts[0])
			container, atStart := strings.CutPrefix(string(text[:length]), atStartPrefix)
			if len(fds) > 0 && !yield(message{container, &process{fds[0]}, atStart}) {
				return
			}
		}
	}
}

func send(path string, m message) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	_ = unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &unix.Timeval{Sec: sendSeconds})
	text := m.container
	if m.atStart {
		text = atStartPrefix + text
	}
	_ = withAddress(path, func(address unix.Sockaddr) error {
		return unix.Sendmsg(fd, []byte(text), unix.UnixRights(m.process.stat), address, 0)
	})
}
