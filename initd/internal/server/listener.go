package server

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	maxConnections = 32
	// maxConnectionBytes ends HTTP/2 frame floods. A real caller sends a kilobyte or two.
	maxConnectionBytes = 16 << 10
	// maxPerSecond is for each source. The rest of a flood is closed unread, which keeps the kernel's
	// backlog too short for a real call to time out in.
	maxPerSecond = 64
	maxSources   = 1024
)

var errTooMuchData = errors.New("the connection sent too much")

// fairListener bounds open connections by evicting, not by queueing: a queue would let idle
// connections keep a real stop out. Whoever holds the most loses their oldest.
type fairListener struct {
	net.Listener
	mu   sync.Mutex
	open []*connection // oldest first

	// These belong to the one goroutine that accepts.
	second   int64
	arrivals map[netip.Addr]int
}

func (l *fairListener) Accept() (net.Conn, error) {
	for {
		raw, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		source := address(raw.RemoteAddr())
		if l.tooFast(source) {
			_ = raw.Close()
			continue
		}
		accepted := &connection{Conn: raw, listener: l, source: source, budget: maxConnectionBytes}
		if evicted := l.add(accepted); evicted != nil {
			_ = evicted.Close()
		}
		return accepted, nil
	}
}

func (l *fairListener) tooFast(source netip.Addr) bool {
	if now := time.Now().Unix(); now != l.second || len(l.arrivals) >= maxSources {
		l.second, l.arrivals = now, map[netip.Addr]int{}
	}
	l.arrivals[source]++
	return l.arrivals[source] > maxPerSecond
}

func (l *fairListener) add(accepted *connection) (evicted *connection) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open = append(l.open, accepted)
	if len(l.open) <= maxConnections {
		return nil
	}
	held := map[netip.Addr]int{}
	for _, c := range l.open {
		held[c.source]++
	}
	return slices.MaxFunc(l.open, func(a, b *connection) int { return held[a.source] - held[b.source] })
}

type connection struct {
	net.Conn
	listener *fairListener
	source   netip.Addr
	budget   int
}

func (c *connection) Read(buffer []byte) (int, error) {
	if c.budget <= 0 {
		return 0, errTooMuchData
	}
	n, err := c.Conn.Read(buffer)
	c.budget -= n
	return n, err
}

func (c *connection) Close() error {
	c.listener.mu.Lock()
	c.listener.open = slices.DeleteFunc(c.listener.open, func(open *connection) bool { return open == c })
	c.listener.mu.Unlock()
	return c.Conn.Close()
}
