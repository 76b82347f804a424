package kafkaproto

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
	"github.com/terrace/terrace/tenancy/acl"
	"github.com/terrace/terrace/tenancy/quota"
)

// A securedBroker requires logins, and has ACLs and an audit log.
type securedBroker struct {
	*testBroker
	options Options

	mu    sync.Mutex
	audit bytes.Buffer
}

func (c *testCluster) addSecured(t *testing.T) *securedBroker {
	t.Helper()
	s := new(securedBroker)
	c.configure = func(b *testBroker, o *Options) {
		var err error
		o.Audit, o.LoginRequired = access.NewAudit(zerolog.New(s), nil), map[string]bool{cluster.DefaultListener: true}
		t.Cleanup(o.Audit.Flush)
		o.Access, err = access.Open(t.Context(), access.Options{Store: b.Store, Tenancy: b.Tenancy})
		check(t, err)
		t.Cleanup(o.Access.Close)
		o.ACLs, err = acl.Open(t.Context(), acl.Options{Store: b.Store, Tenancy: b.Tenancy})
		check(t, err)
		t.Cleanup(o.ACLs.Close)
		demand := cluster.NewExchange[quota.DemandReport](b.Cluster, b.Node.Server, "demand")
		t.Cleanup(demand.Close)
		usage := cluster.NewExchange[quota.UsageReport](b.Cluster, b.Node.Server, "usage")
		t.Cleanup(usage.Close)
		o.Quotas, err = quota.Open(t.Context(), quota.Options{
			Store: b.Store, Tenancy: b.Tenancy, Demand: demand, Usage: usage, Chains: b.Partitions.MetadataBytes, Audit: o.Audit,
		})
		check(t, err)
		t.Cleanup(o.Quotas.Close)
		s.options = *o
	}
	s.testBroker = c.add(t, 1)
	return s
}

func (b *securedBroker) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.audit.Write(line)
}

// audited returns the lines of the audit log since the last call.
func (b *securedBroker) audited(t *testing.T) (events []map[string]string) {
	t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	for line := range strings.Lines(b.audit.String()) {
		var event map[string]string
		check(t, json.Unmarshal([]byte(line), &event))
		events = append(events, event)
	}
	b.audit.Reset()
	return events
}

// auditedBriefly is audited, as lines of kind, who and detail.
func (b *securedBroker) auditedBriefly(t *testing.T) (lines string) {
	t.Helper()
	for _, event := range b.audited(t) {
		lines += event["audit"] + " " + event["who"] + " " + event["detail"] + "\n"
	}
	return lines
}

func (b *securedBroker) addUser(t *testing.T, path string, change access.UserChange) {
	t.Helper()
	check(t, b.options.Access.CreateUser(t.Context(), path, change))
}

func inProd(roles access.Role) access.UserChange {
	return access.UserChange{Roles: map[string]access.Role{"prod": roles}}
}

// enter logs in with a token, which costs no password hashing.
func (b *securedBroker) enter(t *testing.T, path, clientID string) *rawClient {
	t.Helper()
	name, err := access.ParseName(path)
	check(t, err)
	_, token, err := b.options.Access.CreateToken(t.Context(), name, time.Hour, "")
	check(t, err)
	c := b.dial(t, clientID)
	c.mustSucceed(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "OAUTHBEARER"})
	c.mustSucceed(&kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte("n,,\x01auth=Bearer " + token + "\x01\x01")})
	return c
}

// inAcme runs a test in acme/prod, which has an admin, alice, and a user with the given roles, bob.
func inAcme(t *testing.T, roles access.Role, test func(t *testing.T, b *securedBroker, alice, bob *rawClient)) {
	t.Helper()
	inBubble(t, func(t *testing.T, tc *testCluster) {
		b := tc.addSecured(t)
		b.namespace(t, "acme/prod", nil)
		b.addUser(t, "acme/alice", inProd(access.RoleAdmin))
		b.addUser(t, "acme/bob", inProd(roles))
		test(t, b, b.enter(t, "acme/alice", "app"), b.enter(t, "acme/bob", "app"))
	})
}

func (b *securedBroker) prod(t *testing.T) *tenancy.Namespace {
	t.Helper()
	n, err := b.Tenancy.Lookup("acme/prod")
	check(t, err)
	return n
}

// setACLs replaces those of acme/prod.
func (b *securedBroker) setACLs(t *testing.T, bindings ...acl.Binding) {
	t.Helper()
	all := acl.Filter{
		Kind: kmsg.ACLResourceTypeAny, Pattern: kmsg.ACLResourcePatternTypeAny, Operation: kmsg.ACLOperationAny, Permission: kmsg.ACLPermissionTypeAny,
	}
	check(t, b.options.ACLs.Delete(t.Context(), b.prod(t).ID, []acl.Filter{all})[0].Err)
	for _, err := range b.options.ACLs.Create(t.Context(), b.prod(t).ID, bindings) {
		check(t, err)
	}
}

// failures returns the names of the errors in a request's reply, each once.
func (c *rawClient) failures(req kmsg.Request) (names []string) {
	c.t.Helper()
	codes, _ := errorsIn(reflect.ValueOf(call[kmsg.Response](c, req)))
	for _, code := range codes {
		names = append(names, kerr.TypedErrorForCode(code).Message)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (c *rawClient) mustSucceed(req kmsg.Request) {
	c.t.Helper()
	if names := c.failures(req); len(names) > 0 {
		c.t.Fatalf("%s: got %v", kmsg.NameForKey(req.Key()), names)
	}
}

func (c *rawClient) mustFail(req kmsg.Request, want *kerr.Error) {
	c.t.Helper()
	if names := c.failures(req); !slices.Equal(names, []string{want.Message}) {
		c.t.Fatalf("%s: got %v, want %s", kmsg.NameForKey(req.Key()), names, want.Message)
	}
}

func (c *rawClient) idempotentID() int64 {
	c.t.Helper()
	resp := call[*kmsg.InitProducerIDResponse](c, &kmsg.InitProducerIDRequest{Version: 4, ProducerID: -1, ProducerEpoch: -1})
	wantCode(c.t, resp.ErrorCode, nil)
	return resp.ProducerID
}
