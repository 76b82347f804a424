package geo

import (
	"regexp"

	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
)

// Only the operator may learn where remotes, nodes and stores are. A failure's text has often come
// from another broker or cluster, with no type left, so the text itself is searched.

const detailsWithheld = "... (the rest has addresses: ask the operator)"

// addressPattern matches a URL, the start of an error of package net, host:port, or an IPv4 address.
var addressPattern = regexp.MustCompile(`\w+://|\b(dial|read|write|readfrom|writeto) tcp|\blookup |[\w.:%\[\]-]+:\d+\b|\b\d+(\.\d+){3}\b`)

// textFor ends a failure's text before its first address, unless the caller is the operator. What
// follows one, such as a certificate's names or a proxy's page, could tell as much.
func textFor(caller *access.Identity, text string) string {
	if at := addressPattern.FindStringIndex(text); at != nil && !caller.IsOperator() {
		return text[:at[0]] + detailsWithheld
	}
	return text
}

// errorFor is textFor, and keeps the error's kind.
func errorFor(caller *access.Identity, err error) error {
	if err == nil {
		return nil
	}
	return tenancy.Errorf(err, "%s", textFor(caller, err.Error()))
}

// showTo passes every failure in a status through textFor.
func (s *NamespaceStatus) showTo(caller *access.Identity) {
	for i, warning := range s.Warnings {
		s.Warnings[i] = textFor(caller, warning)
	}
	for i := range s.Remotes {
		link := &s.Remotes[i]
		link.Error, link.Outgoing.Problem = textFor(caller, link.Error), textFor(caller, link.Outgoing.Problem)
		if link.Incoming != nil {
			link.Incoming.Problem = textFor(caller, link.Incoming.Problem)
		}
	}
}
