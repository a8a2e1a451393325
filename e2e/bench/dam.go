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

// dam stands between the controlplane and the API server. It notes when it hands a pod update over,
// and can hold back either those updates or all other requests.
type dam struct {
	httputil.ReverseProxy
	updates, requests sync.RWMutex
	handedOver        atomic.Pointer[time.Time]
}

func newDam(config *rest.Config) *dam {
	d := &dam{}
	d.Rewrite = func(r *httputil.ProxyRequest) {
		d.requests.RLock()
		defer d.requests.RUnlock()
		r.SetURL(must(url.Parse(config.Host)))
	}
	d.Transport, d.FlushInterval, d.ErrorLog = must(rest.TransportFor(config)), -1, log.New(io.Discard, "", 0)
	d.ModifyResponse = func(response *http.Response) error {
		if request := response.Request.URL; strings.HasSuffix(request.Path, "/pods") && request.Query().Has("watch") {
			response.Body = d.reservoir(response.Body)
		}
		return nil
	}
	return d
}

func (d *dam) lastUpdate() time.Time { return *d.handedOver.Load() }

// reservoir keeps reading while it is held, or the API server would drop the watch as too slow.
func (d *dam) reservoir(source io.ReadCloser) io.ReadCloser {
	chunks := make(chan []byte, 1<<16)
	go func() {
		defer close(chunks)
		defer source.Close()
		for buffer := make([]byte, 32<<10); ; {
			n, err := source.Read(buffer)
			if chunks <- bytes.Clone(buffer[:n]); err != nil {
				return
			}
		}
	}()
	out, in := io.Pipe()
	go func() {
		defer in.Close()
		for chunk := range chunks {
			d.updates.RLock()
			d.handedOver.Store(new(time.Now()))
			_, _ = in.Write(chunk)
			d.updates.RUnlock()
		}
	}()
	return out
}
