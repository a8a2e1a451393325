package token

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/lastcall/lastcall/internal/human"
)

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
