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
)

const (
	// reloadInterval spaces the readings of the directory. Reading sees every way of changing a
	// file, also a swap of symbolic links or a write through a network file system.
	reloadInterval = 2 * time.Second
	warningPeriod  = time.Hour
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
	k.warnOfExpiry()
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

func (k *Keyring) warnOfExpiry() {
	if time.Since(k.watch.expiryLogged) < warningPeriod {
		return
	}
	for _, expiry := range k.Expiries() {
		if time.Now().After(expiry.RenewFrom) {
			k.watch.expiryLogged = time.Now()
			k.log.Warn().Str("file", filepath.Join(k.dir, expiry.File)).Time("expires", expiry.At).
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
