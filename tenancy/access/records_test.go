package access

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/tenancy"
)

var update = flag.Bool("update", false, "rewrite the golden file")

const goldenToken = "terrace1_k3qz7w2mfj5a_ABCDEFGHIJKLMNOPQRSTUVWXYZ"

func goldenOps() []meta.Op {
	at := time.Date(2026, 3, 4, 5, 6, 7, 0, time.UTC)
	user := userRecord{
		Tenant: "acme", TenantID: 2, Name: "alice", ID: "U1", Created: at, TenantAdmin: true, Home: 3, CertificatesAfter: at, Disconnections: 1,
		Roles:     map[tenancy.NamespaceID]Role{3: RoleAdmin, 4: RoleMember | RoleProduce | RoleConsume},
		Verifiers: map[Method]Verifier{MethodScram256: {Salt: []byte("salt"), Iterations: 4096, StoredKey: []byte("stored"), ServerKey: []byte("server")}},
	}
	user.BareVerifiers = user.Verifiers
	token := tokenRecord{
		ID: "k3qz7w2mfj5a", Hash: hashToken(goldenToken), Tenant: "acme", TenantID: 2, User: "alice", UserID: "U1", Namespace: "prod", NamespaceID: 3,
		Note: "deploys", Created: at, Expires: at.Add(time.Hour),
	}
	return []meta.Op{
		meta.Put(secretKey, recordVersion, secretRecord{Key: []byte("secret")}),
		meta.Put(headPrefix+"acme", recordVersion, headRecord{TenantID: 2, Retired: map[string]time.Time{"bob": at}, Floor: at}),
		user.put(),
		meta.Put(token.key(), recordVersion, token),
		meta.Put(providerPrefix+"sso", recordVersion, Provider{
			Name: "sso", Issuer: "https://sso.example", Audience: "terrace", User: "acme/{sub}", KeysURL: "https://sso.example/keys", CA: "PEM",
		}),
	}
}

func TestStoredRecords(t *testing.T) {
	const path = "testdata/records_v1.txt"
	var text strings.Builder
	loaded := emptyRecords()
	for _, op := range goldenOps() {
		fmt.Fprintf(&text, "%s %d %s\n", op.Key, op.Value[0], op.Value[1:])
		must(t, loaded.apply(meta.Event{KV: meta.KV{Key: op.Key, Value: op.Value}}))
		future := meta.Event{KV: meta.KV{Key: op.Key, Value: append([]byte{2}, op.Value[1:]...)}}
		if err := loaded.apply(future); err == nil || !strings.Contains(err.Error(), "format version 2") {
			t.Errorf("version 2 of %s: got %v", op.Key, err)
		}
	}
	equal(t, "the user, read and written again", string(loaded.users["acme"]["alice"].put().Value), string(goldenOps()[2].Value))
	id, err := TokenID(goldenToken)
	must(t, err)
	equal(t, "the token's note", loaded.tokens[id].Note, "deploys")
	if *update {
		must(t, os.WriteFile(path, []byte(text.String()), 0o644))
	}
	golden, err := os.ReadFile(path)
	must(t, err)
	equal(t, path, text.String(), string(golden))
}

func FuzzRecords(f *testing.F) {
	for _, op := range goldenOps() {
		f.Add(op.Key, op.Value)
	}
	f.Fuzz(func(t *testing.T, key string, value []byte) {
		loaded := emptyRecords()
		if err := loaded.apply(meta.Event{KV: meta.KV{Key: key, Value: value}}); err != nil {
			equal(t, "records kept from one that is refused", len(loaded.users)+len(loaded.tokens)+len(loaded.providers), 0)
		}
		must(t, loaded.apply(meta.Event{KV: meta.KV{Key: key}, Deleted: true}))
		equal(t, "the indexes agree", len(loaded.users)+len(loaded.tokens), len(loaded.namesakes)+len(loaded.tokensOf))
	})
}
