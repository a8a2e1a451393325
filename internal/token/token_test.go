package token

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lastcall/lastcall/hack/property"
)

var (
	oldKey, newKey = key(1), key(2)
	proxy          = Target{PodUID: "0b1c9f0e-3f0a-4c5e-9d55-0d2f6f3f7a11", Container: "istio-proxy"}
	now            = time.Unix(1_800_000_000, 0)
	later          = now.Add(time.Minute)
)

func key(seed byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))
}

func sign(target Target, expiry time.Time, keys ...ed25519.PrivateKey) string {
	return Sign(keys, target, expiry)
}

func TestVerify(t *testing.T) {
	longest := Target{PodUID: proxy.PodUID, Container: strings.Repeat("c", 63)}
	for name, tc := range map[string]struct {
		token string
		want  error
	}{
		"valid":             {sign(proxy, later, oldKey), nil},
		"after a rotation":  {sign(proxy, later, newKey, oldKey), nil},
		"unknown key":       {sign(proxy, later, newKey), ErrUntrusted},
		"expired":           {sign(proxy, now, oldKey), ErrExpired},
		"another pod":       {sign(Target{"other", proxy.Container}, later, oldKey), ErrWrongTarget},
		"another container": {sign(Target{proxy.PodUID, "daprd"}, later, oldKey), ErrWrongTarget},
		"edited": {
			strings.Replace(sign(Target{proxy.PodUID, "daprd"}, later, oldKey), "daprd", proxy.Container, 1), ErrUntrusted,
		},
		"unsigned":           {sign(proxy, later), ErrMalformed},
		"for nobody":         {sign(Target{}, later, oldKey), ErrMalformed},
		"empty":              {"", ErrMalformed},
		"largest is read":    {sign(longest, later, slices.Repeat([]ed25519.PrivateKey{oldKey}, MaxKeys)...), ErrWrongTarget},
		"too many signature": {sign(proxy, later, slices.Repeat([]ed25519.PrivateKey{oldKey}, MaxKeys+1)...), ErrMalformed},
	} {
		if err := Verify(tc.token, []PublicKey{Public(oldKey)}, proxy, now); !errors.Is(err, tc.want) {
			t.Errorf("%s: got %v, want %v", name, err, tc.want)
		}
	}
}

// Built images verify this format for as long as they exist.
func TestFormatIsStable(t *testing.T) {
	const want = "v1.0b1c9f0e-3f0a-4c5e-9d55-0d2f6f3f7a11.istio-proxy.1800000060." +
		"iojj3YJqYqG79MoZ-ZaRO04B33-A9mTLzlEFPagvw1yRBniedRz4ElEVxtIE992Z-eLsj_IeG1D-w_QrkecuxiM3jQY"
	if got := sign(proxy, later, oldKey); got != want {
		t.Errorf("got %s", got)
	}
}

func TestParseKeysKeepsTheGoodOnes(t *testing.T) {
	want := []PublicKey{Public(oldKey), Public(newKey)}
	got, err := ParseKeys(" rubbish, " + FormatKeys(want) + "\r\n")
	if !slices.Equal(got, want) || err == nil || !strings.Contains(err.Error(), "public key 1") {
		t.Errorf("got %v, %v", got, err)
	}
}

func FuzzVerify(f *testing.F) {
	valid := sign(proxy, later, oldKey)
	claims := valid[:strings.LastIndex(valid, ".")+1]
	checkSeed := property.SoundSeeds(f, valid)
	f.Add(sign(proxy, now, newKey, oldKey))
	f.Fuzz(func(t *testing.T, text string) {
		keys, _ := ParseKeys(text)
		if again, err := ParseKeys(FormatKeys(keys)); err != nil || !slices.Equal(again, keys) {
			t.Fatalf("keys do not survive a round trip: %v", err)
		}
		accepted := Verify(text, []PublicKey{Public(oldKey)}, proxy, now) == nil
		checkSeed(t, text, accepted)
		if accepted && !strings.HasPrefix(text, claims) {
			t.Fatalf("accepted claims that were never signed: %q", text)
		}
	})
}
