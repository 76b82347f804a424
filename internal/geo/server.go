package geo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
)

// serveTimeout is under answerTimeout, so that the caller hears why.
const serveTimeout = 8 * time.Second

// ServeHTTP answers other clusters under PathPrefix. Any node answers for all, and takes no login
// but a remote's pass.
func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !s.enter() {
		s.refuse(w, r, errors.New("this node is stopping"))
		return
	}
	defer s.running.Done()
	from, err := s.identify(r)
	if err != nil {
		s.refuse(w, r, err)
		return
	}
	switch r.Method + " " + strings.TrimPrefix(r.URL.Path, pathV1) {
	case "POST hello":
		err = answer(w, r, from, func(context.Context, string, struct{}) (struct{}, error) { return struct{}{}, nil })
	case "POST catalogue":
		err = answer(w, r, from, s.answerCatalogue)
	case "POST offsets":
		err = answer(w, r, from, s.answerOffsets)
	case "POST schemas":
		err = answer(w, r, from, s.answerSchemas)
	case "POST backlog":
		err = answer(w, r, from, s.answerBacklog)
	case "POST handover":
		err = answer(w, r, from, s.answerHandover)
	case "GET records":
		err = s.acceptRecords(w, r, from)
	default:
		err = invalidf("this release serves version 1 of replication, and that has no %s", tenancy.Quote(r.Method+" "+r.URL.Path))
	}
	if err != nil {
		s.refuse(w, r, err)
	}
}

// identify says the same of a cluster that is unknown and of one whose pass is bad.
func (s *Service) identify(r *http.Request) (*client, error) {
	from, to := r.Header.Get(fromHeader), r.Header.Get(toHeader)
	if to != "" && to != s.self {
		return nil, tenancy.Errorf(errUnauthorized, "this is not cluster %s: check the remote's name and its --url", tenancy.Quote(to))
	}
	refusal := tenancy.Errorf(errUnauthorized, "it does not accept cluster %s: run `terrace geo remote add` there, "+
		"with that cluster's --ca under TLS, and check that the clocks agree", tenancy.Quote(from))
	c := s.remotes.all()[from]
	switch {
	case c == nil, (s.options.Keyring == nil) != (c.authority == nil):
		return nil, refusal
	case s.options.Keyring == nil:
		return c, nil
	}
	pass, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if err := c.authority.CheckPass(pass, from, s.self, time.Now()); err != nil {
		s.sparseLog.Warn().Err(err).Str("remote", from).Str("source", r.RemoteAddr).Msg("refused a replication pass")
		return nil, refusal
	}
	return c, nil
}

func answer[Request, Reply any](
	w http.ResponseWriter, r *http.Request, from *client, handle func(context.Context, string, Request) (Reply, error),
) error {
	ctx, cancel := context.WithTimeout(r.Context(), serveTimeout)
	defer cancel()
	defer context.AfterFunc(from.ctx, cancel)()
	deadlines := http.NewResponseController(w) // A writer that has none needs none.
	_ = deadlines.SetReadDeadline(time.Now().Add(serveTimeout))
	var request Request
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequestBytes)).Decode(&request); err != nil {
		return invalidf("the request cannot be read: %v", err)
	}
	reply, err := handle(ctx, from.Name, request)
	if err != nil {
		return err
	}
	_ = deadlines.SetWriteDeadline(time.Now().Add(callTimeout))
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(reply) // The caller has gone.
	return nil
}

func (s *Service) refuse(w http.ResponseWriter, r *http.Request, err error) {
	status, p := http.StatusServiceUnavailable, problem{Reason: "unavailable", Detail: err.Error()}
	for _, refusal := range refusals {
		if errors.Is(err, refusal.kind) {
			status, p.Reason = refusal.status, refusal.reason
			break
		}
	}
	if status == http.StatusUnauthorized || status == http.StatusForbidden {
		detail := fmt.Sprintf("cluster %s: %s", tenancy.Quote(r.Header.Get(fromHeader)), p.Reason)
		s.options.Audit.Refusal(access.Event{Source: r.RemoteAddr, Action: r.Method + " " + r.URL.Path, Detail: detail})
	}
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(p) // The caller has gone.
}

// audit records a change that a remote has caused.
func (s *Service) audit(remote, format string, args ...any) {
	detail := fmt.Sprintf(format, args...)
	s.log.Info().Str("remote", remote).Msg(detail)
	s.options.Audit.Change(access.Event{Source: "cluster " + remote, Action: "replication", Detail: detail})
}
