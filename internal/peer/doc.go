// Package peer carries all traffic between nodes, over one TCP listener a node.
//
// A connection opens with a versioned hello that names a cluster and a service, and then carries
// bounded frames. Both ends send pings while idle, so a dead, paused or cut-off peer is noticed
// within SilenceTimeout. There are three layers, each built on the one before:
//
//   - a stream (Connect, Server.HandleStream) gives a service the frames themselves;
//   - requests (Requester, ServeRequests) are pipelined binary exchanges that redial by themselves;
//   - calls (Caller, Handle) are requests with a method name and JSON bodies.
//
// Nothing is durable, and nothing is sent twice: after an error other than a refusal, a request may
// or may not have been served. The hello guards against mistakes only: peers are authenticated by
// the listener and the DialFunc, where those are TLS.
// Everything is safe for concurrent use, except that a Conn has one reader.
package peer
