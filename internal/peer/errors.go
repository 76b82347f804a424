package peer

import "errors"

// Errors that callers branch on.
var (
	// ErrRefused means that nothing listens at the address: the host is up and the process is not.
	ErrRefused = errors.New("connection refused")
	// ErrSilent means that the peer sent nothing for SilenceTimeout.
	ErrSilent = errors.New("peer is silent")
	// ErrWrongCluster means that the address is served by a node of another cluster.
	ErrWrongCluster = errors.New("peer belongs to another cluster")
	// ErrWrongIdentity is how a service refuses a hello that expects some other instance of it.
	ErrWrongIdentity = errors.New("peer has another identity")
	// ErrNotServed means that the peer is up, but does not offer that service or method, or not yet.
	ErrNotServed = errors.New("peer does not serve this")
	// ErrClosed means that this end was closed.
	ErrClosed = errors.New("connection is closed")
)

// RemoteError is an error that the peer sent. It matches the package's error of the same meaning.
type RemoteError struct {
	status  status
	Message string
}

func (e *RemoteError) Error() string { return e.Message }

// Unwrap returns the sentinel that the peer's error wrapped, or nil.
func (e *RemoteError) Unwrap() error { return statusErrors[e.status] }

// status says how a hello or a request ended. It is sent, so its values are fixed.
type status uint8

const (
	statusOK            status = 0
	statusFailed        status = 1
	statusWrongCluster  status = 2
	statusWrongIdentity status = 3
	statusNotServed     status = 4
)

var statusErrors = map[status]error{
	statusWrongCluster:  ErrWrongCluster,
	statusWrongIdentity: ErrWrongIdentity,
	statusNotServed:     ErrNotServed,
}

func statusOf(err error) status {
	var relayed *RemoteError
	switch {
	case err == nil:
		return statusOK
	case errors.As(err, &relayed):
		return statusFailed // What a third node said of itself is not true of this one.
	}
	for code, sentinel := range statusErrors {
		if errors.Is(err, sentinel) {
			return code
		}
	}
	return statusFailed
}
