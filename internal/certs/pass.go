package certs

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

const (
	// A pass is a JWT of this type, signed by a node's key, with that node's certificates in x5c.
	// Its issuer and audience are names of clusters.
	passType = "terrace-replication-v1"
	// PassLifetime is also how far apart two clusters' clocks may be.
	PassLifetime = 5 * time.Minute
)

var passAlgorithms = []jose.SignatureAlgorithm{jose.ES256, jose.ES384, jose.ES512, jose.EdDSA, jose.PS256}

// Pass returns proof, for one other cluster and for a few minutes, that its bearer is a node of this one.
func (k *Keyring) Pass(from, to string, now time.Time) (string, error) {
	own := k.current.Load().own
	chain := make([]string, len(own.Certificate))
	for i, der := range own.Certificate {
		chain[i] = base64.StdEncoding.EncodeToString(der)
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: algorithmOf(own), Key: own.PrivateKey},
		new(jose.SignerOptions).WithType(passType).WithHeader("x5c", chain))
	if err != nil {
		return "", fmt.Errorf("signing with the node's key: %w", err)
	}
	claims := jwt.Claims{Issuer: from, Audience: jwt.Audience{to}, IssuedAt: jwt.NewNumericDate(now), Expiry: jwt.NewNumericDate(now)}
	return jwt.Signed(signer).Claims(claims).Serialize()
}

func algorithmOf(pair *tls.Certificate) jose.SignatureAlgorithm {
	switch key := pair.Leaf.PublicKey.(type) {
	case *ecdsa.PublicKey:
		return map[elliptic.Curve]jose.SignatureAlgorithm{
			elliptic.P256(): jose.ES256, elliptic.P384(): jose.ES384, elliptic.P521(): jose.ES512,
		}[key.Curve]
	case ed25519.PublicKey:
		return jose.EdDSA
	}
	return jose.PS256
}

// Foreign is the authorities of another cluster.
type Foreign struct{ trust }

// ReadForeign returns the certificates in a file, such as another cluster's ca.crt, for ParseForeign.
func ReadForeign(path string) (string, error) {
	if _, err := readCertificates(path); err != nil { // So that a key given by mistake goes nowhere.
		return "", err
	}
	text, err := readPEM(path)
	return string(text), err
}

// ParseForeign takes certificates of authorities in PEM form, and nothing else.
func ParseForeign(text string) (*Foreign, error) {
	f := &Foreign{trust{pool: x509.NewCertPool()}}
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil || !certificate.IsCA {
			return nil, errors.New("it holds something other than the certificates of authorities")
		}
		f.certificates = append(f.certificates, certificate)
		f.pool.AddCert(certificate)
	}
	if len(f.certificates) == 0 {
		return nil, errors.New("it holds no certificate in PEM form")
	}
	return f, nil
}

// PEM returns the certificates, without any text that stood around them.
func (f *Foreign) PEM() (text string) {
	for _, certificate := range f.certificates {
		text += string(encodeCertificates(certificate.Raw))
	}
	return text
}

// Overlaps reports whether a node of either cluster could pass for one of the other.
func (f *Foreign) Overlaps(other *Foreign) bool {
	return slices.ContainsFunc(f.certificates, func(a *x509.Certificate) bool {
		return slices.ContainsFunc(other.certificates, func(b *x509.Certificate) bool {
			return slices.Equal(a.RawSubjectPublicKeyInfo, b.RawSubjectPublicKeyInfo)
		})
	})
}

// Own returns this cluster's authorities, as another would hold them.
func (k *Keyring) Own() *Foreign { return &Foreign{k.current.Load().authorities} }

// Client is for calling any node of that cluster, by any address. It shows no certificate.
func (f *Foreign) Client() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, ServerName: NodeName, RootCAs: f.pool, DynamicRecordSizingDisabled: true,
		VerifyConnection: func(state tls.ConnectionState) error { return requireNode(state.PeerCertificates[0]) },
	}
}

// CheckPass returns nil if a node of that cluster lately made the pass, with these two names.
func (f *Foreign) CheckPass(pass, from, to string, now time.Time) error {
	token, err := jwt.ParseSigned(pass, passAlgorithms)
	if err != nil {
		return errors.New("it is not a replication pass")
	}
	header := token.Headers[0]
	if kind := header.ExtraHeaders[jose.HeaderType]; kind != passType {
		return fmt.Errorf("its type is %.40q, and this release takes %s", fmt.Sprint(kind), passType)
	}
	chains, err := header.Certificates(x509.VerifyOptions{Roots: f.pool, DNSName: NodeName, CurrentTime: now})
	if err == nil {
		err = requireNode(chains[0][0])
	}
	if err != nil {
		return err
	}
	var claims jwt.Claims
	if err := token.Claims(chains[0][0].PublicKey, &claims); err != nil {
		return err
	}
	if claims.Expiry == nil {
		return errors.New("it never expires")
	}
	return claims.ValidateWithLeeway(jwt.Expected{Issuer: from, AnyAudience: jwt.Audience{to}, Time: now}, PassLifetime)
}
