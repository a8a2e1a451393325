package signing

import (
	"slices"
	"strings"
	"testing"

	"github.com/lastcall/lastcall/hack/property"
	"github.com/lastcall/lastcall/internal/token"
)

func TestRing(t *testing.T) {
	var ring Ring
	for range token.MaxKeys {
		ring, _ = ring.Rotate()
	}
	if _, err := ring.Rotate(); err == nil {
		t.Error("rotated past the limit")
	}
	encoded := ring.Encode()
	if decoded, err := DecodeRing(encoded); err != nil || !slices.Equal(decoded.Public(), ring.Public()) {
		t.Errorf("round trip: %v", err)
	}
	for name, damaged := range map[string][]byte{
		"text": []byte("rubbish"), "cut short": encoded[:len(encoded)-40], "first key cut": slices.Concat(encoded[:40], encoded[70:]),
	} {
		if _, err := DecodeRing(damaged); err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
	if left, err := ring[:2].Retire(ring.Public()[1].ID()); err != nil || !slices.Equal(left.Public(), ring.Public()[:1]) {
		t.Errorf("retiring: %v", err)
	}
	if _, err := ring[:1].Retire(ring.Public()[0].ID()); err == nil {
		t.Error("retired the only key")
	}
}

func FuzzDecodeRing(f *testing.F) {
	ring, _ := Ring{}.Rotate()
	one := string(ring.Encode())
	checkSeed := property.SoundSeeds(f, one, one+"a comment\r\n"+one)
	f.Fuzz(func(t *testing.T, text string) {
		ring, err := DecodeRing([]byte(text))
		checkSeed(t, text, err == nil)
		if err != nil {
			return
		}
		again, err := DecodeRing(ring.Encode())
		if err != nil || !slices.Equal(again.Public(), ring.Public()) || len(ring) < strings.Count(text, "-----BEGIN") {
			t.Fatalf("a key was lost: %v", err)
		}
	})
}
