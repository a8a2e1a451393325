// Package token signs and verifies the permission to stop one container of one pod.
//
// A token reads
//
//	v1.<pod UID>.<container>.<expiry in Unix seconds>.<signature>[.<signature>...]
//
// with one signature for each of the signer's keys, so that an initd which knows only an old key
// still obeys. A signature is the key's 4-byte ID, then 64 bytes of Ed25519, in URL-safe base64.
package token

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

const (
	// MaxKeys bounds the signatures in a token, and so the work that a stranger can cause.
	MaxKeys = 8

	format      = "v1"
	claimFields = 4
	maxLength   = 1024
	// domain keeps a signature from meaning anything in another protocol.
	domain = "lastcall.dev/stop\x00"
)

// The reasons for which Verify refuses a token.
var (
	ErrMalformed   = errors.New("the token is malformed")
	ErrUntrusted   = errors.New("the token is not signed by a key that this initd holds")
	ErrExpired     = errors.New("the token has expired")
	ErrWrongTarget = errors.New("the token is for another pod or container")
)

// Target is the container that a token may stop. Neither field can hold a dot in Kubernetes.
type Target struct {
	PodUID    string
	Container string
}

// EndOf returns the target of a token that only tells t of another container's end. It can stop nothing,
// because no container has such a name.
func (t Target) EndOf(other string) Target {
	return Target{PodUID: t.PodUID, Container: t.Container + "/" + other}
}

// Sign returns a token for target that holders of any of the keys accept until expiry.
func Sign(keys []ed25519.PrivateKey, target Target, expiry time.Time) string {
	claims := fmt.Sprintf("%s.%s.%s.%d", format, target.PodUID, target.Container, expiry.Unix())
	fields := []string{claims}
	for _, key := range keys {
		signature := append(Public(key).id(), ed25519.Sign(key, []byte(domain+claims))...)
		fields = append(fields, base64.RawURLEncoding.EncodeToString(signature))
	}
	return strings.Join(fields, ".")
}

// Verify returns nil if one of the keys signed token for target, and it has not expired.
func Verify(token string, keys []PublicKey, target Target, now time.Time) error {
	if len(token) > maxLength {
		return ErrMalformed
	}
	fields := strings.Split(token, ".")
	if len(fields) <= claimFields || len(fields) > claimFields+MaxKeys || fields[0] != format {
		return ErrMalformed
	}
	claimed := Target{PodUID: fields[1], Container: fields[2]}
	expiry, err := strconv.ParseInt(fields[3], 10, 64)
	switch {
	case err != nil || claimed.PodUID == "" || claimed.Container == "":
		return ErrMalformed
	case !signed(strings.Join(fields[:claimFields], "."), fields[claimFields:], keys):
		return ErrUntrusted
	case claimed != target:
		return ErrWrongTarget
	case now.Unix() >= expiry:
		return ErrExpired
	}
	return nil
}

func signed(claims string, signatures []string, keys []PublicKey) bool {
	for _, encoded := range signatures {
		raw, err := base64.RawURLEncoding.DecodeString(encoded)
		if err != nil {
			continue
		}
		for _, key := range keys {
			signature, ok := bytes.CutPrefix(raw, key.id())
			if ok && ed25519.Verify(key[:], []byte(domain+claims), signature) {
				return true
			}
		}
	}
	return false
}
