// Package signing is the format of the keys that sign each stop, which the controlplane and the plugin share.
package signing

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	"github.com/lastcall/lastcall/internal/token"
)

// Field is the field of the Secret that holds the ring, as PKCS #8 blocks in PEM.
const Field = "signing-keys.pem"

// Ring is the signing keys, newest first. Every key in it signs every token, so adding one strands
// nothing that was built with another.
type Ring []ed25519.PrivateKey

// DecodeRing fails unless all of data is sound: guessing could lose a key for good.
func DecodeRing(data []byte) (ring Ring, err error) {
	blocks := bytes.Count(data, []byte("-----BEGIN"))
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		key, ok := parsed.(ed25519.PrivateKey)
		if !ok {
			return nil, fmt.Errorf("key %d is not an Ed25519 private key", len(ring)+1)
		}
		ring = append(ring, key)
	}
	switch {
	case len(ring) == 0 || len(ring) != blocks:
		return nil, errors.New("it is not well-formed PEM")
	case len(ring) > token.MaxKeys:
		return nil, fmt.Errorf("it holds more than %d keys", token.MaxKeys)
	}
	return ring, nil
}

// Encode is the inverse of DecodeRing.
func (r Ring) Encode() (data []byte) {
	for _, key := range r {
		der, _ := x509.MarshalPKCS8PrivateKey(key) // cannot fail for Ed25519
		data = append(data, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})...)
	}
	return data
}

// Public returns the public halves.
func (r Ring) Public() []token.PublicKey {
	public := make([]token.PublicKey, len(r))
	for i, key := range r {
		public[i] = token.Public(key)
	}
	return public
}

// Rotate returns the ring with a new key in front.
func (r Ring) Rotate() (Ring, error) {
	if len(r) >= token.MaxKeys {
		return nil, fmt.Errorf("there are %d keys already, which is the limit: retire one first", token.MaxKeys)
	}
	_, key, err := ed25519.GenerateKey(nil)
	return append(Ring{key}, r...), err
}

// Retire returns the ring without the key that has id.
func (r Ring) Retire(id string) (Ring, error) {
	i := slices.IndexFunc(r.Public(), func(key token.PublicKey) bool { return key.ID() == id })
	switch {
	case i < 0:
		return nil, fmt.Errorf("no key has the ID %q", id)
	case len(r) == 1:
		return nil, errors.New("that is the only key: rotate first")
	}
	return slices.Concat(r[:i], r[i+1:]), nil
}
