package etcd

import (
	"crypto/tls"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/terrace/terrace/internal/certs"
	"github.com/terrace/terrace/internal/certs/certstest"
)

// reaches reports whether each of a member's ports answers a client. Nil stands for one without TLS.
func reaches(t *testing.T, s *Server, config *tls.Config) (peers, clients bool) {
	t.Helper()
	scheme := "https://"
	if config == nil {
		scheme = "http://"
	}
	request, err := http.NewRequestWithContext(patiently(t), http.MethodGet, scheme+s.Addr()+membersPath, nil)
	must(t, err)
	if response, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(request); err == nil {
		peers = response.StatusCode == http.StatusOK
		response.Body.Close()
	}
	member, err := dialEndpoint(scheme+clientAddr(s.Addr()), config.Clone)
	must(t, err)
	defer member.close()
	_, err = member.kv.Range(patiently(t), &pb.RangeRequest{Key: []byte(Root), Serializable: true})
	return peers, err == nil
}

func TestAMemberTurnsTLSOnAndGrows(t *testing.T) {
	authority, options := certstest.New(t), optionsFor(t, 1)
	first := start(t, options)
	must(t, first.Listen(patiently(t), freeAddr(t)))
	put(t, first.Store(), "key", "before")
	first.Close()

	options.Certs = authority.Node("1")
	first = start(t, options)
	joiner := optionsFor(t, 2)
	joiner.Certs = authority.Node("2")
	store, err := Dial(patiently(t), DialOptions{Endpoints: []string{clientAddr(first.Addr())}, Embedded: true, TLS: joiner.Certs.NodeClient})
	must(t, err)
	defer store.Close()
	second, err := Join(patiently(t), store, freeAddr(t), joiner)
	must(t, err)
	defer second.Close()
	wantValue(t, second.Store(), "key", "before")

	anonymous, foreign := joiner.Certs.NodeClient(), certstest.New(t).Node("2").NodeClient()
	anonymous.Certificates, foreign.RootCAs = nil, anonymous.RootCAs
	for who, config := range map[string]*tls.Config{
		"a node": joiner.Certs.NodeClient(), "plaintext": nil, "no certificate": anonymous, "another cluster's node": foreign,
		"an operator": authority.Client(certs.Operator, "admin"), "a user": authority.Client(certs.User, "acme/alice"),
	} {
		if peers, clients := reaches(t, first, config); peers != (who == "a node") || clients != peers {
			t.Errorf("%s reaches the members' port: %v, and the clients': %v", who, peers, clients)
		}
	}

	second.Close()
	if _, err := os.Stat(filepath.Join(joiner.Dir, keysDir)); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the copy of the key outlives the member: %v", err)
	}
	first.Close()
	options.Certs = nil
	_, err = Start(patiently(t), options)
	wantMessage(t, err, "run with --certs-dir")
}

func TestAnAddressFromAnEarlierRunNeedsLeaveAgain(t *testing.T) {
	options, refusal := optionsFor(t, 1), errors.New("not there")
	server := start(t, options)
	must(t, server.Listen(patiently(t), freeAddr(t)))
	server.Close()
	options.MayListen = func(string) error { return refusal }
	if _, err := Start(patiently(t), options); !errors.Is(err, refusal) {
		t.Errorf("got %v", err)
	}
}

func TestAWebPageCannotCallAMember(t *testing.T) {
	server := start(t, optionsFor(t, 1))
	must(t, server.Listen(patiently(t), freeAddr(t)))
	for header, want := range map[string]int{"X-Server-From": http.StatusOK, "Origin": http.StatusForbidden, "Accept": http.StatusForbidden} {
		request, err := http.NewRequestWithContext(patiently(t), http.MethodGet, "http://"+server.Addr()+membersPath, nil)
		must(t, err)
		request.Header.Set(header, "")
		response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
		must(t, err)
		if response.Body.Close(); response.StatusCode != want {
			t.Errorf("with %s: got %s, want %d", header, response.Status, want)
		}
	}
}
