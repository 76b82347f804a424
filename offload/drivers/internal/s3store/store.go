// Package s3store makes a driver of a thin S3 client. Prefixes, Content-MD5, paging, time limits,
// retries and the wording of errors are here, so that they are the same with either library.
// A Store is safe for concurrent use.
package s3store

import (
	"cmp"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/terrace/terrace/offload/objectstore"
)

// Client sends one request a call to one bucket, and never retries. Keys are whole. When the
// server answers with an error, that is a *ResponseError.
type Client interface {
	// Get reads from first to last, both included.
	Get(ctx context.Context, key string, first, last int64) (Range, error)
	// List returns a page of keys, and the cursor of the next page or "".
	List(ctx context.Context, prefix, cursor string) (keys []string, next string, err error)
	Put(ctx context.Context, key string, data []byte, contentMD5 string) error
	Delete(ctx context.Context, key string) error

	Begin(ctx context.Context, key string) (uploadID string, err error)
	PutPart(ctx context.Context, key, uploadID string, number int, data []byte, contentMD5 string) (etag string, err error)
	Complete(ctx context.Context, key, uploadID string, parts []StoredPart) error
	// Uploads returns a page of the unfinished uploads after one, and that of the next page or zero.
	Uploads(ctx context.Context, prefix string, after Unfinished) (uploads []Unfinished, next Unfinished, err error)
	Abort(ctx context.Context, key, uploadID string) error

	// Measure is the one call that reads any number of pages.
	Measure(ctx context.Context, prefix string) (objectstore.Holdings, error)

	Close()
}

// Unfinished is a multipart upload.
type Unfinished struct{ Key, ID string }

// Range is the reply to a ranged read.
type Range struct {
	Body          io.ReadCloser
	ContentRange  string
	ContentLength int64
}

// StoredPart is a part that the server has taken.
type StoredPart struct {
	Number int
	ETag   string
}

// Store is an objectstore.Driver.
type Store struct {
	client   Client
	location objectstore.Location
	endpoint string
}

// New returns the driver. The endpoint is only for messages, and is empty for AWS.
func New(client Client, location objectstore.Location, endpoint string) *Store {
	return &Store{client: client, location: location, endpoint: cmp.Or(endpoint, "AWS")}
}

// Close implements objectstore.Driver.
func (s *Store) Close() { s.client.Close() }

// onKey runs a request about one object that moves about so many bytes.
func (s *Store) onKey(ctx context.Context, verb, key string, bytes int64, request func(context.Context, string) error) error {
	if err := objectstore.CheckKey(key); err != nil {
		return err
	}
	key = s.location.Prefix + key
	return s.explain(ctx, verb, key, retry(ctx, bytes, func(ctx context.Context) error { return request(ctx, key) }))
}

// Get implements objectstore.Driver.
func (s *Store) Get(ctx context.Context, key string, offset, length int64) (data []byte, err error) {
	if length <= 0 {
		return nil, nil
	}
	// For a small object the length is a mere upper bound, which says nothing of the time to allow.
	const maxExpectedBytes = 4 << 20
	err = s.onKey(ctx, "reading", key, min(length, maxExpectedBytes), func(ctx context.Context, key string) error {
		reply, err := s.client.Get(ctx, key, offset, offset+length-1)
		if statusOf(err) == http.StatusRequestedRangeNotSatisfiable {
			return nil // The object ends before the range.
		} else if err != nil {
			return err
		}
		defer reply.Body.Close()
		data, err = reply.read(offset, length)
		return err
	})
	return data, err
}

// read insists on every byte of the range: a long read can end early, with a clean EOF.
func (r Range) read(offset, length int64) ([]byte, error) {
	var first, last int64
	total := r.ContentLength
	if r.ContentRange != "" {
		if _, err := fmt.Sscanf(r.ContentRange, "bytes %d-%d/%d", &first, &last, &total); err != nil {
			return nil, fmt.Errorf("the server sent the range %q: %w", r.ContentRange, err)
		}
	}
	if first != offset || total < offset {
		return nil, fmt.Errorf("the server ignores ranged reads: it was asked for byte %d on, and began at %d", offset, first)
	}
	data := make([]byte, min(length, total-offset))
	if n, err := io.ReadFull(r.Body, data); err != nil {
		return nil, fmt.Errorf("%w, after %d of %d bytes: %w", errCutShort, n, len(data), err)
	}
	return data, nil
}

// List implements objectstore.Driver.
func (s *Store) List(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return keysUnder(ctx, s, "listing", prefix, s.client.List)
}

// Unfinished implements objectstore.Driver. It asks for those of the whole bucket, because MinIO
// takes any other prefix for a whole key.
func (s *Store) Unfinished(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return keysUnder(ctx, s, "listing the unfinished uploads in", prefix,
		func(ctx context.Context, _ string, after Unfinished) (keys []string, next Unfinished, err error) {
			uploads, next, err := s.client.Uploads(ctx, "", after)
			for _, upload := range uploads {
				keys = append(keys, upload.Key)
			}
			return keys, next, ignoring(codeNoSuchUpload, err)
		})
}

// keysUnder follows a listing from page to page. The zero cursor begins and ends it.
func keysUnder[Cursor comparable](
	ctx context.Context, s *Store, verb, prefix string, page func(context.Context, string, Cursor) ([]string, Cursor, error),
) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		if err := objectstore.CheckPrefix(prefix); err != nil {
			yield("", err)
			return
		}
		whole := s.location.Prefix + prefix
		var cursor, next, none Cursor
		for {
			var keys []string
			err := retry(ctx, 0, func(ctx context.Context) (err error) {
				keys, next, err = page(ctx, whole, cursor)
				return err
			})
			if err == nil && next != none && next == cursor {
				err = errors.New("the server sends the same page again")
			}
			if err != nil {
				yield("", s.explain(ctx, verb, whole, err))
				return
			}
			for _, key := range keys {
				if strings.HasPrefix(key, whole) && !yield(key[len(s.location.Prefix):], nil) {
					return
				}
			}
			if cursor = next; cursor == none {
				return
			}
		}
	}
}

// Measure implements objectstore.Measurer.
func (s *Store) Measure(ctx context.Context, prefix string) (holdings objectstore.Holdings, err error) {
	if err := objectstore.CheckPrefix(prefix); err != nil {
		return holdings, err
	}
	whole := s.location.Prefix + prefix
	err = retry(ctx, 0, func(ctx context.Context) (err error) {
		holdings, err = s.client.Measure(ctx, whole)
		return err
	})
	return holdings, s.explain(ctx, "listing the versions in", whole, err)
}

// contentMD5 is the one checksum of a request's body that every S3 server checks.
func contentMD5(data []byte) string {
	sum := md5.Sum(data)
	return base64.StdEncoding.EncodeToString(sum[:])
}

// Put implements objectstore.Driver.
func (s *Store) Put(ctx context.Context, key string, data []byte) error {
	sum := contentMD5(data)
	return s.onKey(ctx, "writing", key, int64(len(data)), func(ctx context.Context, key string) error {
		return s.client.Put(ctx, key, data, sum)
	})
}

// Delete implements objectstore.Driver.
func (s *Store) Delete(ctx context.Context, key string) error {
	return s.onKey(ctx, "deleting", key, 0, func(ctx context.Context, key string) error {
		return ignoring(codeNoSuchKey, s.client.Delete(ctx, key))
	})
}

// Abort implements objectstore.Driver. A key has an upload for each attempt to begin one, which
// is far fewer than a page.
func (s *Store) Abort(ctx context.Context, key string) error {
	return s.onKey(ctx, "discarding the unfinished uploads to", key, 0, func(ctx context.Context, key string) error {
		uploads, _, err := s.client.Uploads(ctx, key, Unfinished{})
		if err != nil {
			return ignoring(codeNoSuchUpload, err)
		}
		for _, upload := range uploads {
			if upload.Key != key {
				continue
			}
			if err := ignoring(codeNoSuchUpload, s.client.Abort(ctx, key, upload.ID)); err != nil {
				return err
			}
		}
		return nil
	})
}

// Begin implements objectstore.Driver.
func (s *Store) Begin(ctx context.Context, key string) (objectstore.Upload, error) {
	u := &upload{store: s, key: key}
	err := s.onKey(ctx, "writing", key, 0, func(ctx context.Context, key string) (err error) {
		u.id, err = s.client.Begin(ctx, key)
		return err
	})
	if err != nil {
		return nil, err
	}
	return u, nil
}

type upload struct {
	store   *Store
	key, id string

	mu    sync.Mutex
	parts []StoredPart
}

func (u *upload) Put(ctx context.Context, part objectstore.Part) error {
	sum := contentMD5(part.Data)
	return u.store.onKey(ctx, "writing", u.key, int64(len(part.Data)), func(ctx context.Context, key string) error {
		etag, err := u.store.client.PutPart(ctx, key, u.id, part.Number, part.Data, sum)
		if err == nil {
			u.mu.Lock()
			defer u.mu.Unlock()
			u.parts = append(u.parts, StoredPart{Number: part.Number, ETag: etag})
		}
		return err
	})
}

func (u *upload) Complete(ctx context.Context) error {
	u.mu.Lock()
	parts := slices.SortedFunc(slices.Values(u.parts), func(a, b StoredPart) int { return a.Number - b.Number })
	u.mu.Unlock()
	// Some servers copy the parts together, which takes time.
	bytes := int64(len(parts)) * objectstore.MinPartBytes / 10
	return u.store.onKey(ctx, "completing", u.key, bytes, func(ctx context.Context, key string) error {
		return u.store.client.Complete(ctx, key, u.id, parts)
	})
}
