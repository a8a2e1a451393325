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
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/lastcall/lastcall/internal/human"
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

// PublicKey is an Ed25519 public key. As text it is in standard base64.
type PublicKey [ed25519.PublicKeySize]byte

// Public returns the public half of key.
func Public(key ed25519.PrivateKey) PublicKey {
	return PublicKey(key[ed25519.SeedSize:])
}

// ID is a short name for the key.
func (k PublicKey) ID() string { return hex.EncodeToString(k.id()) }

func (k PublicKey) id() []byte { return k[:4:4] }

func (k PublicKey) String() string { return base64.StdEncoding.EncodeToString(k[:]) }

// FormatKeys is the inverse of ParseKeys.
func FormatKeys(keys []PublicKey) string {
	texts := make([]string, len(keys))
	for i, key := range keys {
		texts[i] = key.String()
	}
	return strings.Join(texts, ",")
}

// ParseKeys reads a comma-separated list. It returns the good keys even if some are bad.
func ParseKeys(text string) ([]PublicKey, error) {
	var keys []PublicKey
	var problems []error
	for i, item := range human.List(text) {
		raw, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(item, "="))
		if err != nil || len(raw) != ed25519.PublicKeySize {
			// The text is not echoed, in case it is a private key.
			problems = append(problems, fmt.Errorf("public key %d is not %d bytes in base64", i+1, ed25519.PublicKeySize))
			continue
		}
		keys = append(keys, PublicKey(raw))
	}
	return keys, errors.Join(problems...)
}
