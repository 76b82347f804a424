package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
)

func gauge(t *testing.T, metrics *prometheus.Registry, name, file string) float64 {
	t.Helper()
	families, err := metrics.Gather()
	must(t, err)
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			if family.GetName() == name && (file == "" || metric.GetLabel()[0].GetValue() == file) {
				return metric.GetGauge().GetValue()
			}
		}
	}
	t.Fatalf("there is no %s for %q", name, file)
	return 0
}

func TestABadFileKeepsTheLastGoodCertificate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, metrics := newAuthority(t), prometheus.NewRegistry()
		k, err := Open(a.file(node1, ""), Options{Metrics: metrics})
		must(t, err)
		copied, err := k.CopyTo(filepath.Join(t.TempDir(), "tls"))
		must(t, err)
		go k.Watch(t.Context())
		server, client := k.NodeServer(), a.keyring(t, node2).NodeClient()
		expect := func(when string, expires time.Time, failing float64) {
			t.Helper()
			time.Sleep(reloadInterval)
			synctest.Wait()
			_, state, err := meet(server, client)
			must(t, err)
			pair, err := tls.LoadX509KeyPair(copied.PairFile, copied.PairFile)
			must(t, err)
			got := fmt.Sprint(state.PeerCertificates[0].NotAfter.Unix(), pair.Leaf.NotAfter.Unix(),
				int64(gauge(t, metrics, "terrace_certs_expiry_timestamp_seconds", "tls.crt")), gauge(t, metrics, "terrace_certs_reload_failing", ""))
			if want := fmt.Sprint(expires.Unix(), expires.Unix(), expires.Unix(), failing); got != want {
				t.Errorf("%s: shown, copied and reported expiry, and failing, are %s, want %s", when, got, want)
			}
		}
		first := time.Now().Add(DefaultLifetime)
		expect("at first", first, 0)

		good, authority := read(t, a.file(node1, "tls.crt")), read(t, a.file(node1, "ca.crt"))
		for when, bad := range map[string]struct {
			file string
			text []byte
		}{
			"empty":                    {"tls.crt", nil},
			"half written":             {"tls.crt", good[:len(good)/2]},
			"ahead of its key":         {"tls.crt", read(t, a.file(node2, "tls.crt"))},
			"half of a bundle":         {"ca.crt", slices.Concat(authority, authority[:100])},
			"the start of a bundle":    {"ca.crt", slices.Concat(authority, authority[:4])},
			"another authority":        {"ca.crt", read(t, newAuthority(t).file(node1, "ca.crt"))},
			"not a key":                {"tls.key", []byte("key")},
			"larger than a file's cap": {"tls.crt", bytes.Repeat(good, maxFileBytes/len(good)+1)},
		} {
			path := a.file(node1, bad.file)
			before := read(t, path)
			write(t, path, bad.text)
			expect(when, first, 1)
			write(t, path, before)
		}
		must(t, os.Rename(a.file(node1, "tls.key"), a.file(node1, "away")))
		expect("missing", first, 1)
		must(t, os.Rename(a.file(node1, "away"), a.file(node1, "tls.key")))

		_, err = a.Renew(time.Second, Request{Subject: node1})
		must(t, err)
		expect("expired", first, 1)
		renewed, err := a.Renew(2*DefaultLifetime, Request{Subject: node1})
		must(t, err)
		expect("renewed", renewed[0].Expires, 0)

		must(t, copied.Close())
		if exists(copied.PairFile) {
			t.Error("the copy of the key outlives Close")
		}
	})
}

func TestExpiryIsWarnedOfAndEndsLogins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, log, issued := newAuthority(t), &bytes.Buffer{}, time.Now()
		k, err := Open(a.file(node1, ""), Options{Log: zerolog.New(log)})
		must(t, err)
		client := a.client(t, alice, true)
		warningsAfter := func(wait time.Duration) int {
			time.Sleep(wait)
			ctx, cancel := context.WithTimeout(t.Context(), 3*reloadInterval)
			defer cancel()
			k.Watch(ctx)
			return strings.Count(log.String(), "near its end")
		}
		if early, late := warningsAfter(DefaultLifetime-expiryNotice-time.Hour), warningsAfter(time.Hour); early != 0 || late != 1 {
			t.Errorf("got %d and then %d warnings, want 0 and 1:\n%s", early, late, log)
		}

		time.Sleep(expiryNotice)
		_, err = Open(a.file(node1, ""), Options{})
		wantMessage(t, err, "expired at")
		_, err = a.Renew(DefaultLifetime, Request{Subject: node1}, Request{Subject: alice})
		must(t, err)
		k.reload()
		_, _, err = meet(k.Server(), client)
		wantMessage(t, err, "expired")
		state, _, err := meet(k.Server(), a.client(t, alice, true))
		if got, _ := SubjectOf(&state); err != nil || !got.Issued.Equal(issued) {
			t.Errorf("after a renewal: got %+v, %v, want the first time of issue", got, err)
		}
	})
}
