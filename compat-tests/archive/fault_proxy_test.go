package archive

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/terrace/terrace/compat-tests/harness"
)

type fault int

const (
	faultNone fault = iota
	faultSlowDown
	faultCutBody
	faultLostReply
	faultDelay
)

// faultsInTurn are what the first requests of each kind meet. A driver retries more often than that.
var faultsInTurn = []fault{faultSlowDown, faultCutBody, faultLostReply, faultDelay}

// faultProxy stands before an S3 server. Only requests about segments meet its faults.
type faultProxy struct {
	url     string
	forward *httputil.ReverseProxy

	mu   sync.Mutex
	down bool
	seen map[string]int // By kind of request.
}

func startFaultProxy(t *testing.T, endpoint string) *faultProxy {
	target, err := url.Parse(endpoint)
	harness.Check(t, "parsing the endpoint", err)
	transport := &http.Transport{DisableCompression: true}
	t.Cleanup(transport.CloseIdleConnections)
	p := &faultProxy{seen: map[string]int{}, forward: &httputil.ReverseProxy{
		// The Host header stays, since it is signed.
		Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = target.Scheme, target.Host },
		Transport: transport, ErrorLog: log.New(io.Discard, "", 0),
	}}
	server := httptest.NewServer(p)
	t.Cleanup(server.Close)
	p.url = server.URL
	return p
}

// faultKindOf is such as "GET .idx" or "PUT .log uploadId".
func faultKindOf(r *http.Request) string {
	kind := r.Method + " " + path.Ext(r.URL.Path)
	for _, parameter := range []string{"uploads", "uploadId"} {
		if r.URL.Query().Has(parameter) {
			kind += " " + parameter
		}
	}
	return kind
}

func (p *faultProxy) next(r *http.Request) fault {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.down {
		return faultSlowDown
	}
	if !strings.Contains(r.URL.Path, "/topics/") {
		return faultNone
	}
	kind := faultKindOf(r)
	if p.seen[kind]++; p.seen[kind] > len(faultsInTurn) {
		return faultNone
	}
	return faultsInTurn[p.seen[kind]-1]
}

func (p *faultProxy) setDown(down bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.down = down
}

// metEveryFault reports that of a kind of request.
func (p *faultProxy) metEveryFault(kind string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.seen[kind] >= len(faultsInTurn)
}

func (p *faultProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch p.next(r) {
	case faultSlowDown:
		_, _ = io.Copy(io.Discard, r.Body)
		w.WriteHeader(http.StatusServiceUnavailable)
		_, _ = io.WriteString(w, `<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>`)
	case faultCutBody:
		p.cut(w, r)
	case faultLostReply:
		p.forward.ServeHTTP(httptest.NewRecorder(), r)
		panic(http.ErrAbortHandler)
	case faultDelay:
		time.Sleep(50 * time.Millisecond)
		fallthrough
	case faultNone:
		p.forward.ServeHTTP(w, r)
	}
}

// cut passes on half of a request's body. Half of a read's reply ends cleanly, as if it were all.
func (p *faultProxy) cut(w http.ResponseWriter, r *http.Request) {
	r.Body = io.NopCloser(io.LimitReader(r.Body, r.ContentLength/2))
	reply := httptest.NewRecorder()
	p.forward.ServeHTTP(reply, r)
	if r.Method != http.MethodGet {
		panic(http.ErrAbortHandler)
	}
	for name, values := range reply.Header() {
		if name != "Content-Length" {
			w.Header()[name] = values
		}
	}
	w.WriteHeader(reply.Code)
	_, _ = w.Write(reply.Body.Bytes()[:reply.Body.Len()/2])
}
