package main

import (
	"context"
	"crypto/tls"
	"fmt"
	stdlog "log"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/rs/zerolog"

	"github.com/lastcall/lastcall/controlplane/internal/keysecret"
	"github.com/lastcall/lastcall/controlplane/internal/metrics"
)

func healthServer(address string, ready func() bool, m *metrics.Metrics, log zerolog.Logger) *http.Server {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.Registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !ready() {
			http.Error(w, "not ready", http.StatusServiceUnavailable)
		}
	})
	return newServer(address, mux, log)
}

func webhookServer(address string, handler http.Handler, certificate *keysecret.Certificate, log zerolog.Logger) *http.Server {
	mux := http.NewServeMux()
	mux.Handle("POST /inject", handler)
	mux.Handle("POST /warn", handler)
	server := newServer(address, mux, log)
	server.TLSConfig = &tls.Config{GetCertificate: certificate.Get, MinVersion: tls.VersionTLS12}
	// HTTP/1.1 alone lets us end a client's connection reuse before we go away.
	server.Protocols = new(http.Protocols)
	server.Protocols.SetHTTP1(true)
	return server
}

func newServer(address string, handler http.Handler, log zerolog.Logger) *http.Server {
	return &http.Server{
		Addr:           address,
		Handler:        handler,
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   10 * time.Second,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 16 << 10,
		ErrorLog:       stdlog.New(log.Sample(&zerolog.BurstSampler{Burst: 5, Period: time.Minute}), "", 0),
	}
}

// serve goes on for delay after ctx ends, because a Service takes a moment to stop sending to us.
func serve(ctx context.Context, server *http.Server, delay time.Duration) error {
	// Closing idle connections would race with the next request. Asking the client to close does not.
	handler := server.Handler
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if ctx.Err() != nil {
			w.Header().Set("Connection", "close")
		}
		handler.ServeHTTP(w, r)
	})
	failed := make(chan error, 1)
	go func() {
		if server.TLSConfig != nil {
			failed <- server.ListenAndServeTLS("", "")
		} else {
			failed <- server.ListenAndServe()
		}
	}()
	select {
	case err := <-failed:
		return fmt.Errorf("serving on %s: %w", server.Addr, err)
	case <-ctx.Done():
	}
	time.Sleep(delay)
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	_ = server.Shutdown(closing) // a straggler is no reason to exit with an error
	return nil
}
