package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
	"github.com/rs/zerolog"

	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
)

const (
	// requestTimeout bounds a request that depends on the cluster alone.
	requestTimeout = 15 * time.Second
	// slowTimeout bounds one that asks every partition, or an object store.
	slowTimeout = time.Minute
	// noTimeout is for work that lasts as long as its caller waits.
	noTimeout = 0
)

// Outcome is the reply to a change.
type Outcome struct {
	Message  string   `json:"message"`
	Warnings []string `json:"warnings,omitempty"`
}

func done(format string, args ...any) Outcome { return Outcome{Message: fmt.Sprintf(format, args...)} }

type api struct {
	Backend
	huma huma.API
	log  zerolog.Logger
}

func newAPI(backend Backend, open *sessions, log zerolog.Logger) *http.ServeMux {
	config := huma.DefaultConfig("Terrace", "1")
	config.OpenAPIPath = "/v1/openapi"
	config.DocsPath = "" // That page would load scripts from another site.
	config.SchemasPath, config.CreateHooks = "", nil
	config.RejectUnknownQueryParameters = true
	config.Components.Schemas.RegisterTypeAlias(reflect.TypeFor[partition.LedgerText](), reflect.TypeFor[string]())

	mux := http.NewServeMux()
	a := &api{Backend: backend, huma: humago.New(mux, config), log: log}
	a.huma.UseMiddleware(a.authorize)
	a.servePeers()
	a.addTenants()
	a.addNamespaces()
	a.addPolicies()
	a.addRoutes()
	a.addStores()
	a.addTopics()
	a.addOffload()
	a.addStatus()
	a.addBookies()
	a.addMeta()
	a.addRestore()
	a.addUsers()
	a.addTokens()
	a.addProviders()
	a.addApply()
	a.addDeletions()
	a.addUsage()
	a.addSessions(open)
	a.addSignals()
	a.addGroups()
	a.addRecords()
	a.addGeo()
	return mux
}

// operation is one method on one path.
type operation struct {
	method, path, summary string
	timeout               time.Duration
}

// An option says who may call an operation, or how large its body may be.
type option interface{ apply(*huma.Operation) }

// bodyBytes takes the place of maxBodyBytes.
type bodyBytes int64

func (limit bodyBytes) apply(op *huma.Operation) { op.MaxBodyBytes = int64(limit) }

func (op operation) describe(options ...option) huma.Operation {
	described := huma.Operation{
		OperationID: huma.GenerateOperationID(op.method, op.path, nothing{}),
		Method:      op.method, Path: op.path, Summary: op.summary, MaxBodyBytes: maxBodyBytes,
		Extensions: map[string]any{callersKey: operators},
	}
	for _, option := range options {
		option.apply(&described)
	}
	return described
}

type reply[T any] struct{ Body T }

// serve registers an operation, which runs on caches that have caught up.
func serve[In, Out any](a *api, op operation, handle func(context.Context, *In) (Out, error), options ...option) {
	huma.Register(a.huma, op.describe(options...), func(ctx context.Context, in *In) (*reply[Out], error) {
		if op.timeout != noTimeout {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, op.timeout)
			defer cancel()
		}
		a.catchUp(ctx)
		out, err := handle(ctx, in)
		if err != nil {
			status := toStatus(err)
			if errors.Is(err, access.ErrForbidden) {
				status = forbidden(ctx, "%v", err)
			} else if errors.Is(err, tenancy.ErrQuota) {
				status = refused(ctx, status.GetStatus(), "%v", err)
			}
			if status.GetStatus() >= http.StatusInternalServerError {
				a.log.Warn().Err(err).Str("method", op.method).Str("path", op.path).Msg("an API request failed")
				if op.method != http.MethodGet { // Or a caller could hide a change by hanging up while it is made.
					a.changed(ctx, "not confirmed, and perhaps made in whole or in part: "+err.Error())
				}
			}
			return nil, status
		}
		return &reply[Out]{out}, nil
	})
}

// serveChange registers an operation after which every broker must catch up.
func serveChange[In any](a *api, op operation, handle func(context.Context, *In) (Outcome, error), options ...option) {
	serve(a, op, func(ctx context.Context, in *In) (Outcome, error) {
		outcome, err := handle(ctx, in)
		if a.logged(ctx, outcome, err) == nil {
			outcome.Warnings = append(outcome.Warnings, a.spread(ctx)...)
		}
		return outcome, err
	}, options...)
}

// nothing is the input of an operation that takes none.
type nothing struct{}
