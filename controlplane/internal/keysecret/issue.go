package keysecret

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"time"
)

// Each of these fields of the Secret holds a self-signed certificate and its key, in PEM. The API
// server trusts both, so a new certificate is known everywhere before any replica serves it.
const (
	newerField = "webhook.pem"
	olderField = "webhook-previous.pem"
)

// backdate allows for an API server whose clock is behind ours.
const backdate = time.Hour

// renewCertificates issues a certificate into data if there is no sound one, or if two thirds of
// its life are over.
func renewCertificates(data map[string][]byte, host string, lifetime time.Duration, now time.Time) error {
	if current := decodeCertificate(data[newerField], host, now); current != nil {
		life := min(lifetime, current.Leaf.NotAfter.Sub(issuedAt(current)))
		if now.Before(issuedAt(current).Add(life * 2 / 3)) {
			return nil
		}
		data[olderField] = data[newerField]
	}
	issued, err := issue(host, lifetime, now)
	data[newerField] = issued
	return err
}

// chooseCertificate returns the certificate to serve, and the bundle that vouches for both.
func chooseCertificate(data map[string][]byte, host string, settle time.Duration, now time.Time) (serving *tls.Certificate, bundle []byte) {
	for _, field := range []string{olderField, newerField} {
		certificate := decodeCertificate(data[field], host, now)
		if certificate == nil {
			continue
		}
		bundle = append(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Leaf.Raw})...)
		if serving == nil || now.Sub(issuedAt(certificate)) >= settle {
			serving = certificate
		}
	}
	return serving, bundle
}

// decodeCertificate returns nil for one that is damaged, expired, or for another host.
func decodeCertificate(data []byte, host string, now time.Time) *tls.Certificate {
	certificate, err := tls.X509KeyPair(data, data)
	if err != nil || now.After(certificate.Leaf.NotAfter) || certificate.Leaf.VerifyHostname(host) != nil {
		return nil
	}
	return &certificate
}

func issuedAt(certificate *tls.Certificate) time.Time {
	return certificate.Leaf.NotBefore.Add(backdate)
}

func issue(host string, lifetime time.Duration, now time.Time) ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "lastcall webhook"},
		DNSNames:              []string{host},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(lifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
		IsCA:                  true,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})...), err
}
