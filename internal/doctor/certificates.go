package doctor

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/certs"
)

func (e *exam) certificates(ctx context.Context) {
	for _, a := range e.node.Addresses {
		if bound, err := e.resolve(ctx, a.Listen); err == nil && !onlyLoopback(bound) && (!a.Encrypted || !a.Authenticated) {
			e.report(Warning, "Unless you trust the whole network, use --certs-dir from `terrace certs init`, with both tls and auth on every listener.",
				"%s %s is open to the network without TLS or without logins", a.Flag, a.Listen)
		}
	}
	dir := e.node.CertsDir
	if dir == "" {
		e.okIfSilent("there are none, and every listener is on loopback")
		return
	}
	keyring, err := certs.Open(dir, certs.Options{Log: zerolog.Nop()})
	if err != nil {
		e.report(Failure, "Copy this node's directory from `terrace certs init`, `issue` or `renew` to --certs-dir. "+
			"TERRACE_CERTS_DIR sets that too, and wins over --config.", "%v", err)
		return
	}
	for _, expiry := range keyring.Expiries() {
		detail := fmt.Sprintf("%s expires at %s", expiry.File, expiry.At.Format(time.RFC3339))
		if time.Now().After(expiry.RenewFrom) {
			e.report(Warning, "Put a new one in "+dir+", where a running node takes it up. `terrace certs renew` makes a tls.crt.", "%s", detail)
		} else {
			e.ok("%s", detail)
		}
	}
	for _, a := range e.node.Addresses {
		if host := hostOf(a.Advertised); a.Kafka && a.Encrypted && !keyring.Covers(host) {
			e.report(Failure, fmt.Sprintf("Run `terrace certs renew --node %d=%s`, adding the node's other hosts after commas.", e.node.NodeID, host),
				"clients of %s will refuse the certificate, which lacks the advertised host %s", a.Flag, host)
		}
	}
	files, _ := os.ReadDir(dir) // Its certificates have just been read.
	for _, file := range files {
		path := filepath.Join(dir, file.Name())
		if info, err := os.Stat(path); err == nil && filepath.Ext(path) == ".key" && info.Mode()&0o007 != 0 {
			e.report(Warning, "Run `chmod 600 "+path+"`.", "every user of this machine may read %s", path)
		}
	}
}
