// Package geo tests replication between real clusters as their users meet it: groups that move, schemas, the limits on
// where data may go, and links with TLS. The faults under a checker are in package chaos.
package geo
