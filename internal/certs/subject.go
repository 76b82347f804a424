// Package certs makes a cluster's certificates, and turns a directory of them into TLS settings
// that follow the files as they change.
//
// One authority signs the certificates of nodes, operators and users. Only a node's may serve, and
// only a node's is let in by NodeServer. What an Authority writes is on disk when its call returns.
// A Keyring is safe for concurrent use; an Authority's directory has one writer at a time.
package certs

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// Kind is what a certificate's holder is to the cluster.
type Kind string

// The kinds of holder.
const (
	Node     Kind = "node"
	Operator Kind = "operator"
	User     Kind = "user"
)

// NodeName is a host name in every node's certificate and in no other. Nodes expect it of each
// other, so they need not know by which name or address a peer is reached.
const NodeName = "node.terrace.invalid"

// organization marks version 1 of the way in which a certificate names its holder:
//
//	O   Terrace
//	OU  node, operator or user
//	CN  the node's ID, the operator's name, tenant/user or tenant/namespace/user
const organization = "Terrace"

var (
	nodeID     = regexp.MustCompile(`^(0|[1-9][0-9]{0,9})$`)
	tenantName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,62}$`)
	holderName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@+|:-]{0,127}$`)
)

// Subject is the holder of a certificate.
type Subject struct {
	Kind Kind `json:"kind"`
	// Tenant is a user's. So is Namespace, if the certificate binds its connections to one.
	Tenant    string `json:"tenant,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"` // A node's is its ID.
	// Issued is rounded down to the second. A renewal keeps an operator's or a user's, so that it
	// cannot bring back a certificate that the deletion of its holder has ended.
	Issued  time.Time `json:"issued"`
	Expires time.Time `json:"expires"`
}

// ParseSubject reads a node's ID, an operator's name, tenant/user or tenant/namespace/user.
func ParseSubject(kind Kind, text string) (Subject, error) {
	s := Subject{Kind: kind, Name: strings.TrimSpace(text)}
	if tenant, name, found := strings.Cut(s.Name, "/"); found && kind == User {
		s.Tenant, s.Name = strings.ToLower(tenant), name
		if namespace, name, found := strings.Cut(name, "/"); found && namespace != "" {
			s.Namespace, s.Name = strings.ToLower(namespace), name
		}
	}
	if err := s.check(); err != nil {
		return Subject{}, fmt.Errorf("%s %q: %w", kind, text, err)
	}
	return s, nil
}

func (s Subject) check() error {
	switch {
	case s.Kind != Node && s.Kind != Operator && s.Kind != User:
		return errors.New("the kinds are node, operator and user")
	case s.Kind == Node && !nodeID.MatchString(s.Name):
		return errors.New("a node is named by its --node-id, a number")
	case s.Kind == User && (!tenantName.MatchString(s.Tenant) || s.Namespace != "" && !tenantName.MatchString(s.Namespace)):
		return errors.New("write tenant/user or tenant/namespace/user, such as acme/alice")
	case !holderName.MatchString(s.Name):
		return errors.New("a name has up to 128 letters, digits and ._@+|:-, and begins with a letter or digit")
	}
	return nil
}

func (s Subject) String() string { return string(s.Kind) + " " + s.commonName() }

func (s Subject) commonName() string { return path.Join(s.Tenant, s.Namespace, s.Name) }

// dir is the subject's place under an authority's root.
func (s Subject) dir() string {
	name := s.Name
	if s.Namespace != "" {
		name += "~" + s.Namespace
	}
	return filepath.Join(string(s.Kind)+"s", s.Tenant, name)
}

func (s Subject) pkixName() pkix.Name {
	return pkix.Name{Organization: []string{organization}, OrganizationalUnit: []string{string(s.Kind)}, CommonName: s.commonName()}
}

// SubjectOf returns who is at the other end of a connection. It reports false unless that end gave
// a certificate which the cluster's authority signed. The state may be nil.
func SubjectOf(state *tls.ConnectionState) (Subject, bool) {
	if state == nil || len(state.VerifiedChains) == 0 {
		return Subject{}, false
	}
	s, err := subjectIn(state.VerifiedChains[0][0])
	return s, err == nil
}

func subjectIn(certificate *x509.Certificate) (Subject, error) {
	name := certificate.Subject
	if len(name.Organization) != 1 || name.Organization[0] != organization || len(name.OrganizationalUnit) != 1 {
		return Subject{}, fmt.Errorf("the certificate of %q names no node, operator or user: make one with `terrace certs issue`", name)
	}
	s, err := ParseSubject(Kind(name.OrganizationalUnit[0]), name.CommonName)
	s.Issued, s.Expires = certificate.NotBefore.Add(backdating), certificate.NotAfter
	return s, err
}
