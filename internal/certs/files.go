package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"
)

// The files of a holder's directory, all PEM. The first three have the names that Kubernetes gives
// to a TLS secret's. The others are optional, and for nodes.
const (
	authorityFile = "ca.crt"
	ownPair       = "tls"    // tls.crt and tls.key.
	publicPair    = "public" // Shown to clients that ask for one of its names.
	etcdPair      = "etcd"   // Shown to an external etcd.
	etcdAuthority = "etcd-ca.crt"

	authorityDir  = "authority"
	authorityPair = "ca"

	certificateSuffix = ".crt"
	keySuffix         = ".key"

	maxFileBytes = 1 << 20

	privateDirMode  = 0o700
	keyMode         = 0o600
	certificateMode = 0o644
)

// readPEM returns a file's blocks in clean form. It refuses a file that ends inside a block, which
// the decoders of the standard library would take for a shorter chain.
func readPEM(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than %d KiB", path, maxFileBytes>>10)
	}
	text = bytes.ReplaceAll(text, []byte("\ufeff"), nil)
	var clean []byte
	blocks := 0
	block, rest := pem.Decode(text)
	for ; block != nil; block, rest = pem.Decode(rest) {
		clean = append(clean, pem.EncodeToMemory(block)...)
		blocks++
	}
	if blocks == 0 || blocks != bytes.Count(text, []byte("-----BEGIN")) || bytes.HasPrefix(bytes.TrimSpace(rest), []byte("-")) {
		return nil, fmt.Errorf("%s is cut short, or is not in PEM form", path)
	}
	return clean, nil
}

func readCertificates(path string) ([]*x509.Certificate, error) {
	text, err := readPEM(path)
	if err != nil {
		return nil, err
	}
	var all []*x509.Certificate
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("%s holds something other than certificates: %w", path, err)
		}
		all = append(all, certificate)
	}
	return all, nil
}

// readPair reads name.crt and name.key, and requires the certificate to be valid at this moment.
func readPair(dir, name string) (*tls.Certificate, error) {
	path := filepath.Join(dir, name)
	chain, err := readPEM(path + certificateSuffix)
	if err != nil {
		return nil, err
	}
	key, err := readPEM(path + keySuffix)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, fmt.Errorf("%s and %s are not a certificate and its unencrypted key: %w", path+certificateSuffix, name+keySuffix, err)
	}
	switch now := time.Now(); {
	case now.After(pair.Leaf.NotAfter):
		return nil, fmt.Errorf("%s expired at %s: renew it", path+certificateSuffix, pair.Leaf.NotAfter.Format(time.RFC3339))
	case now.Before(pair.Leaf.NotBefore):
		return nil, fmt.Errorf("%s is not valid until %s: check this machine's clock", path+certificateSuffix, pair.Leaf.NotBefore.Format(time.RFC3339))
	}
	return &pair, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, os.ErrNotExist)
}

func encodeCertificates(chain ...[]byte) []byte {
	var text []byte
	for _, der := range chain {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	return text
}

// encodeKey writes PKCS #8, the one form that Java reads too.
func encodeKey(key any) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}

// replaceFile is atomic and durable.
func replaceFile(path string, data []byte, mode os.FileMode) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".new-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(data)
	if err := errors.Join(err, file.Chmod(mode), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

// createDir makes root/name with all its files or not at all, and fails if that holds anything.
func createDir(root, name string, files map[string][]byte) error {
	path := filepath.Join(root, name)
	if err := os.MkdirAll(filepath.Dir(path), privateDirMode); err != nil {
		return err
	}
	staged, err := os.MkdirTemp(root, ".new-*")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staged)
	for file, data := range files {
		mode := os.FileMode(certificateMode)
		if filepath.Ext(file) == keySuffix {
			mode = keyMode
		}
		if err := replaceFile(filepath.Join(staged, file), data, mode); err != nil {
			return err
		}
	}
	err = os.Rename(staged, path)
	for ; err == nil && name != "."; name = filepath.Dir(name) {
		err = syncDir(filepath.Dir(filepath.Join(root, name)))
	}
	return err
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
