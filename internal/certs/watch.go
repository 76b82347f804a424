package certs

import (
	"context"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	// reloadInterval spaces the readings of the directory. Reading sees every way of changing a
	// file, also a swap of symbolic links or a write through a network file system.
	reloadInterval = 2 * time.Second
	// A certificate is warned of in the last third of its life, and at most expiryNotice before its end.
	expiryNotice  = 30 * 24 * time.Hour
	warningPeriod = time.Hour
)

// watchState keeps a lasting fault from filling the log.
type watchState struct {
	failing       atomic.Bool
	failure       string
	failureLogged time.Time
	expiryLogged  time.Time
}

// Watch follows the directory, and warns of certificates that near their end, until ctx ends.
func (k *Keyring) Watch(ctx context.Context) {
	ticker := time.NewTicker(reloadInterval)
	defer ticker.Stop()
	for {
		k.reload()
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func (k *Keyring) reload() {
	k.mu.Lock()
	defer k.mu.Unlock()
	old := k.current.Load()
	next, err := old.reread(k.dir)
	k.current.Store(next)
	for c := range k.copies {
		err = errors.Join(err, c.update(next))
	}
	before := old.inUse()
	for file, certificates := range next.inUse() {
		if !slices.EqualFunc(certificates, before[file], (*x509.Certificate).Equal) {
			k.log.Info().Str("file", filepath.Join(k.dir, file)).Time("expires", longestLived(certificates).NotAfter).Msg("reloaded a certificate")
		}
	}
	k.reportFailure(err)
	k.warnOfExpiry(next)
}

func (k *Keyring) reportFailure(err error) {
	w := &k.watch
	w.failing.Store(err != nil)
	if err == nil {
		w.failure = ""
	} else if err.Error() != w.failure || time.Since(w.failureLogged) >= warningPeriod {
		w.failure, w.failureLogged = err.Error(), time.Now()
		k.log.Error().Err(err).Msg("cannot reload a certificate, so the last good one stays in use")
	}
}

func (k *Keyring) warnOfExpiry(current *keys) {
	if time.Since(k.watch.expiryLogged) < warningPeriod {
		return
	}
	for file, certificates := range current.inUse() {
		certificate := longestLived(certificates)
		if time.Until(certificate.NotAfter) < min(expiryNotice, certificate.NotAfter.Sub(certificate.NotBefore)/3) {
			k.watch.expiryLogged = time.Now()
			k.log.Warn().Str("file", filepath.Join(k.dir, file)).Time("expires", certificate.NotAfter).
				Msg("a certificate is near its end, after which new connections fail: renew it")
		}
	}
}

func (k *Keyring) warnOfOpenKeys() {
	const othersAccess = 0o007
	for _, name := range []string{ownPair, publicPair, etcdPair} {
		path := filepath.Join(k.dir, name+keySuffix)
		if info, err := os.Stat(path); err == nil && info.Mode()&othersAccess != 0 {
			k.log.Warn().Str("file", path).Msg("every user of this machine may read a key: chmod 600 it")
		}
	}
}

var (
	expiryMetric = prometheus.NewDesc("terrace_certs_expiry_timestamp_seconds",
		"When the certificate in use from each file expires.", []string{"file"}, nil)
	failingMetric = prometheus.NewDesc("terrace_certs_reload_failing",
		"1 while a file in --certs-dir is bad and an older one stays in use, else 0.", nil, nil)
)

type collector struct{ keyring *Keyring }

func (collector) Describe(to chan<- *prometheus.Desc) {
	to <- expiryMetric
	to <- failingMetric
}

func (c collector) Collect(to chan<- prometheus.Metric) {
	for file, certificates := range c.keyring.current.Load().inUse() {
		to <- prometheus.MustNewConstMetric(expiryMetric, prometheus.GaugeValue, float64(longestLived(certificates).NotAfter.Unix()), file)
	}
	failing := 0.0
	if c.keyring.watch.failing.Load() {
		failing = 1
	}
	to <- prometheus.MustNewConstMetric(failingMetric, prometheus.GaugeValue, failing)
}
