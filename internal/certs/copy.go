package certs

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// Copy is a node's last good certificate in files, for a library that takes nothing but paths and
// would otherwise read what is half written.
type Copy struct {
	// PairFile holds the certificate and its key, so that both change at once.
	PairFile        string
	AuthoritiesFile string

	keyring *Keyring
	written map[string][]byte
}

// CopyTo keeps a copy in dir, which it takes for its own, until Close.
func (k *Keyring) CopyTo(dir string) (*Copy, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	c := &Copy{
		PairFile: filepath.Join(dir, "pair.pem"), AuthoritiesFile: filepath.Join(dir, authorityFile),
		keyring: k, written: map[string][]byte{},
	}
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, privateDirMode), c.update(k.current.Load())); err != nil {
		return nil, err
	}
	k.copies[c] = struct{}{}
	return c, nil
}

// Close deletes the copy.
func (c *Copy) Close() error {
	c.keyring.mu.Lock()
	defer c.keyring.mu.Unlock()
	delete(c.keyring.copies, c)
	return os.RemoveAll(filepath.Dir(c.PairFile))
}

func (c *Copy) update(current *keys) error {
	key, err := encodeKey(current.own.PrivateKey)
	if err != nil {
		return err
	}
	var authorities []byte
	for _, certificate := range current.authorities.certificates {
		authorities = append(authorities, encodeCertificates(certificate.Raw)...)
	}
	pair := append(encodeCertificates(current.own.Certificate...), key...)
	for path, text := range map[string][]byte{c.PairFile: pair, c.AuthoritiesFile: authorities} {
		if bytes.Equal(text, c.written[path]) {
			continue
		}
		if err := replaceFile(path, text, keyMode); err != nil {
			return fmt.Errorf("copying the certificate to %s: %w", filepath.Dir(path), err)
		}
		c.written[path] = text
	}
	return nil
}
