// Package security tests certificates, logins and permissions against the built binary, with real clients.
package security
