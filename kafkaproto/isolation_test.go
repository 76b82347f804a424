package kafkaproto

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/recordbatch"
	"github.com/terrace/terrace/tenancy/access"
	"github.com/terrace/terrace/tenancy/acl"
)

// secret is in all of the other tenant's that no request names.
const secret = "classified"

// furnish fills a namespace with one of everything, and marks its content with a word.
func furnish(c *rawClient, word string) target {
	c.t.Helper()
	at := target{group: "billing", consumers: "modern", consumer: "one", transaction: "payments", user: "carol", aclTopic: "guarded"}
	at.topic = c.createTopic("orders", 1, "max.message.bytes", "123456")
	c.createTopic(word, 1)
	c.produce(at.topic, 0, word, word)
	at.idempotent = c.idempotentID()
	wantCode(c.t, c.tryProduce(at.produceAs(recordbatch.Producer{ID: at.idempotent}, false)).ErrorCode, nil)

	c.findCoordinator(6, at.group)
	for _, group := range []string{at.group, word} {
		commit := commitRequest(group, at.topic, 0, 1)
		commit.Topics[0].Partitions[0].Metadata = &word
		wantCode(c.t, c.commitOffset(9, commit), nil)
	}
	at.member = c.leadGroup(9, at.group)
	join := consumerJoinRequest(1, at.consumer)
	join.Group, join.RackID = at.consumers, &word
	wantCode(c.t, call[*kmsg.ConsumerGroupHeartbeatResponse](c, join).ErrorCode, nil)

	furnishShares(c, &at, word)

	c.transactional(word, false)
	p := c.transactional(at.transaction, false)
	p.write(at.topic, 0, word)
	at.producer = recordbatch.Producer{ID: p.id, Epoch: p.epoch, Sequence: 1}

	c.mustSucceed(createACLRequest(allowing(at.user, onTopic(acl.Read), at.aclTopic), allowing(word, onTopic(acl.Read), at.aclTopic)))
	c.mustSucceed(newUserRequest(at.user))
	c.mustSucceed(newUserRequest(word))
	c.mustSucceed(userQuotaRequest(at.user, 1e9))
	c.mustSucceed(userQuotaRequest(word, 1e9))
	at.session, at.clusterID = call[*kmsg.FetchResponse](c, at.fetchIn(noSession, initialEpoch)).SessionID, *c.metadata().ClusterID
	return at
}

// inventory is all that a namespace's admin can read of it.
func inventory(c *rawClient, at target) string {
	c.t.Helper()
	time.Sleep(time.Millisecond) // Any markers land.
	var replies []kmsg.Response
	for _, each := range at.cases() {
		name := each.key().Name()
		reads := strings.HasPrefix(name, "Describe") || strings.HasSuffix(name, "Describe") || strings.HasPrefix(name, "List")
		if fetch, ok := each.request.(*kmsg.FetchRequest); reads || ok && fetch.SessionID == noSession || name == "OffsetFetch" {
			versions := each.versions()
			each.request.SetVersion(versions[len(versions)-1])
			replies = append(replies, call[kmsg.Response](c, each.request))
		}
	}
	text, err := json.MarshalIndent(replies, "", " ")
	check(c.t, err)
	// Some lists come in no order.
	lines := strings.Split(strings.ReplaceAll(string(text), ",\n", "\n"), "\n")
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

// outline is a reply without the IDs that differ from run to run: its errors, their messages, and the length of each list.
func outline(v reflect.Value, into *strings.Builder) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			outline(v.Elem(), into)
		}
	case reflect.Slice:
		fmt.Fprintf(into, "[%d", v.Len())
		for i := range v.Len() {
			outline(v.Index(i), into)
		}
		into.WriteString("]")
	case reflect.Struct:
		for i := range v.NumField() {
			if field, name := reflect.Indirect(v.Field(i)), v.Type().Field(i).Name; field.IsValid() && (name == "ErrorCode" || name == "ErrorMessage") {
				fmt.Fprintf(into, " %v", field)
			} else {
				outline(v.Field(i), into)
			}
		}
	default:
	}
}

func outlineOf(reply kmsg.Response) string {
	var line strings.Builder
	fmt.Fprintf(&line, "%s v%d:", kmsg.NameForKey(reply.Key()), reply.GetVersion())
	outline(reflect.ValueOf(reply), &line)
	return line.String()
}

func walkLogins(t *testing.T, b *securedBroker, at target) (outlines []string) {
	for _, each := range at.loginCases() {
		for _, version := range each.versions() {
			c := b.dial(t, "globex/prod/app")
			if each.request.SetVersion(version); each.key() == kmsg.SASLAuthenticate {
				c.mustSucceed(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
			}
			outlines = append(outlines, outlineOf(call[kmsg.Response](c, each.request)))
		}
	}
	return outlines
}

// walk aims every version of every API at a target, and returns the outline of each reply.
func walk(c *rawClient, at target) (outlines []string) {
	c.t.Helper()
	for _, each := range at.cases() {
		for _, version := range each.versions() {
			each.request.SetVersion(version)
			reply := call[kmsg.Response](c, each.request)
			for _, hidden := range []string{secret, at.clusterID} {
				if bytes.Contains(reply.AppendTo(nil), []byte(hidden)) {
					c.t.Errorf("%s v%d reveals %q: %+v", each.key().Name(), version, hidden, reply)
				}
			}
			outlines = append(outlines, outlineOf(reply))
		}
	}
	return outlines
}

// intrude has an admin of acme use another tenant's names and IDs: from an empty namespace, from
// one that has the same names, and with a client ID that asks for the other tenant's namespace.
func intrude(t *testing.T, b *securedBroker, at target) []string {
	b.namespace(t, "acme/empty", nil)
	b.namespace(t, "acme/prod", nil)
	b.addUser(t, "acme/mallory", access.UserChange{TenantAdmin: new(true)})
	outlines := walk(b.enter(t, "acme/mallory", "acme/empty/app"), at)
	c := b.enter(t, "acme/mallory", "acme/prod/app")
	furnish(c, "plain")
	outlines = append(outlines, walk(c, at)...)
	return append(outlines, walk(b.enter(t, "acme/mallory", "globex/prod/app"), at)...)
}

func TestNoAPIReachesAnotherTenant(t *testing.T) {
	var at target
	var with, without []string
	inBubble(t, func(t *testing.T, tc *testCluster) {
		b := tc.addSecured(t)
		b.namespace(t, "globex/prod", nil)
		b.addUser(t, "globex/owner", access.UserChange{TenantAdmin: new(true)})
		owner := b.enter(t, "globex/owner", "globex/prod/app")
		at = furnish(owner, secret)
		wantEveryAPI(t, append(at.cases(), at.loginCases()...))
		before := inventory(owner, at)
		equal(t, "the inventory shows the secrets", strings.Contains(before, secret) && at.session != noSession, true)

		// The intruder's waits must not be what ends the owner's transaction and sessions.
		start := time.Now()
		with = intrude(t, b, at)
		equal(t, "the walk fits in a transaction's timeout", time.Since(start) < 10*time.Second, true)

		if after := inventory(owner, at); after != before {
			t.Errorf("the other tenant's namespace changed: it lost %q, and gained %q", linesNotIn(before, after), linesNotIn(after, before))
		}
		owner.mustSucceed(at.fetchIn(at.session, 1))
		owner.mustSucceed(at.acceptFirstIn(1))
		owner.mustSucceed(at.produceAs(recordbatch.Producer{ID: at.idempotent, Sequence: 1}, false))
		owner.mustSucceed(at.produceAs(at.producer, true))
		wantCode(t, owner.heartbeat(4, at.group, at.member, 1), nil)
		with = append(with, walkLogins(t, b, at)...)
	})
	inBubble(t, func(t *testing.T, tc *testCluster) {
		b := tc.addSecured(t)
		without = append(intrude(t, b, at), walkLogins(t, b, at)...)
	})
	equal(t, "replies", len(with), len(without))
	for i := range with {
		if with[i] != without[i] {
			t.Errorf("reply %d tells that the other tenant exists:\n%s\nand without that tenant\n%s", i, with[i], without[i])
		}
	}
}

func linesNotIn(text, other string) (missing []string) {
	counts := map[string]int{}
	for line := range strings.Lines(other) {
		counts[line]++
	}
	for line := range strings.Lines(text) {
		if counts[line]--; counts[line] < 0 {
			missing = append(missing, strings.TrimSpace(line))
		}
	}
	return missing
}

func TestProducerIDsDoNotCountAnotherTenantsProducers(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		b := tc.addSecured(t)
		b.namespace(t, "acme/prod", nil)
		b.addUser(t, "acme/mallory", access.UserChange{TenantAdmin: new(true)})
		c := b.enter(t, "acme/mallory", "acme/prod/app")
		// Were they to count, alone in the cluster each would be a fixed step from the last.
		for kind, next := range map[string]func(int) int64{
			"idempotent":    func(int) int64 { return c.idempotentID() },
			"transactional": func(i int) int64 { return c.transactional(fmt.Sprint("t", i), false).id },
		} {
			const count = 8
			steps, last := map[int64]bool{}, int64(0)
			for i := range count {
				id := next(i)
				steps[id-last], last = true, id
			}
			equal(t, "different steps between "+kind+" IDs", len(steps), count)
		}
	})
}
