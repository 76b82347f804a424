package certs

import (
	"maps"
	"slices"
	"time"
)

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
