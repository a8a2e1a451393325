package main

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// greeting stands in for mutual TLS: only a proxy sends it, and a strict proxy demands it.
const greeting = "MESH\n"

func carryTraffic(mesh flavour, permissive bool) {
	go accept(listen(":"+inboundPort), func(caller net.Conn, destination netip.AddrPort) {
		first := make([]byte, len(greeting))
		n, _ := io.ReadFull(caller, first)
		first = first[:n]
		if string(first) == greeting {
			first = nil
		} else if !permissive {
			return
		}
		dialer := net.Dialer{Timeout: 5 * time.Second}
		if mesh == istio && destination.Addr().Is4() {
			dialer.LocalAddr = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 6)}
		}
		relay(caller, &dialer, destination, first)
	})
	go accept(listen(":"+outboundPort), func(caller net.Conn, destination netip.AddrPort) {
		var first []byte
		if isMeshed(destination) {
			first = []byte(greeting)
		}
		relay(caller, &net.Dialer{Timeout: 5 * time.Second}, destination, first)
	})
}

// isMeshed stands in for service discovery, by asking the destination's own proxy.
func isMeshed(destination netip.AddrPort) bool {
	if destination.Port() == 443 {
		return false // the API server's Service, whose other ports would only time out
	}
	return slices.ContainsFunc([]flavour{istio, linkerd}, func(mesh flavour) bool {
		admin := net.JoinHostPort(destination.Addr().String(), mesh.adminPort)
		return get("http://"+admin+"/meshed/"+strconv.Itoa(int(destination.Port()))) == nil
	})
}

func accept(listener net.Listener, handle func(net.Conn, netip.AddrPort)) {
	for {
		caller, err := listener.Accept()
		check(err)
		go func() {
			defer caller.Close()
			if destination, err := originalDestination(caller.(*net.TCPConn)); err == nil {
				handle(caller, destination)
			}
		}()
	}
}

func relay(caller net.Conn, dialer *net.Dialer, destination netip.AddrPort, first []byte) {
	callee, err := dialer.Dial("tcp", destination.String())
	if err != nil {
		return
	}
	defer callee.Close()
	_, _ = callee.Write(first)
	go func() {
		_, _ = io.Copy(callee, caller)
		_ = callee.(*net.TCPConn).CloseWrite()
	}()
	_, _ = io.Copy(caller, callee)
}

// originalDestination asks conntrack where the connection was going before iptables redirected it.
func originalDestination(connection *net.TCPConn) (destination netip.AddrPort, err error) {
	raw, err := connection.SyscallConn()
	if err != nil {
		return destination, err
	}
	local := connection.LocalAddr().(*net.TCPAddr).AddrPort()
	level, from, to := unix.SOL_IPV6, 8, 24 // where a sockaddr_in6 keeps its address
	if local.Addr().Unmap().Is4() {
		level, from, to = unix.SOL_IP, 4, 8
	}
	var address [unix.SizeofSockaddrInet6]byte
	size := uint32(len(address))
	_ = raw.Control(func(fd uintptr) {
		_, _, _ = unix.Syscall6(unix.SYS_GETSOCKOPT, fd, uintptr(level), unix.SO_ORIGINAL_DST,
			uintptr(unsafe.Pointer(&address)), uintptr(unsafe.Pointer(&size)), 0)
	})
	ip, _ := netip.AddrFromSlice(address[from:to])
	port := binary.BigEndian.Uint16(address[2:])
	if port == 0 || port == local.Port() {
		return destination, errors.New("the connection was not redirected")
	}
	return netip.AddrPortFrom(ip, port), nil
}
