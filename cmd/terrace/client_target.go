package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/certs"
)

const (
	defaultServer  = "http://127.0.0.1:9680"
	serverVariable = "TERRACE_SERVER"

	certsDirFlag = "certs-dir"
	tokenFlag    = "token"
)

// target is the node that a command calls, and who it calls as.
type target struct {
	url   string
	tls   *tls.Config // Nil for the system's authorities, and no certificate.
	token string
}

func addTargetFlags(root *cobra.Command) {
	root.PersistentFlags().String("server", "", "a node's HTTP `URL` (default $"+serverVariable+", else "+defaultServer+")")
	root.PersistentFlags().String(certsDirFlag, "",
		"an operator's or user's `directory` from terrace certs; with a token, ca.crt is enough (default $"+variableOf(certsDirFlag)+")")
	root.PersistentFlags().String(tokenFlag, "",
		"an API or OIDC `token`, used in place of a certificate (default $"+variableOf(tokenFlag)+", which ps does not show)")
}

func targetOf(cmd *cobra.Command) (target, error) {
	server := cmp.Or(flagOrVariable(cmd, "server"), strings.TrimPrefix(defaultServer, "http://"))
	return newTarget(server, flagOrVariable(cmd, certsDirFlag), flagOrVariable(cmd, tokenFlag))
}

func newTarget(server, dir, token string) (target, error) {
	to := target{token: strings.TrimPrefix(token, "\ufeff")}
	if !strings.Contains(server, "://") {
		server = "http" + when(dir != "" || to.token != "", "s") + "://" + server
	}
	u, err := url.Parse(server)
	if err != nil || u.Host == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https" {
		return to, errors.New("--server or " + serverVariable + " must be a node's HTTP address, such as " + defaultServer)
	}
	to.url = strings.TrimSuffix(server, "/")
	switch {
	case strings.ContainsFunc(to.token, func(r rune) bool { return r <= ' ' || r > '~' }):
		return to, errors.New("--token or " + variableOf(tokenFlag) + " holds a space or an odd character: give the token alone")
	case u.Scheme == "http" && to.token != "" && !isLoopback(u.Hostname()):
		return to, fmt.Errorf("the token would cross the network to %s unencrypted: use https://", u.Host)
	case u.Scheme == "https" && dir != "":
		if to.tls, err = certs.Client(dir, to.token == ""); err != nil {
			return to, fmt.Errorf("--certs-dir: %w", err)
		}
	}
	return to, nil
}

func isLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// remedyFor says what to do about a request that got no answer.
func remedyFor(err error) string {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, misnamed := errors.AsType[x509.HostnameError](err)
	_, plain := errors.AsType[tls.RecordHeaderError](err)
	failure, _ := errors.AsType[*net.OpError](err)
	switch {
	case misnamed:
		return "call the node by a name in its certificate, or add this one with `terrace certs renew --node`"
	case untrusted:
		return "name a directory with this cluster's ca.crt in --certs-dir, and check that the node's certificate has not expired"
	case plain:
		return "the node has no TLS there, so name it with http:// in --server"
	case failure != nil && failure.Op == "remote error":
		return "the node refused the certificate in --certs-dir, which must be of this cluster's authority"
	}
	return "start a node with `terrace serve`, or name its HTTP address with --server"
}
