package main

import (
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
)

// gate stands between the controlplane and the API server. It notes when it hands a pod update over,
// and can hold back either those updates or all other requests.
type gate struct {
	*httputil.ReverseProxy
	updates, requests sync.RWMutex
	handedOver        atomic.Pointer[time.Time]
}

func proxyTo(config *rest.Config) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.SetURL(must(url.Parse(config.Host))) },
		Transport:     must(rest.TransportFor(config)),
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
	}
}

func newGate(config *rest.Config) *gate {
	g := &gate{ReverseProxy: proxyTo(config)}
	rewrite := g.Rewrite
	g.Rewrite = func(r *httputil.ProxyRequest) {
		g.requests.RLock()
		defer g.requests.RUnlock()
		rewrite(r)
	}
	g.ModifyResponse = func(response *http.Response) error {
		if request := response.Request.URL; strings.HasSuffix(request.Path, "/pods") && request.Query().Has("watch") {
			response.Body = g.buffered(response.Body)
		}
		return nil
	}
	return g
}

func (g *gate) lastUpdate() time.Time { return *g.handedOver.Load() }

// buffered keeps reading while it is held, or the API server would drop the watch as too slow.
func (g *gate) buffered(source io.ReadCloser) io.ReadCloser {
	chunks := make(chan []byte, 1<<16)
	go func() {
		defer close(chunks)
		defer source.Close()
		buffer := make([]byte, 32<<10)
		for {
			n, err := source.Read(buffer)
			chunks <- bytes.Clone(buffer[:n])
			if err != nil {
				return
			}
		}
	}()
	out, in := io.Pipe()
	go func() {
		defer in.Close()
		for chunk := range chunks {
			g.updates.RLock()
			g.handedOver.Store(new(time.Now()))
			_, _ = in.Write(chunk)
			g.updates.RUnlock()
		}
	}()
	return out
}
