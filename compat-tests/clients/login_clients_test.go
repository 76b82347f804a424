package clients

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/terrace/terrace/compat-tests/harness"
)

const (
	loginTopic = "logins"

	byPlain, byScram256, byScram512, byBearer = "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"
	byCertificate                             = "certificate"
)

// A login is one way for a client to say who it is.
type login struct {
	name, mechanism, user, password string
	refused                         bool
}

// A gate is a listener that requires a login, with all that a client needs to pass it.
type gate struct {
	seeds   []string
	certs   *harness.Certs // Nil without TLS.
	userDir string
	issuer  *issuer
}

// A loginClient tries each login, and returns a line for each: its name, and "ok" or "refused". If until is not nil,
// it keeps writing on one connection until that has something to read.
type loginClient func(t *testing.T, g gate, until *os.File, logins ...login) (string, error)

// commonSettings are those that Java and librdkafka spell alike.
func (g gate) commonSettings(l login) []string {
	settings := []string{"bootstrap.servers=" + strings.Join(g.seeds, ",")}
	switch {
	case l.mechanism == byCertificate:
		return append(settings, "security.protocol=SSL")
	case g.certs == nil:
		return append(settings, "security.protocol=SASL_PLAINTEXT", "sasl.mechanism="+l.mechanism)
	}
	return append(settings, "security.protocol=SASL_SSL", "sasl.mechanism="+l.mechanism)
}

func (g gate) librdkafkaSettings(_ *testing.T, l login) []string {
	settings := g.commonSettings(l)
	if g.certs != nil {
		settings = append(settings, "ssl.ca.location="+g.certs.CAFile())
	}
	switch l.mechanism {
	case byCertificate:
		return append(settings, "ssl.certificate.location="+g.userDir+"/tls.crt", "ssl.key.location="+g.userDir+"/tls.key")
	case byBearer:
		return append(settings, "sasl.oauthbearer.method=oidc", "sasl.oauthbearer.token.endpoint.url="+g.issuer.url+"/token",
			"sasl.oauthbearer.client.id="+l.user, "sasl.oauthbearer.client.secret=unchecked")
	}
	return append(settings, "sasl.username="+l.user, "sasl.password="+l.password)
}

func (g gate) javaSettings(t *testing.T, l login) []string {
	t.Helper()
	settings := g.commonSettings(l)
	if g.certs != nil {
		settings = append(settings, "ssl.truststore.type=PEM", "ssl.truststore.location="+g.certs.CAFile())
	}
	const jaas = "sasl.jaas.config=org.apache.kafka.common.security."
	module := "scram.ScramLoginModule"
	switch l.mechanism {
	case byCertificate:
		store := harness.Command{Path: harness.Program(t, "cat"), Args: []string{"tls.key", "tls.crt"}, Dir: g.userDir}.Run(t)
		return append(settings, "ssl.keystore.type=PEM", "ssl.keystore.location="+writeFile(t, store))
	case byBearer:
		return append(settings, jaas+"oauthbearer.OAuthBearerLoginModule required;",
			"sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler",
			"sasl.oauthbearer.token.endpoint.url="+g.issuer.url+"/token",
			"sasl.oauthbearer.client.credentials.client.id="+l.user, "sasl.oauthbearer.client.credentials.client.secret=unchecked")
	case byPlain:
		module = "plain.PlainLoginModule"
	}
	return append(settings, fmt.Sprintf("%s%s required username=%q password=%q;", jaas, module, l.user, l.password))
}

// loginProgram is a client behind the command line try|stay TOPIC FILE...
func loginProgram(command harness.Command, settings func(gate, *testing.T, login) []string) loginClient {
	return func(t *testing.T, g gate, until *os.File, logins ...login) (string, error) {
		run, mode, dir := command, "try", t.TempDir()
		if until != nil {
			run.Stdin, mode = until, "stay"
		}
		run.Args = append(run.Args[:len(run.Args):len(run.Args)], mode, loginTopic)
		for _, l := range logins {
			file := filepath.Join(dir, l.name)
			harness.Check(t, "writing settings", os.WriteFile(file, []byte(strings.Join(settings(g, t, l), "\n")), 0o600))
			run.Args = append(run.Args, file)
		}
		return run.Output(t.Context())
	}
}

func (g gate) franz(t *testing.T, l login, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	mechanisms := map[string]func() sasl.Mechanism{
		byPlain:    plain.Auth{User: l.user, Pass: l.password}.AsMechanism,
		byScram256: scram.Auth{User: l.user, Pass: l.password}.AsSha256Mechanism,
		byScram512: scram.Auth{User: l.user, Pass: l.password}.AsSha512Mechanism,
		byBearer:   func() sasl.Mechanism { return oauth.Auth{Token: g.issuer.token(l.user)}.AsMechanism() },
	}
	certificate := g.userDir
	if l.mechanism != byCertificate {
		certificate, options = "", append(options, kgo.SASL(mechanisms[l.mechanism]()))
	}
	if g.certs != nil {
		options = append(options, kgo.DialTLSConfig(g.certs.TLS(t, certificate)))
	}
	return harness.Client(t, g.seeds, "kgo", options...)
}

// ping tries one broker, where the client's own Ping would go on to fail at each.
func ping(ctx context.Context, client *kgo.Client) error {
	_, err := client.SeedBrokers()[0].RetriableRequest(ctx, kmsg.NewPtrMetadataRequest())
	return err
}

func franzLogins(t *testing.T, g gate, until *os.File, logins ...login) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	var report strings.Builder
	for _, l := range logins {
		client := g.franz(t, l)
		err := ping(ctx, client)
		if errors.Is(err, kerr.SaslAuthenticationFailed) {
			fmt.Fprintln(&report, l.name, "refused")
			continue
		}
		if err == nil {
			err = franzRoundTrip(ctx, client, until, l.name)
		}
		if err != nil {
			return report.String(), fmt.Errorf("%s: %w", l.name, err)
		}
		client.Close()
		fmt.Fprintln(&report, l.name, "ok")
	}
	return report.String(), nil
}

func franzRoundTrip(ctx context.Context, client *kgo.Client, until *os.File, value string) error {
	var record *kgo.Record
	for done := false; !done; done = until == nil || readable(until) {
		record = &kgo.Record{Topic: loginTopic, Value: []byte(value)}
		if err := client.ProduceSync(ctx, record).FirstErr(); err != nil {
			return err
		}
	}
	client.AddConsumePartitions(map[string]map[int32]kgo.Offset{loginTopic: {0: kgo.NewOffset().At(record.Offset)}})
	fetches := client.PollRecords(ctx, 1)
	if records := fetches.Records(); len(records) != 1 || string(records[0].Value) != value {
		return errors.Join(fmt.Errorf("read %v, want %q", records, value), fetches.Err())
	}
	return nil
}

// readable waits a moment for a pipe to have a byte.
func readable(pipe *os.File) bool {
	if pipe.SetReadDeadline(time.Now().Add(50*time.Millisecond)) != nil {
		return true
	}
	_, err := io.ReadFull(pipe, make([]byte, 1))
	return !errors.Is(err, os.ErrDeadlineExceeded)
}
