package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/spf13/cobra"

	"github.com/terrace/terrace/internal/admin"
)

const (
	dialTimeout      = 5 * time.Second
	handshakeTimeout = 30 * time.Second
	// readTimeout is longer than any that the server puts on a read, so it ends only calls to a node that hangs.
	readTimeout   = 90 * time.Second
	maxReplyBytes = 256 << 20
)

// dialServer is a variable so that tests can run the commands on an in-memory network.
var dialServer = (&net.Dialer{Timeout: dialTimeout}).DialContext

// apiError is an error that the server reported.
type apiError struct{ model huma.ErrorModel }

func (e *apiError) Error() string {
	text := e.model.Detail
	for _, detail := range e.model.Errors {
		text += fmt.Sprintf("; %s: %s", detail.Location, detail.Message)
	}
	return text
}

// send makes a request, and returns the body of a successful reply for the caller to close.
func (to target) send(cmd *cobra.Command, method, path string, body any) (io.ReadCloser, error) {
	server := to.url
	var encoded bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&encoded).Encode(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(cmd.Context(), method, server+path, &encoded)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if to.token != "" {
		request.Header.Set("Authorization", "Bearer "+to.token)
	}
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: dialServer, DisableKeepAlives: true,
		TLSClientConfig: to.tls, TLSHandshakeTimeout: handshakeTimeout,
	}
	if method == http.MethodGet {
		transport.ResponseHeaderTimeout = readTimeout
	}
	stop := showProgress(cmd, func() string { return "waiting for " + server + " to finish `" + cmd.CommandPath() + "`" })
	response, err := transport.RoundTrip(request) // No redirect is followed: one could turn a request into another.
	stop()
	switch {
	case cmd.Context().Err() != nil && err != nil:
		return nil, errors.New("interrupted" + when(method != http.MethodGet, ": the change may still take effect"))
	case err != nil:
		return nil, fmt.Errorf("no answer from %s (%w): %s", server, err, remedyFor(err))
	case response.StatusCode == http.StatusOK:
		return response.Body, nil
	}
	defer response.Body.Close()
	var failure apiError
	if json.NewDecoder(io.LimitReader(response.Body, maxReplyBytes)).Decode(&failure.model) != nil || failure.model.Detail == "" {
		if response.StatusCode == http.StatusBadRequest && response.TLS == nil {
			return nil, fmt.Errorf("%s answered %s: if the node has --certs-dir, call it with https:// and --certs-dir", server, response.Status)
		}
		return nil, fmt.Errorf("%s answered %s: check that --server names the HTTP address of a Terrace node of this release", server, response.Status)
	}
	return nil, &failure
}

// callAPI makes a request, and decodes its reply.
func callAPI[Reply any](cmd *cobra.Command, method, path string, body any) (reply Reply, err error) {
	to, err := targetOf(cmd)
	if err == nil {
		err = to.call(cmd, method, path, body, &reply)
	}
	return reply, err
}

func (to target) call(cmd *cobra.Command, method, path string, body, reply any) error {
	stream, err := to.send(cmd, method, path, body)
	if err != nil {
		return err
	}
	defer stream.Close()
	if err := json.NewDecoder(io.LimitReader(stream, maxReplyBytes)).Decode(reply); err != nil {
		return fmt.Errorf("the server's reply cannot be read (%w): check that --server names a Terrace node", err)
	}
	return nil
}

// query gets a path, and shows the reply.
func query[Reply any](cmd *cobra.Command, path string, draw func(*table, Reply)) error {
	reply, err := callAPI[Reply](cmd, http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	return show(cmd, reply, func(t *table) { draw(t, reply) })
}

// change makes a change, and shows its outcome.
func change(cmd *cobra.Command, method, path string, body any) error {
	outcome, err := callAPI[admin.Outcome](cmd, method, path, body)
	if err != nil {
		return err
	}
	defer warn(cmd, outcome.Warnings)
	return show(cmd, outcome, func(t *table) { t.row(outcome.Message) })
}

// pathElement makes a user's text one element of a URL's path.
func pathElement(text string) string {
	return "/" + strings.ReplaceAll(url.PathEscape(text), ".", "%2E")
}
