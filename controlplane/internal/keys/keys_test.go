package keys

import (
	"crypto/x509"
	"slices"
	"testing"
	"time"

	"github.com/lastcall/lastcall/proto/token"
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
	for name, damaged := range map[string][]byte{"text": []byte("rubbish"), "cut short": encoded[:len(encoded)-40], "first key cut": slices.Concat(encoded[:40], encoded[70:])} {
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

func TestWhatIsServedIsAlwaysTrusted(t *testing.T) {
	const host, lifetime, step = "controlplane.lastcall.svc", 30 * time.Hour, time.Hour
	data := map[string][]byte{newerField: []byte("damaged")}
	served := map[string]bool{}
	var earlierBundle []byte
	for now, i := time.Unix(1_800_000_000, 0), 0; i < 100; now, i = now.Add(step), i+1 {
		if err := renewCertificates(data, host, lifetime, now); err != nil {
			t.Fatal(err)
		}
		serving, bundle := chooseCertificate(data, host, 3*step, now)
		served[serving.Leaf.SerialNumber.String()] = true
		// An API server may still hold the bundle of a step ago.
		for _, trusted := range [][]byte{bundle, earlierBundle} {
			roots := x509.NewCertPool()
			if !roots.AppendCertsFromPEM(trusted) {
				continue
			}
			if _, err := serving.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host, CurrentTime: now.Add(step)}); err != nil {
				t.Fatalf("step %d: %v", i, err)
			}
		}
		earlierBundle = bundle
	}
	if len(served) != 5 {
		t.Errorf("served %d certificates, want one for every 20 hours", len(served))
	}
}
