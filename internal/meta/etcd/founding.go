package etcd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

const (
	// membersPath is where a running member lists the cluster for its peers. A founder that has
	// no data yet answers statusEmpty there.
	membersPath = "/members"
	statusEmpty = http.StatusTooEarly

	askFounderTimeout = time.Second
	askFounderPause   = 50 * time.Millisecond
	maxMembersBytes   = 1 << 20
)

// testimony is what another founder says of this node's past.
type testimony int

const (
	noAnswer testimony = iota
	neverRan
	hasRun
)

// awaitFounders keeps a founder with no data from starting until a majority, itself included, know
// of no earlier run of it. One that was wiped has forgotten its log and its votes: it would panic at
// the leader's first heartbeat, or help to elect a member that lacks committed changes. etcd asks
// the others too, but starts if none answers.
func (s *Server) awaitFounders(ctx context.Context) error {
	founders := s.options.Founders
	p, _, err := s.options.bindPorts(founders[s.options.Node])
	if err != nil {
		return err
	}
	defer p.close()
	server := &http.Server{
		Handler:           http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(statusEmpty) }),
		ReadHeaderTimeout: peerHeaderTimeout, ErrorLog: log.New(io.Discard, "", 0),
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(s.options.secured(p.peers)) }) // It ends at Close.
	defer serving.Wait()
	defer server.Close()

	awaited := "waiting for a majority of the etcd members: " + founders.String()
	for logged := time.Now(); ; {
		said, failures := s.askFounders(ctx)
		switch said {
		case hasRun:
			return s.errWiped()
		case neverRan:
			return nil
		}
		if time.Since(logged) >= waitLogInterval {
			s.options.Log.Warn().Err(failures).Msg(awaited)
			logged = time.Now()
		}
		if !pause(ctx, askFounderPause) {
			return fmt.Errorf("%s: %w", awaited, ctx.Err())
		}
	}
}

func (s *Server) errWiped() error {
	return fmt.Errorf("%w: %s is empty, but node %d has been a member: run `terrace meta remove %[3]d`, then add it again",
		ErrNotMember, s.options.Dir, s.options.Node)
}

// askFounders gives noAnswer if too few answered for a majority, and none of them knows this node.
// The error says why they did not, which may be a certificate.
func (s *Server) askFounders(ctx context.Context) (testimony, error) {
	ctx, cancel := context.WithTimeout(ctx, askFounderTimeout)
	defer cancel()
	type answer struct {
		said testimony
		err  error
	}
	answers := make(chan answer, len(s.options.Founders))
	for node, addr := range s.options.Founders {
		if node == s.options.Node {
			answers <- answer{said: neverRan}
		} else {
			go func() {
				said, err := s.askFounder(ctx, addr)
				answers <- answer{said, err}
			}()
		}
	}
	var counts [hasRun + 1]int
	var failures error
	for range s.options.Founders {
		next := <-answers
		counts[next.said]++
		failures = errors.Join(failures, next.err)
	}
	switch {
	case counts[hasRun] > 0:
		return hasRun, nil
	case counts[neverRan] > len(s.options.Founders)/2:
		return neverRan, nil
	}
	return noAnswer, failures
}

func (s *Server) askFounder(ctx context.Context, addr string) (testimony, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.options.memberURLs(addr).String()+membersPath, nil)
	if err != nil {
		return noAnswer, err
	}
	transport := &http.Transport{DisableKeepAlives: true}
	if keyring := s.options.Certs; keyring != nil {
		transport.DialTLSContext = func(ctx context.Context, _, addr string) (net.Conn, error) { return keyring.DialNode(ctx, addr) }
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return noAnswer, fmt.Errorf("%s: %w", addr, err)
	}
	defer response.Body.Close()
	if response.StatusCode == statusEmpty {
		return neverRan, nil
	}
	// A member publishes its client URLs when it first runs.
	type member struct {
		Name       string   `json:"name"`
		ClientURLs []string `json:"clientURLs"`
	}
	var members []member
	if response.StatusCode != http.StatusOK || json.NewDecoder(io.LimitReader(response.Body, maxMembersBytes)).Decode(&members) != nil {
		return noAnswer, fmt.Errorf("%s answers %s, and lists no members: either every node has --certs-dir, or none", addr, response.Status)
	}
	name := memberName(s.options.Node)
	if slices.ContainsFunc(members, func(m member) bool { return m.Name == name && len(m.ClientURLs) > 0 }) {
		return hasRun, nil
	}
	return neverRan, nil
}
