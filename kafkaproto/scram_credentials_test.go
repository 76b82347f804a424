package kafkaproto

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"fmt"
	"regexp"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/tenancy/access"
)

func TestScramCredentialAPIs(t *testing.T) {
	type (
		upsertion = kmsg.AlterUserSCRAMCredentialsRequestUpsertion
		deletion  = kmsg.AlterUserSCRAMCredentialsRequestDeletion
	)
	inBubble(t, func(t *testing.T, tc *testCluster) {
		b := tc.addGated(t, 1, 0).withAlice(t)
		check(t, b.users.CreateUser(t.Context(), "acme/tester", access.UserChange{
			Roles: map[string]access.Role{"test": access.RoleAdmin}, Password: new("theirs"),
		}))
		alice := b.logIn(t, "alice", "app")
		salted, err := pbkdf2.Key(sha256.New, "secret", []byte("salt"), 4096, sha256.Size)
		check(t, err)
		of := func(name string, mechanism int8, iterations int32) upsertion {
			return upsertion{Name: name, Mechanism: mechanism, Iterations: iterations, Salt: []byte("salt"), SaltedPassword: salted}
		}
		alter := func(c *rawClient, want *kerr.Error, deletions []deletion, upsertions ...upsertion) {
			t.Helper()
			results := call[*kmsg.AlterUserSCRAMCredentialsResponse](c, &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: deletions, Upsertions: upsertions}).Results
			equal(t, "results", len(results), 1)
			wantCode(t, results[0].ErrorCode, want)
		}
		describe := func(names ...string) (text string) {
			req := kmsg.NewPtrDescribeUserSCRAMCredentialsRequest()
			for _, name := range names {
				req.Users = append(req.Users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: name})
			}
			for _, result := range call[*kmsg.DescribeUserSCRAMCredentialsResponse](alice, req).Results {
				text += fmt.Sprintf("%s:%d", result.User, result.ErrorCode)
				for _, info := range result.CredentialInfos {
					text += fmt.Sprintf(",%d=%d", info.Mechanism, info.Iterations)
				}
				text += " "
			}
			return text
		}

		before := describe()
		equal(t, "users at first: "+before, regexp.MustCompile(`^alice:0,1=(4096|8192),2=(4096|8192) $`).MatchString(before), true)
		alter(alice, kerr.UnacceptableCredential, nil, of("bob", 1, 4095))
		alter(alice, kerr.UnacceptableCredential, nil, of("bob", 1, 4096), of("bob", 2, 4096))
		alter(alice, kerr.UnacceptableCredential, nil, of("globex/bob", 1, 4096))
		alter(alice, kerr.UnsupportedSaslMechanism, nil, of("bob", 3, 4096))
		alter(alice, kerr.DuplicateResource, []deletion{{Name: "bob", Mechanism: 1}}, of("bob", 1, 4096))
		alter(alice, kerr.ResourceNotFound, []deletion{{Name: "bob", Mechanism: 1}})
		alter(alice, kerr.ClusterAuthorizationFailed, nil, of("tester", 1, 4096))
		for _, name := range []string{"tester", "alice", "planted"} {
			alter(b.dial(t, "acme/prod/anonymous"), kerr.ClusterAuthorizationFailed, nil, of(name, 1, 4096))
		}
		equal(t, "users after the refusals", describe(), before)

		alter(alice, nil, nil, of("bob", 1, 4096))
		equal(t, "named users", describe("bob", "tester", "alice", "alice"),
			fmt.Sprintf("alice:%d bob:0,1=4096 tester:%d ", kerr.DuplicateResource.Code, kerr.ResourceNotFound.Code))
		bob := b.logIn(t, "acme/bob", "app")
		alter(bob, kerr.ClusterAuthorizationFailed, nil, of("alice", 1, 4096))
		alter(alice, nil, []deletion{{Name: "bob", Mechanism: 1}})
		b.wantEnded(bob, errLoginRevoked)
	})
}
