package admin

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
)

// memberTimeout leaves a new member the time to copy the whole store.
const memberTimeout = 10 * time.Minute

// Meta manages the embedded etcd. Its errors are shown to the operator, so they name the remedy.
type Meta interface {
	Members(ctx context.Context) ([]MetaMember, error)
	// Add returns once the node is a voting member.
	Add(ctx context.Context, node int32) error
	Remove(ctx context.Context, node int32) error
	// Backup writes a consistent copy of the metadata.
	Backup(ctx context.Context, to io.Writer) error
}

// MetaMember is a member of the embedded etcd.
type MetaMember struct {
	Node    int32  `json:"node"`
	Addr    string `json:"addr"`
	Leader  bool   `json:"leader"`
	Learner bool   `json:"learner" doc:"It is catching up, and has no vote yet"`
	Up      bool   `json:"up"`
	Bytes   int64  `json:"bytes" doc:"The size of its database as it counts against etcd's quota, if it is up"`
}

type nodeInput struct {
	Node int32 `path:"node" minimum:"0"`
}

func errExternalMeta() error {
	return huma.Error409Conflict("this cluster uses an external etcd: manage its members and backups with etcd's own tools")
}

func (a *api) addMeta() {
	const one = "/v1/meta/members/{node}"
	serve(a, operation{http.MethodGet, "/v1/meta/members", "List the members of the embedded etcd", requestTimeout},
		func(ctx context.Context, _ *nothing) ([]MetaMember, error) {
			if a.Meta == nil {
				return nil, errExternalMeta()
			}
			return a.Meta.Members(ctx)
		})
	serveChange(a, operation{http.MethodPut, one, "Make a node a member of the embedded etcd", memberTimeout},
		func(ctx context.Context, in *nodeInput) (Outcome, error) {
			return done("node %d is a member of the metadata store", in.Node), a.changeMember(ctx, Meta.Add, in.Node)
		})
	serveChange(a, operation{http.MethodDelete, one, "Remove a member of the embedded etcd", slowTimeout},
		func(ctx context.Context, in *nodeInput) (Outcome, error) {
			return done("node %d is no longer a member of the metadata store", in.Node), a.changeMember(ctx, Meta.Remove, in.Node)
		})
	huma.Register(a.huma, operation{http.MethodGet, "/v1/meta/backup", "Download a backup of the metadata", noTimeout}.describe(), a.backup)
}

func (a *api) changeMember(ctx context.Context, change func(Meta, context.Context, int32) error, node int32) error {
	if a.Meta == nil {
		return errExternalMeta()
	}
	err := change(a.Meta, ctx, node)
	if err != nil && ctx.Err() == nil {
		return huma.Error409Conflict(err.Error())
	}
	return err
}

func (a *api) backup(ctx context.Context, _ *nothing) (*huma.StreamResponse, error) {
	if a.Meta == nil {
		return nil, errExternalMeta()
	}
	if !a.Store.Available() {
		return nil, huma.Error503ServiceUnavailable(errMetaAway.Error() + ": check `terrace meta list`, and try again")
	}
	a.changed(ctx, "began to download a backup of the metadata")
	return &huma.StreamResponse{Body: func(stream huma.Context) {
		_, w := humago.Unwrap(stream)
		w.Header().Set("Content-Type", "application/octet-stream")
		body := &countingWriter{Writer: w}
		err := a.Meta.Backup(ctx, body)
		if err == nil {
			return
		}
		a.log.Warn().Err(err).Msg("a backup failed")
		if body.bytes > 0 {
			panic(http.ErrAbortHandler) // Cuts the connection, so that a part cannot pass for the whole.
		}
		refuse(w, http.StatusServiceUnavailable, "the backup failed: "+err.Error())
	}}, nil
}

type countingWriter struct {
	io.Writer
	bytes int
}

func (w *countingWriter) Write(p []byte) (int, error) {
	w.bytes += len(p)
	return w.Writer.Write(p)
}
