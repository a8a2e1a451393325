package keysecret

import (
	"crypto/x509"
	"testing"
	"time"
)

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
