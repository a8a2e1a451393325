package main

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"time"
)

// mockCloudSQL is what the real Cloud SQL proxy talks to, on loopback: the admin API on port 8300,
// and the instance project:region:instance, which answers HTTP to those with a certificate from that API.
func mockCloudSQL() {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(err)
	authority := &x509.Certificate{
		Subject: pkix.Name{CommonName: "project:instance"}, NotAfter: time.Now().Add(24 * time.Hour), IsCA: true,
		BasicConstraintsValid: true,
	}
	issue := func(subject *x509.Certificate, public crypto.PublicKey) (der, encoded []byte) {
		der, err := x509.CreateCertificate(rand.Reader, subject, authority, public, key)
		check(err)
		return der, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	}
	own, ownPEM := issue(authority, key.Public())

	api := http.NewServeMux()
	api.HandleFunc("GET /sql/v1beta4/projects/project/instances/instance/connectSettings", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"backendType": "SECOND_GEN", "databaseVersion": "POSTGRES_17", "region": "region",
			"ipAddresses": [{"type": "PRIMARY", "ipAddress": "127.0.0.1"}], "serverCaCert": {"cert": %q}}`, ownPEM)
	})
	api.HandleFunc("POST /sql/v1beta4/projects/project/instances/instance:generateEphemeralCert",
		func(w http.ResponseWriter, r *http.Request) {
			var request struct {
				PublicKey string `json:"public_key"`
			}
			check(json.NewDecoder(r.Body).Decode(&request))
			block, _ := pem.Decode([]byte(request.PublicKey))
			public, err := x509.ParsePKIXPublicKey(block.Bytes)
			check(err)
			_, issued := issue(&x509.Certificate{Subject: pkix.Name{CommonName: "client"}, NotAfter: authority.NotAfter}, public)
			fmt.Fprintf(w, `{"ephemeralCert": {"cert": %q}}`, issued)
		})
	serve("127.0.0.1:8300", api)

	clients := x509.NewCertPool()
	clients.AppendCertsFromPEM(ownPEM)
	instance := tls.NewListener(listen("127.0.0.1:3307"), &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{own}, PrivateKey: key}}, ClientAuth: tls.RequireAndVerifyClientCert,
		ClientCAs: clients,
	})
	check((&http.Server{
		Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), ReadHeaderTimeout: time.Minute,
	}).Serve(instance))
}
