package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/terrace/terrace/internal/meta"
	"github.com/terrace/terrace/ledgers"
	"github.com/terrace/terrace/offload"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
)

// StatusUnconfirmed answers a request that would delete data and lacks confirm=true. Nothing was
// changed, and the error's detail says how much would go.
const StatusUnconfirmed = http.StatusPreconditionRequired

var (
	errStarting = errors.New("starting")
	errMetaAway = errors.New("the metadata store is not answering")
)

// toStatus is the one translation from errors to HTTP.
func toStatus(err error) huma.StatusError {
	if status, ok := errors.AsType[huma.StatusError](err); ok {
		return status
	}
	is := func(kinds ...error) bool {
		for _, kind := range kinds {
			if errors.Is(err, kind) {
				return true
			}
		}
		return false
	}
	switch {
	case is(tenancy.ErrInvalid, offload.ErrInvalidStore):
		return huma.Error400BadRequest(err.Error())
	case is(access.ErrLoginFailed):
		return huma.Error401Unauthorized(err.Error())
	case is(access.ErrUnavailable):
		return huma.Error503ServiceUnavailable(err.Error())
	case is(tenancy.ErrNotFound, offload.ErrUnknownStore, ledgers.ErrUnknownBookie):
		return huma.Error404NotFound(err.Error())
	case is(tenancy.ErrConflict, offload.ErrStoreExists, offload.ErrStoreInUse, ledgers.ErrBookieInUse):
		return huma.Error409Conflict(err.Error())
	case is(meta.ErrConflict):
		return huma.Error409Conflict("someone else changed this at the same moment: look at it, and try again")
	case is(meta.ErrUnknownOutcome):
		return huma.Error503ServiceUnavailable("the metadata store did not confirm the change, which may still take effect: " +
			"check `terrace cluster status`, then look before you try again")
	case is(context.DeadlineExceeded, context.Canceled, meta.ErrClosed):
		return huma.Error503ServiceUnavailable("the cluster did not answer in time (" + err.Error() + "): check `terrace cluster status`, and try again")
	default:
		return huma.Error500InternalServerError(err.Error())
	}
}

// refuse writes an error in the API's form, from outside the API.
func refuse(w http.ResponseWriter, status int, detail string) {
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(huma.NewError(status, detail)) // The client has gone.
}

// unrouted puts a mux's own 404 or 405 in the API's form.
type unrouted struct{ http.ResponseWriter }

func (w unrouted) WriteHeader(status int) {
	refuse(w.ResponseWriter, status, "this node's release has no such route: /v1/openapi.json lists its paths and methods")
}

func (unrouted) Write(text []byte) (int, error) { return len(text), nil }

func unconfirmed(format string, args ...any) error {
	return huma.NewError(StatusUnconfirmed, fmt.Sprintf(format, args...))
}
