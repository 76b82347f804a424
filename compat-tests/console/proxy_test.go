package console

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/terrace/terrace/compat-tests/harness"
)

// proxy shows the operator's certificate with every request, as a browser that has it does. Each reply passes through edit.
func (w *world) proxy(t *testing.T, edit func(r *http.Response, body []byte) []byte) (origin string) {
	target, err := url.Parse(w.console.URL())
	harness.Check(t, "reading the node's URL", err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = &http.Transport{TLSClientConfig: w.Certs.TLS(t, w.Certs.OperatorDir())}
	proxy.ModifyResponse = func(r *http.Response) error {
		original := r.Body
		defer original.Close()
		body, err := io.ReadAll(original)
		r.Body = io.NopCloser(bytes.NewReader(edit(r, body)))
		r.ContentLength = -1
		r.Header.Del("Content-Length")
		return err
	}
	server := httptest.NewServer(proxy)
	t.Cleanup(server.Close)
	return server.URL
}

// A certificate logs in unasked, so only the node's guard stands between another site and the API.
func certificate(t *testing.T, browser context.Context, w *world) {
	statuses := make(chan int, 1)
	origin := w.proxy(t, func(r *http.Response, body []byte) []byte {
		if r.Request.Method == http.MethodPost {
			statuses <- r.StatusCode
		}
		return body
	})
	b := openTab(t, browser, origin)
	run(b, chromedp.Navigate(origin+"/#/tenants"))
	b.see("operator:admin", "globex")

	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<!doctype html>") }))
	t.Cleanup(site.Close)
	other := openTab(t, browser, site.URL, origin)
	run(other, chromedp.Navigate(site.URL))
	run(other, chromedp.Evaluate[bool](script(`fetch($1, {method: "POST", mode: "no-cors", credentials: "include"}).then(() => true, () => true)`,
		origin+"/v1/namespaces/acme/prod/pause"), chromedp.EvalAwaitPromise))
	if len(statuses) == 0 || <-statuses != http.StatusForbidden || w.policy(t, "acme/prod", "writes.paused") != "off" {
		t.Error("another site's request was not refused by the node")
	}
	// An alert's link must work all the same.
	run(other, chromedp.Evaluate[bool](script(`document.body.append(Object.assign(document.createElement("a"), {href: $1, text: "alert"})) ?? true`,
		origin+"/#/tenants")))
	run(other, chromedp.Click(chromedp.CSS("a")))
	harness.Eventually(t, "the link to open the console", func(ctx context.Context) error {
		if !other.requested(origin + "/v1/usage") {
			return errors.New("the page has not asked for its figures")
		}
		return ctx.Err()
	})
	other.see("operator:admin", "globex")
}

// staged edits replies to show what a test cannot bring about in seconds: ten bad minutes, a partition of 20,000
// segments, a full local store, and markup in a topic's config, where the brokers refuse it.
func staged(t *testing.T, browser context.Context, w *world) {
	origin := w.proxy(t, func(r *http.Response, body []byte) []byte {
		switch path := r.Request.URL.Path; {
		case strings.HasSuffix(path, "/signals"):
			return badMinutes()
		case strings.HasSuffix(path, "/topics/orders"):
			return longTopic()
		case strings.HasSuffix(path, "/usage"):
			return allInTheLocalStore()
		}
		return body
	})
	b := openTab(t, browser, origin)
	run(b, chromedp.Navigate(origin))
	b.see("The disk of node 1 is 95% full; at this rate node 1 is full in 5 min", "The journal of node 1 takes 400 ms",
		"The metadata store does not answer", "acme/archived", "180 MiB")
	b.await(`[...document.querySelectorAll(".signal .badge")].map(e => e.textContent).join() === "act,act,ok,act"`)
	b.inspect("bad-minutes")
	b.use("Journal latency, lately. The arrow keys read earlier values.", strings.Repeat(kb.ArrowLeft, 20))
	b.see("node 1 2 ms")

	b.visit(prod+"/topics/orders", "retention.ms "+markup, "List 20,000")
	b.await(`document.querySelectorAll(".tiers rect:not(.lane)").length === 2`)
	b.inspect("long-topic")
}

type object = map[string]any

// badMinutes has a disk that fills by 1% a minute. In the last two, the journal is slow and the metadata store is away.
func badMinutes() []byte {
	const count, everyMs = 121, 5000
	var samples []object
	for i := range count {
		sample := object{
			"time_ms": firstOrder.UnixMilli() + int64(i*everyMs), "journal_seconds": 0.002, "meta_seconds": 0.001,
			"disk": object{"capacity_bytes": 1200 << 20, "free_bytes": (180 - i) << 20},
		}
		if (count-i)*everyMs < int(2*time.Minute.Milliseconds()) {
			sample["journal_seconds"] = 0.4
			delete(sample, "meta_seconds")
		}
		samples = append(samples, sample)
	}
	return encode(object{"every_seconds": everyMs / 1000, "nodes": []object{{"node": 1, "samples": samples}}, "backlog": []object{}})
}

func allInTheLocalStore() []byte {
	quotas := []object{{"key": "quota.hot-storage", "unit": "bytes", "used": 0, "limit": -1}}
	namespace := object{"name": "acme/archived", "hot_bytes": 0, "archive_bytes": 180 << 20, "state": "ok", "quotas": quotas}
	return encode(object{"namespaces": []object{namespace}, "tenants": []object{}})
}

func longTopic() []byte {
	const count, hot = 20_000, 1000
	segments := make([]object, count)
	for i := range segments {
		segments[i] = object{"base_offset": i, "end_offset": i + 1, "bytes": 1 << 20, "max_time_ms": 0, "tier": "cold"}
		if i >= count-hot {
			segments[i]["tier"] = "hot"
		}
	}
	return encode(object{
		"name": "orders", "configs": object{"retention.ms": markup}, "partition_count": 1, "hot_bytes": hot << 20, "cold_bytes": (count - hot) << 20,
		"partitions": []object{{"partition": 0, "broker": 1, "start_offset": 0, "end_offset": count, "segments": segments}},
	})
}

func encode(reply object) []byte {
	encoded, _ := json.Marshal(reply) // It has only strings and numbers.
	return encoded
}
