// Package lent lets one node lend a directory to the others as an object store, so that a single
// node's local store stays whole when the node grows into a cluster. It is as durable as the file
// driver, and is safe for concurrent use. It is made for reach, not for speed.
package lent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"slices"

	"github.com/terrace/terrace/internal/peer"
	"github.com/terrace/terrace/offload/drivers/file"
	"github.com/terrace/terrace/offload/objectstore"
)

const (
	method = "store.lent.v1"
	// chunkBytes keeps a call, with its data in base64, within the peers' limit.
	chunkBytes = 512 << 10
)

type verb string

const (
	verbGet        verb = "get"
	verbList       verb = "list"
	verbUnfinished verb = "unfinished"
	verbBegin      verb = "begin"
	verbWrite      verb = "write"
	verbComplete   verb = "complete"
	verbAbort      verb = "abort"
	verbDelete     verb = "delete"
)

type request struct {
	Verb   verb   `json:"verb"`
	Key    string `json:"key"`
	Offset int64  `json:"offset,omitempty"`
	Length int64  `json:"length,omitempty"`
	Data   []byte `json:"data,omitempty"`
}

type reply struct {
	Data    []byte   `json:"data,omitempty"`
	Keys    []string `json:"keys,omitempty"`
	Missing bool     `json:"missing,omitempty"`
}

// Serve lends a directory to the nodes of the server's cluster.
func Serve(server *peer.Server, dir string) {
	driver := file.New(dir)
	peer.Handle(server, method, func(ctx context.Context, r request) (reply, error) {
		answer, err := serve(ctx, driver, r)
		if errors.Is(err, fs.ErrNotExist) {
			return reply{Missing: true}, nil
		}
		return answer, err
	})
}

func serve(ctx context.Context, driver *file.Driver, r request) (answer reply, err error) {
	switch r.Verb {
	case verbGet:
		answer.Data, err = driver.Get(ctx, r.Key, r.Offset, min(r.Length, chunkBytes))
	case verbList, verbUnfinished:
		list := driver.List
		if r.Verb == verbUnfinished {
			list = driver.Unfinished
		}
		for key, err := range list(ctx, r.Key) {
			if err != nil {
				return reply{}, err
			}
			answer.Keys = append(answer.Keys, key)
		}
	case verbBegin:
		_, err = driver.Begin(ctx, r.Key)
	case verbWrite:
		err = driver.Resume(r.Key).Put(ctx, objectstore.Part{Offset: r.Offset, Data: r.Data})
	case verbComplete:
		err = driver.Resume(r.Key).Complete(ctx)
	case verbAbort:
		err = driver.Abort(ctx, r.Key)
	case verbDelete:
		err = driver.Delete(ctx, r.Key)
	default:
		err = fmt.Errorf("a lent store cannot %q", r.Verb)
	}
	return answer, err
}

// Call runs a method on the node that lends the directory.
type Call func(ctx context.Context, method string, request, response any) error

// New returns the driver of a directory that another node lends.
func New(call Call) objectstore.Driver { return borrower{call} }

type borrower struct{ call Call }

func (b borrower) ask(ctx context.Context, r request) (answer reply, err error) {
	check := objectstore.CheckKey
	if r.Verb == verbList || r.Verb == verbUnfinished {
		check = objectstore.CheckPrefix
	}
	if err := errors.Join(ctx.Err(), check(r.Key)); err != nil {
		return reply{}, err
	}
	if err = b.call(ctx, method, r, &answer); err == nil && answer.Missing {
		err = fs.ErrNotExist
	}
	if err != nil {
		return reply{}, fmt.Errorf("%s %s on the node that holds it: %w", r.Verb, r.Key, err)
	}
	return answer, nil
}

func (b borrower) do(ctx context.Context, v verb, key string) error {
	_, err := b.ask(ctx, request{Verb: v, Key: key})
	return err
}

func (b borrower) Get(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	var data []byte
	for {
		got := int64(len(data))
		answer, err := b.ask(ctx, request{Verb: verbGet, Key: key, Offset: offset + got, Length: length - got})
		if err != nil {
			return nil, err
		}
		if data = append(data, answer.Data...); len(answer.Data) < chunkBytes || int64(len(data)) == length {
			return data, nil
		}
	}
}

func (b borrower) List(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return b.keys(ctx, verbList, prefix)
}

func (b borrower) Unfinished(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return b.keys(ctx, verbUnfinished, prefix)
}

func (b borrower) keys(ctx context.Context, v verb, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		answer, err := b.ask(ctx, request{Verb: v, Key: prefix})
		if err != nil {
			yield("", err)
		}
		for _, key := range answer.Keys {
			if !yield(key, nil) {
				return
			}
		}
	}
}

func (b borrower) Put(ctx context.Context, key string, data []byte) error {
	return objectstore.PutInOnePart(ctx, b, key, data)
}

func (b borrower) Begin(ctx context.Context, key string) (objectstore.Upload, error) {
	return upload{b, key}, b.do(ctx, verbBegin, key)
}

func (b borrower) Abort(ctx context.Context, key string) error  { return b.do(ctx, verbAbort, key) }
func (b borrower) Delete(ctx context.Context, key string) error { return b.do(ctx, verbDelete, key) }
func (borrower) Close()                                         {}

type upload struct {
	borrower borrower
	key      string
}

func (u upload) Put(ctx context.Context, part objectstore.Part) error {
	offset := part.Offset
	for chunk := range slices.Chunk(part.Data, chunkBytes) {
		if _, err := u.borrower.ask(ctx, request{Verb: verbWrite, Key: u.key, Offset: offset, Data: chunk}); err != nil {
			return err
		}
		offset += int64(len(chunk))
	}
	return nil
}

func (u upload) Complete(ctx context.Context) error { return u.borrower.do(ctx, verbComplete, u.key) }
