package offload

import (
	"encoding/binary"
	"strings"
	"time"

	"github.com/google/uuid"
)

// clusterTagAt is where the bytes begin that an upload's ID shares with its cluster's.
const clusterTagAt = 10

// Object names one upload of a segment.
type Object struct {
	Store string `json:"store"`
	// Stem is the key without the store's prefix or an extension.
	Stem string `json:"stem"`
}

// namespace returns "tenant/namespace".
func (o Object) namespace() string {
	tenant, rest, _ := strings.Cut(o.Stem, "/")
	name, _, _ := strings.Cut(rest, "/")
	return o.Stem[:min(len(tenant)+1+len(name), len(o.Stem))]
}

func (o Object) directory() string { return o.Stem[:strings.LastIndexByte(o.Stem, '/')+1] }

// NewObject names a fresh upload. It does no I/O.
func (s *Service) NewObject(store string, name SegmentName) Object {
	return Object{Store: store, Stem: name.Stem(s.NewUploadID())}
}

// NewUploadID returns a version 7 UUID that ends as the cluster's ID does. So a key alone tells
// whose upload it is and when that began, which no listing of unfinished uploads does.
func (s *Service) NewUploadID() uuid.UUID {
	// The library's own never go back in time, and so would stay ahead of a clock that was corrected.
	id := uuid.New()
	binary.BigEndian.PutUint64(id[:], uint64(time.Now().UnixMilli())<<16|0x7000|binary.BigEndian.Uint64(id[:])&0xfff)
	copy(id[clusterTagAt:], s.options.ClusterID[clusterTagAt:])
	return id
}
