package ledgers

import "regexp"

// An ID has the incarnation on top, and so at least twelve digits. In the path of a bookie's file
// and in a metadata key it has sixteen, in hex.
var idInMessage = regexp.MustCompile(`\bledger \d{12,}|[^\s(]*/[0-9a-f]{16}\.ledger\b|\b(` + ledgerPrefix + `|` + deadPrefix + `)[0-9a-f]{16}\b`)

// HideIDs makes an error's text fit for a tenant. Ledger IDs come from one counter, whose gaps would
// show it the work of others.
func HideIDs(message string) string { return idInMessage.ReplaceAllLiteralString(message, "a ledger") }
