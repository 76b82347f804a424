package access

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"github.com/terrace/terrace/tenancy"
)

func TestAuditBoundsRefusalsByTenantAndKeepsEveryChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lines lockedBuffer
		audit := NewAudit(zerolog.New(&lines).Level(zerolog.ErrorLevel), nil)
		flood := Event{Who: &Identity{Tenant: "acme", Name: "alice", Method: MethodPlain}, Action: "Produce", Detail: "one\nline"}
		for range refusalLineBurst + 7 {
			audit.Refusal(flood)
			audit.Change(flood)
		}
		audit.Refusal(Event{Who: &Identity{Tenant: "globex", Name: "bob"}, Detail: strings.Repeat("x", 2*maxAuditFieldBytes)})
		time.Sleep(leftOutDelay)
		synctest.Wait()
		for text, want := range map[string]int{
			`{"audit_version":"1","audit":"refusal","who":"acme/alice","method":"PLAIN","action":"Produce","detail":"one\nline"`: refusalLineBurst,
			`{"audit_version":"1","audit":"change"`:                            refusalLineBurst + 7,
			`{"audit_version":"1","audit":"refusal","who":"globex/bob"`:        1,
			`{"audit_version":"1","audit":"left_out","scope":"acme","count":7`: 1,
			"xxxx": maxAuditFieldBytes / 4,
		} {
			equal(t, text, strings.Count(lines.String(), text), want)
		}
	})
}

func TestRefusalsAtAQuotaCrowdOutNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lines lockedBuffer
		audit, alice := NewAudit(zerolog.New(&lines), nil), &Identity{Tenant: "acme", Name: "alice"}
		for range quotaLineBurst + refusalLineBurst {
			audit.QuotaRefusal(&tenancy.Namespace{Tenant: "acme", Name: "prod"}, alice, "192.0.2.1", errors.New("full"))
		}
		audit.QuotaRefusal(&tenancy.Namespace{Tenant: "globex", Name: "prod"}, nil, "", errors.New("full"))
		audit.Refusal(Event{Who: alice, Action: "Produce"})
		audit.Flush()
		for text, want := range map[string]int{
			`"source":"192.0.2.1","scope":"acme/prod","action":"quota","detail":"full"`:     quotaLineBurst,
			`{"audit_version":"1","audit":"refusal","scope":"globex/prod","action":"quota"`: 1,
			`"action":"Produce"`: 1,
			`{"audit_version":"1","audit":"left_out","scope":"acme","action":"quota","count":100,`: 1,
		} {
			equal(t, text, strings.Count(lines.String(), text), want)
		}
	})
}
