package ledgers

import "regexp"

// An ID has the incarnation on top, and so at least twelve digits.
var idInMessage = regexp.MustCompile(`\bledger \d{12,}`)

// HideIDs makes an error's text fit for a tenant. Ledger IDs come from one counter, whose gaps would
// show it the work of others.
func HideIDs(message string) string { return idInMessage.ReplaceAllLiteralString(message, "a ledger") }
