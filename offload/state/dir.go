package state

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"
)

// The keys under <tenant>/<namespace>/state/:
//
//	<cluster-id>.<namespace-id>[.<incarnation>]/<sequence:020d>.<upload-id>.json    a State
//	claims/<sequence:020d>.<cluster-id>.json                                        a Claim
const claimsName = "claims"

// Reader is the part of a store that reading needs.
type Reader interface {
	Get(ctx context.Context, key string, offset, length int64) ([]byte, error)
	List(ctx context.Context, prefix string) iter.Seq2[string, error]
}

// Store is the part of a store that writing needs.
type Store interface {
	Reader
	Put(ctx context.Context, key string, data []byte) error
	Delete(ctx context.Context, key string) error
}

// Dir is one namespace's directory in an archive.
type Dir struct{ Tenant, Namespace string }

// String returns "tenant/namespace".
func (d Dir) String() string { return d.Tenant + "/" + d.Namespace }

func (d Dir) prefix() string { return d.String() + "/state/" }

func (d Dir) claimsPrefix() string { return d.prefix() + claimsName + "/" }

func (d Dir) prefixOf(w Writer, incarnation uint64) string {
	if incarnation == 0 {
		return fmt.Sprintf("%s%s.%d/", d.prefix(), w.ClusterID, w.NamespaceID)
	}
	return fmt.Sprintf("%s%s.%d.%d/", d.prefix(), w.ClusterID, w.NamespaceID, incarnation)
}

// DirOf returns the directory that a key lies in, if any, and whether the key is a claim's.
func DirOf(key string) (dir Dir, isClaim, ok bool) {
	parts := strings.SplitN(key, "/", 3)
	if len(parts) < 3 {
		return Dir{}, false, false
	}
	dir = Dir{parts[0], parts[1]}
	return dir, strings.HasPrefix(key, dir.claimsPrefix()), true
}

// version is what a key says. The writer of a claim is known only by its cluster.
type version struct {
	key         string
	sequence    uint64
	writer      Writer
	incarnation uint64
	isClaim     bool
}

func versionKey(prefix string, sequence uint64, id uuid.UUID) string {
	return fmt.Sprintf("%s%020d.%s.json", prefix, sequence, id)
}

func (d Dir) parse(key string) (v version, ok bool) {
	owner, name, _ := strings.Cut(strings.TrimPrefix(key, d.prefix()), "/")
	sequence, id, _ := strings.Cut(strings.TrimSuffix(name, ".json"), ".")
	cluster, namespace, _ := strings.Cut(owner, ".")
	namespace, incarnation, _ := strings.Cut(namespace, ".")
	// What does not parse is zero, and so does not give the key back.
	v.key, v.isClaim = key, owner == claimsName
	v.sequence, _ = strconv.ParseUint(sequence, 10, 63)
	parsed, _ := uuid.Parse(id)
	if v.isClaim {
		v.writer.ClusterID = parsed
		return v, key == versionKey(d.claimsPrefix(), v.sequence, parsed)
	}
	v.writer.ClusterID, _ = uuid.Parse(cluster)
	v.writer.NamespaceID, _ = strconv.ParseUint(namespace, 10, 64)
	v.incarnation, _ = strconv.ParseUint(incarnation, 10, 64)
	return v, key == versionKey(d.prefixOf(v.writer, v.incarnation), v.sequence, parsed)
}

// list returns the versions under a prefix, each writer's and the claims from the oldest.
func (d Dir) list(ctx context.Context, store Reader, prefix string) ([]version, error) {
	var versions []version
	for key, err := range store.List(ctx, prefix) {
		if errors.Is(err, fs.ErrNotExist) {
			break // A directory store is made by its first write.
		} else if err != nil {
			return nil, err
		}
		if v, ok := d.parse(key); ok {
			versions = append(versions, v)
		}
	}
	slices.SortFunc(versions, func(a, b version) int { return strings.Compare(a.key, b.key) })
	return versions, nil
}
