package kafkaproto

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/terrace/terrace/internal/certs"
	"github.com/terrace/terrace/internal/certs/certstest"
	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy/access"
)

const authListener, tlsListener = "auth", "tls"

// A gatedBroker requires a login on every listener but the default one.
type gatedBroker struct {
	*testBroker
	users *access.Registry
}

func (c *testCluster) addGated(t *testing.T, id cluster.NodeID, sessionLifetime time.Duration) gatedBroker {
	t.Helper()
	c.configure = func(b *testBroker, o *Options) {
		var err error
		o.Access, err = access.Open(t.Context(), access.Options{Store: b.Store, Tenancy: b.Tenancy})
		check(t, err)
		t.Cleanup(o.Access.Close)
		o.LoginRequired, o.SessionLifetime = map[string]bool{authListener: true, tlsListener: true}, sessionLifetime
	}
	b := c.add(t, id, authListener)
	return gatedBroker{b, b.server.opts.Access}
}

// withAlice adds acme/prod and acme/test, and an admin of the first.
func (b gatedBroker) withAlice(t *testing.T) gatedBroker {
	t.Helper()
	b.namespace(t, "acme/prod", nil)
	b.namespace(t, "acme/test", nil)
	check(t, b.users.CreateUser(t.Context(), "acme/alice", access.UserChange{
		Roles: map[string]access.Role{"prod": access.RoleAdmin}, Password: new("secret"),
	}))
	return b
}

func plainAs(user, password string) sasl.Mechanism {
	return plain.Auth{User: user, Pass: password}.AsMechanism()
}

func (c *rawClient) handshake(version int16, mechanism string) *kmsg.SASLHandshakeResponse {
	c.t.Helper()
	return call[*kmsg.SASLHandshakeResponse](c, &kmsg.SASLHandshakeRequest{Version: version, Mechanism: mechanism})
}

// authenticate runs an exchange, and returns its last reply.
func (c *rawClient) authenticate(mechanism sasl.Mechanism) *kmsg.SASLAuthenticateResponse {
	c.t.Helper()
	wantCode(c.t, c.handshake(1, mechanism.Name()).ErrorCode, nil)
	session, message, err := mechanism.Authenticate(c.t.Context(), "")
	check(c.t, err)
	for done := false; ; {
		reply := call[*kmsg.SASLAuthenticateResponse](c, &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: message})
		if reply.ErrorCode == 0 {
			done, message, err = session.Challenge(reply.SASLAuthBytes)
			check(c.t, err)
		}
		if done || reply.ErrorCode != 0 {
			return reply
		}
	}
}

func (b gatedBroker) logIn(t *testing.T, user, clientID string) *rawClient {
	t.Helper()
	c := b.dialListener(t, authListener, clientID)
	wantCode(t, c.authenticate(plainAs(user, "secret")).ErrorCode, nil)
	return c
}

// wantIn checks the namespace of a connection by its cluster ID. An empty path means that it is refused.
func (b gatedBroker) wantIn(c *rawClient, path string) {
	c.t.Helper()
	reply := call[*kmsg.DescribeClusterResponse](c, &kmsg.DescribeClusterRequest{Version: 1, EndpointType: 1})
	if path == "" {
		wantCode(c.t, reply.ErrorCode, kerr.ClusterAuthorizationFailed)
		return
	}
	n, err := b.Tenancy.Lookup(path)
	check(c.t, err)
	equal(c.t, "cluster ID", reply.ClusterID, n.ClusterID)
}

func (b gatedBroker) wantEnded(c *rawClient, reason hangup) {
	c.t.Helper()
	c.wantClosed()
	if testutil.ToFloat64(b.server.metrics.closed.WithLabelValues(string(reason))) == 0 {
		c.t.Errorf("no connection has ended for %q", reason)
	}
}

func TestALoginFindsItsNamespace(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		b := tc.addGated(t, 1, 0).withAlice(t)
		b.wantIn(b.logIn(t, "alice", "app"), "acme/prod")
		b.wantIn(b.logIn(t, "acme/prod/alice", "acme/test/app"), "")
		b.wantIn(b.logIn(t, "acme/alice", "public/default/app"), "")

		c := b.logIn(t, "alice", "acme/test/app")
		b.wantIn(c, "")
		check(t, b.users.SetUser(t.Context(), "acme/alice", access.UserChange{Roles: map[string]access.Role{"test": access.RoleConsume}}))
		b.wantIn(c, "acme/test")

		open := b.dial(t, "acme/test/app")
		wantCode(t, open.handshake(1, "PLAIN").ErrorCode, kerr.IllegalSaslState)
		wantCode(t, call[*kmsg.SASLAuthenticateResponse](open, kmsg.NewPtrSASLAuthenticateRequest()).ErrorCode, kerr.IllegalSaslState)
		b.wantIn(open, "acme/test")
	})
}

func TestWhatAStrangerMayDo(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		b := tc.addGated(t, 1, 0).withAlice(t)
		dial := func() *rawClient { return b.dialListener(t, authListener, "acme/prod/app") }
		for _, a := range apiTable() {
			if c, req := dial(), a.key.Request(); !a.beforeLogin() {
				req.SetVersion(a.maxVersion)
				c.send(req)
				b.wantEnded(c, errNoLogin)
			}
		}
		c := dial()
		wantCode(t, c.handshake(1, "SCRAM-SHA-256").ErrorCode, nil)
		call[*kmsg.SASLAuthenticateResponse](c, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("n,,n=acme/alice,r=x")})
		c.send(metadataRequest())
		c.wantClosed()

		c = dial()
		unknown := c.handshake(1, "GSSAPI")
		wantCode(t, unknown.ErrorCode, kerr.UnsupportedSaslMechanism)
		equal(t, "mechanisms", strings.Join(unknown.SupportedMechanisms, " "), "PLAIN SCRAM-SHA-256 SCRAM-SHA-512 OAUTHBEARER")
		c.wantClosed()
		c = dial()
		wantCode(t, call[*kmsg.SASLAuthenticateResponse](c, kmsg.NewPtrSASLAuthenticateRequest()).ErrorCode, kerr.IllegalSaslState)
		c.wantClosed()
		c = dial()
		wantCode(t, c.authenticate(plainAs("acme/alice", "guess")).ErrorCode, kerr.SaslAuthenticationFailed)
		b.wantEnded(c, errLoginFailed)

		c = dial()
		c.write(c.frame(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: make([]byte, maxLoginFrameBytes)})[:100])
		b.wantEnded(c, errBadRequest)

		c, start := dial(), time.Now()
		time.Sleep(loginTimeout - time.Second)
		c.wantAlive()
		c.wantClosed()
		equal(t, "time to log in", time.Since(start), loginTimeout)
	})
}

func TestHoardedConnectionsKeepNobodyOut(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		b := tc.addGated(t, 1, 0).withAlice(t)
		earlier, oldest := b.logIn(t, "alice", "app"), b.logIn(t, "alice", "acme/test/app")
		b.wantIn(earlier, "acme/prod")
		b.wantIn(oldest, "")
		for range maxStrangersPerSource - 1 {
			b.dialListener(t, authListener, "app")
		}
		synctest.Wait()
		oldest.wantAlive()
		b.wantIn(b.logIn(t, "alice", "app"), "acme/prod")
		b.wantEnded(oldest, errCrowded)
		time.Sleep(2 * loginTimeout)
		b.wantIn(earlier, "acme/prod")
		b.server.mu.Lock()
		defer b.server.mu.Unlock()
		equal(t, "strangers counted", b.server.strangerCount+len(b.server.strangers), 0)
	})
}

func TestBareTokensFollowHandshakeVersion0(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		b := tc.addGated(t, 1, 0).withAlice(t)
		begin := func(mechanism string) (*rawClient, func([]byte)) {
			c := b.dialListener(t, authListener, "app")
			wantCode(t, c.handshake(0, mechanism).ErrorCode, nil)
			return c, func(message []byte) {
				c.write(append(binary.BigEndian.AppendUint32(nil, uint32(len(message))), message...))
			}
		}
		for _, mechanism := range []sasl.Mechanism{plainAs("alice", "secret"), scram.Auth{User: "alice", Pass: "secret"}.AsSha512Mechanism()} {
			c, send := begin(mechanism.Name())
			session, message, err := mechanism.Authenticate(t.Context(), "")
			for done := false; !done && err == nil; done, message, err = session.Challenge(c.readFrame()) {
				send(message)
			}
			check(t, err)
			b.wantIn(c, "acme/prod")
		}
		c, send := begin("PLAIN")
		send([]byte("\x00alice\x00guess"))
		b.wantEnded(c, errLoginFailed)
		c, _ = begin("PLAIN")
		c.write([]byte{0xff, 0xff, 0xff, 0xff})
		b.wantEnded(c, errBadRequest)
	})
}

func TestReauthentication(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		b := tc.addGated(t, 1, time.Minute).withAlice(t)
		c := b.logIn(t, "alice", "app")
		topic := c.createTopic("orders", 1)
		for i := range int64(3) {
			time.Sleep(50 * time.Second)
			equal(t, "session lifetime", c.authenticate(plainAs("alice", "secret")).SessionLifetimeMillis, 60_000)
			equal(t, "offset", c.produce(topic, 0, "paid"), i)
		}
		time.Sleep(2 * time.Minute) // A client that was idle may still renew.
		wantCode(t, c.authenticate(plainAs("alice", "secret")).ErrorCode, nil)
		time.Sleep(time.Minute + time.Millisecond)
		c.send(produceRequest(topic, 0, batchOf("late")))
		b.wantEnded(c, errLoginExpired)

		check(t, b.users.CreateUser(t.Context(), "acme/boss", access.UserChange{TenantAdmin: new(true), Password: new("secret")}))
		c = b.logIn(t, "alice", "app")
		wantCode(t, c.authenticate(plainAs("acme/boss", "secret")).ErrorCode, kerr.SaslAuthenticationFailed)
		c.wantClosed()
		c = b.logIn(t, "alice", "app")
		wantCode(t, c.handshake(1, "SCRAM-SHA-256").ErrorCode, kerr.IllegalSaslState)
		c.wantClosed()

		_, token, err := b.users.CreateToken(t.Context(), access.Name{Tenant: "acme", User: "alice"}, 20*time.Second, "")
		check(t, err)
		lifetime := b.dialListener(t, authListener, "app").authenticate(oauth.Auth{Token: token}.AsMechanism()).SessionLifetimeMillis
		equal(t, "the session ends with its token", lifetime > 19_000 && lifetime <= 20_000, true)
	})
}

func TestLosingItsRightsEndsAConnectionOnEveryBroker(t *testing.T) {
	for name, revoke := range map[string]func(*testing.T, gatedBroker) error{
		"user":   func(t *testing.T, b gatedBroker) error { return b.users.DeleteUser(t.Context(), "acme/alice") },
		"tenant": func(t *testing.T, b gatedBroker) error { return b.Tenancy.DeleteTenant(t.Context(), "acme") },
		"role": func(t *testing.T, b gatedBroker) error {
			return b.users.SetUser(t.Context(), "acme/alice", access.UserChange{Roles: map[string]access.Role{"prod": 0}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, tc *testCluster) {
				first, second := tc.addGated(t, 1, 0).withAlice(t), tc.addGated(t, 2, 0)
				second.namespace(t, "globex/prod", nil)
				check(t, second.users.CreateUser(t.Context(), "globex/alice", access.UserChange{TenantAdmin: new(true), Password: new("secret")}))
				busy, idle, other := first.logIn(t, "acme/alice", "app"), second.logIn(t, "acme/alice", "app"), second.logIn(t, "globex/prod/alice", "app")
				first.wantIn(busy, "acme/prod")
				second.wantIn(idle, "acme/prod")

				check(t, revoke(t, first))
				start := time.Now()
				// The write fails if the connection has ended already.
				_, _ = busy.socket.Write(busy.frame(metadataRequest()))
				first.wantEnded(busy, errLoginRevoked)
				second.wantEnded(idle, errLoginRevoked)
				equal(t, "ended in time", time.Since(start) <= revocationInterval, true)
				second.wantIn(other, "globex/prod")
			})
		})
	}
}

func TestTheExpectedClusterIsCheckedAfterTheLogin(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		b := tc.addGated(t, 1, 0).withAlice(t)
		for path, want := range map[string]*kerr.Error{"acme/prod": nil, "acme/test": kerr.RebootstrapRequired} {
			n, err := b.Tenancy.Lookup(path)
			check(t, err)
			c := b.dialListener(t, authListener, "acme/prod/app")
			hello := &kmsg.ApiVersionsRequest{Version: 5, ClientSoftwareName: "a", ClientSoftwareVersion: "1", ClusterID: &n.ClusterID, NodeID: 1}
			wantCode(t, call[*kmsg.ApiVersionsResponse](c, hello).ErrorCode, nil)
			wantCode(t, c.authenticate(plainAs("alice", "secret")).ErrorCode, nil)
			wantCode(t, c.metadata().ErrorCode, want)
		}
	})
}

func TestTLSAndClientCertificates(t *testing.T) {
	b, authority := newTestCluster(t).addGated(t, 1, 0).withAlice(t), certstest.New(t)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	var serving sync.WaitGroup
	secure := tls.NewListener(l, authority.Node("1").Server())
	serving.Go(func() { _ = b.server.Serve(tlsListener, secure) }) // Its clients show whether it serves.
	defer serving.Wait()
	defer b.server.Close()
	dial := func(config *tls.Config) *rawClient {
		socket, err := tls.Dial("tcp", l.Addr().String(), config)
		check(t, err)
		t.Cleanup(func() { socket.Close() })
		check(t, socket.SetDeadline(time.Now().Add(2*time.Minute)))
		return &rawClient{t: t, socket: socket, clientID: "app"}
	}
	alice, nobody := authority.Client(certs.User, "acme/alice"), authority.Client(certs.User, "acme/nobody")

	served := dial(alice)
	served.createTopic("orders", 1)
	withoutTLS := b.dialListener(t, authListener, "app")
	wantCode(t, withoutTLS.authenticate(plainAs("alice", "secret")).ErrorCode, nil)
	for c, want := range map[*rawClient]string{served: "SASL_SSL://", withoutTLS: "SASL_PLAINTEXT://", b.dial(t, "app"): "PLAINTEXT://"} {
		described := call[*kmsg.DescribeConfigsResponse](c, &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{
			{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1", ConfigNames: []string{"advertised.listeners"}},
		}}).Resources[0]
		wantCode(t, described.ErrorCode, nil)
		if got := *described.Configs[0].Value; !strings.HasPrefix(got, want) {
			t.Errorf("advertised.listeners is %s, want it to begin %s", got, want)
		}
	}
	b.wantIn(dial(nobody), "")
	b.wantIn(dial(authority.Client(certs.Node, "2")), "")
	c := dial(nobody)
	wantCode(t, c.authenticate(plainAs("alice", "secret")).ErrorCode, nil)
	wantCode(t, c.metadata("orders").Topics[0].ErrorCode, nil)
	c = dial(&tls.Config{RootCAs: alice.RootCAs, ServerName: alice.ServerName})
	c.send(metadataRequest())
	b.wantEnded(c, errNoLogin)

	fresh := dial(alice)
	wantCode(t, fresh.authenticate(plainAs("alice", "secret")).ErrorCode, nil)
	b.server.Close()
	for c, want := range map[*rawClient]error{served: io.EOF, fresh: syscall.ECONNRESET} {
		if _, err := c.socket.Read(make([]byte, 1)); !errors.Is(err, want) {
			t.Errorf("the end of a connection: got %v, want %v", err, want)
		}
	}
}
