package admin

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
)

const (
	sessionPath = "/v1/session"
	// sessionScheme tells a session's token from an API token and from an OIDC provider's.
	sessionScheme   = "terrace-session."
	sessionLifetime = 12 * time.Hour
	// At the first two limits a new session ends the oldest. At the third it is refused.
	maxUserSessions   = 16
	maxTenantSessions = 256
	maxSessions       = 16_384
)

var errNoSession = tenancy.Errorf(access.ErrLoginFailed, "the session has ended, or was begun on another node: log in again")

// Session stands in for a password, so that a browser need not keep one.
type Session struct {
	Token   string    `json:"token" doc:"A bearer token that only this node knows"`
	Expires time.Time `json:"expires"`
}

// sessions are in memory alone, by the hashes of their tokens. Each identity has its session's end in Expires.
type sessions struct {
	mu     sync.Mutex
	byHash map[sessionHash]*access.Identity
}

type sessionHash [sha256.Size]byte

func hashOf(token string) sessionHash { return sha256.Sum256([]byte(strings.TrimSpace(token))) }

func beginsSession(r *http.Request) bool {
	return r.Method == http.MethodPost && r.URL.Path == sessionPath
}

func (s *sessions) begin(who access.Identity) (Session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.makeRoom(maxUserSessions, func(other *access.Identity) bool { return other.Tenant == who.Tenant && other.Name == who.Name })
	s.makeRoom(maxTenantSessions, func(other *access.Identity) bool { return other.Tenant == who.Tenant })
	if len(s.byHash) >= maxSessions {
		return Session{}, huma.Error503ServiceUnavailable("this node has too many sessions: use a token, or another node")
	}
	token := sessionScheme + rand.Text()
	who.Expires = time.Now().Add(sessionLifetime)
	s.byHash[hashOf(token)] = &who
	return Session{token, who.Expires}, nil
}

// makeRoom drops the sessions that have expired and, if those of some kind are at a limit, the oldest of them.
func (s *sessions) makeRoom(limit int, ofKind func(*access.Identity) bool) {
	var oldest sessionHash
	count, now := 0, time.Now()
	for hash, who := range s.byHash {
		if now.After(who.Expires) {
			delete(s.byHash, hash)
		} else if ofKind(who) {
			if count++; count == 1 || who.Expires.Before(s.byHash[oldest].Expires) {
				oldest = hash
			}
		}
	}
	if count >= limit {
		delete(s.byHash, oldest)
	}
}

// resume returns a session's user with the rights that it has by now.
func (s *sessions) resume(token string, logins *access.Registry) (*access.Identity, error) {
	s.mu.Lock()
	who := s.byHash[hashOf(token)]
	s.mu.Unlock()
	if who == nil || time.Now().After(who.Expires) {
		return nil, errNoSession
	}
	who, err := logins.Recheck(who)
	if err != nil {
		s.end(token)
		return nil, errNoSession
	}
	return who, nil
}

func (s *sessions) end(token string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byHash, hashOf(token))
}

type sessionInput struct {
	Authorization string `header:"Authorization"`
}

func (a *api) addSessions(open *sessions) {
	begin := operation{http.MethodPost, sessionPath, "Trade tenant/user and a password, by HTTP Basic, for a token of 12 hours on this node", requestTimeout}
	serve(a, begin, func(ctx context.Context, in *sessionInput) (Session, error) {
		// Or a session could be made to last for good, and a token to outlive its revocation.
		if scheme, _, _ := strings.Cut(in.Authorization, " "); callerOf(ctx) == nil || !strings.EqualFold(scheme, "Basic") {
			return Session{}, huma.Error400BadRequest("a session begins with a password by HTTP Basic, on a cluster that requires logins")
		}
		return open.begin(*callerOf(ctx))
	}, anyUser)
	serve(a, operation{http.MethodDelete, sessionPath, "End the caller's session", requestTimeout},
		func(_ context.Context, in *sessionInput) (Outcome, error) {
			_, token, _ := strings.Cut(in.Authorization, " ")
			open.end(token)
			return done("the session has ended, if this was one"), nil
		}, anyUser)
}
