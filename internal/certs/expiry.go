package certs

import (
	"crypto/tls"
	"crypto/x509"
	"maps"
	"slices"
	"time"
)

// A certificate is warned of in the last third of its life, and at most expiryNotice before its end.
const expiryNotice = 30 * 24 * time.Hour

// Expiry is when the certificate in use from one file ends.
type Expiry struct {
	File string
	At   time.Time
	// RenewFrom is when a node begins to warn of it.
	RenewFrom time.Time
}

// Expiries lists the files in use, by name.
func (k *Keyring) Expiries() (all []Expiry) {
	files := k.current.Load().inUse()
	for _, file := range slices.Sorted(maps.Keys(files)) {
		c := longestLived(files[file])
		all = append(all, Expiry{file, c.NotAfter, c.NotAfter.Add(-min(expiryNotice, c.NotAfter.Sub(c.NotBefore)/3))})
	}
	return all
}

// inUse lists the certificates by the file that each came from.
func (c *keys) inUse() map[string][]*x509.Certificate {
	files := map[string][]*x509.Certificate{authorityFile: c.authorities.certificates}
	if c.etcdAuthorities.pool != nil {
		files[etcdAuthority] = c.etcdAuthorities.certificates
	}
	for name, pair := range map[string]*tls.Certificate{ownPair: c.own, publicPair: c.public, etcdPair: c.etcd} {
		if pair != nil {
			files[name+certificateSuffix] = []*x509.Certificate{pair.Leaf}
		}
	}
	return files
}

// longestLived stands for a file: of two authorities, the one that expires first is on its way out.
func longestLived(certificates []*x509.Certificate) *x509.Certificate {
	return slices.MaxFunc(certificates, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
}
