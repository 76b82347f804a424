package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/terrace/terrace/offload/internal/format"
)

// The keys under <tenant>/<namespace>/state/:
//
//	<cluster-id>.<namespace-id>[.<incarnation>]/<sequence:020d>.<upload-id>.json    a State
//	claims/<sequence:020d>.<cluster-id>.json                                        a Claim
const (
	claimsName = "claims"
	// keptVersions leaves a reader something to fall back on, and time to read what it has listed.
	keptVersions = 3
)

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

// Saved is all that a directory's state/ says.
type Saved struct {
	// States has the latest of each writer's incarnations. Those that were taken over come first, then the older.
	States []State
	// Claims are in the order in which they were made.
	Claims []Claim
	// Unreadable names the objects that were passed over as damaged, or as too new.
	Unreadable []error
}

// Load reads the claims, and each directory's latest state that can be read.
func (d Dir) Load(ctx context.Context, store Reader) (Saved, error) {
	saved, err := d.load(ctx, store, d.prefix(), nil)
	slices.SortFunc(saved.States, func(a, b State) int {
		return cmp.Or(cmp.Compare(saved.lastClaimOf(a.Writer), saved.lastClaimOf(b.Writer)), a.Saved.Compare(b.Saved))
	})
	return saved, err
}

// Latest returns what a writer saved last, in any incarnation, or the zero State.
func (d Dir) Latest(ctx context.Context, store Reader, writer Writer) (State, error) {
	return d.latest(ctx, store, d.prefix(), writer)
}

// LatestOf is Latest for one incarnation.
func (d Dir) LatestOf(ctx context.Context, store Reader, writer Writer, incarnation uint64) (State, error) {
	return d.latest(ctx, store, d.prefixOf(writer, incarnation), writer)
}

func (d Dir) latest(ctx context.Context, store Reader, prefix string, writer Writer) (State, error) {
	saved, err := d.load(ctx, store, prefix, &writer)
	if err != nil || len(saved.States) == 0 {
		return State{}, err
	}
	return slices.MaxFunc(saved.States, func(a, b State) int { return a.Saved.Compare(b.Saved) }), nil
}

// Claims is Load for the claims alone.
func (d Dir) Claims(ctx context.Context, store Reader) ([]Claim, error) {
	saved, err := d.load(ctx, store, d.claimsPrefix(), nil)
	return saved.Claims, errors.Join(append(saved.Unreadable, err)...)
}

// load reads only one writer's states, unless that is nil.
func (d Dir) load(ctx context.Context, store Reader, prefix string, only *Writer) (saved Saved, err error) {
	versions, err := d.list(ctx, store, prefix)
	if err != nil {
		return Saved{}, err
	}
	found := map[string]bool{} // By directory.
	for _, v := range slices.Backward(versions) {
		if found[path.Dir(v.key)] || only != nil && (v.isClaim || v.writer != *only) {
			continue
		}
		data, err := store.Get(ctx, v.key, 0, MaxBytes)
		if errors.Is(err, fs.ErrNotExist) {
			continue // It has been deleted since it was listed.
		} else if err != nil {
			return Saved{}, err
		}
		if err := saved.add(v, data); err != nil {
			saved.Unreadable = append(saved.Unreadable, fmt.Errorf("%s: %w", v.key, err))
		} else if !v.isClaim {
			found[path.Dir(v.key)] = true
		}
	}
	slices.Reverse(saved.Claims)
	return saved, nil
}

func (s *Saved) add(v version, data []byte) error {
	if v.isClaim {
		var claim Claim
		err := format.Unseal(data, formatVersion, &claim)
		if err == nil {
			s.Claims = append(s.Claims, claim)
		}
		return err
	}
	decoded, err := decodeState(data, v.writer)
	if err == nil && decoded.Incarnation != v.incarnation {
		err = fmt.Errorf("%w: another incarnation saved it", format.ErrDamaged)
	}
	if err == nil {
		s.States = append(s.States, decoded)
	}
	return err
}

func (s Saved) lastClaimOf(writer Writer) int {
	for i, claim := range slices.Backward(s.Claims) {
		if claim.Writer == writer {
			return i
		}
	}
	return -1
}

// Disowns reports whether a cluster's segment reaches past where another cluster took its
// partition over. Those offsets have been given to other records.
func (s Saved) Disowns(cluster, topic uuid.UUID, partition int32, end int64) bool {
	for _, claim := range slices.Backward(s.Claims) {
		if claim.Finished && claim.ClusterID == cluster {
			return false
		}
		if ends, restored := claim.Ends[topic]; restored && (int(partition) >= len(ends) || end > ends[partition]) {
			return true
		}
	}
	return false
}

// Save writes a state as the next version of its writer's incarnation, and deletes all but the last few of those.
func (d Dir) Save(ctx context.Context, store Store, s State) error {
	s.Version = formatVersion
	older, err := d.append(ctx, store, d.prefixOf(s.Writer, s.Incarnation), uuid.New(), s)
	if err != nil {
		return err
	}
	return deleteAll(ctx, store, older[:max(0, len(older)+1-keptVersions)])
}

// Claim writes a claim after all that exist.
func (d Dir) Claim(ctx context.Context, store Store, claim Claim) error {
	claim.Version = formatVersion
	_, err := d.append(ctx, store, d.claimsPrefix(), claim.ClusterID, claim)
	return err
}

func (d Dir) append(ctx context.Context, store Store, prefix string, id uuid.UUID, object any) (older []version, err error) {
	data, err := encode(object)
	if err != nil {
		return nil, fmt.Errorf("the state of %s: %w", d, err)
	}
	if older, err = d.list(ctx, store, prefix); err != nil {
		return nil, err
	}
	sequence := uint64(1)
	if len(older) > 0 {
		sequence = older[len(older)-1].sequence + 1
	}
	return older, store.Put(ctx, versionKey(prefix, sequence, id), data)
}

// Owner returns the cluster that made the last claim, or uuid.Nil. It costs one listing.
func (d Dir) Owner(ctx context.Context, store Reader) (uuid.UUID, error) {
	claims, err := d.list(ctx, store, d.claimsPrefix())
	if err != nil || len(claims) == 0 {
		return uuid.Nil, err
	}
	return claims[len(claims)-1].writer.ClusterID, nil
}

// Withdraw deletes a writer's claims, which frees the former owner. Another namespace of its cluster
// may have claimed the archive since, and those claims stay.
func (d Dir) Withdraw(ctx context.Context, store Store, writer Writer) error {
	claims, err := d.list(ctx, store, d.claimsPrefix())
	if err != nil {
		return err
	}
	var own []version
	for _, v := range slices.Backward(claims) {
		if v.writer.ClusterID != writer.ClusterID {
			continue
		}
		var claim Claim
		data, err := store.Get(ctx, v.key, 0, MaxBytes)
		if err == nil {
			err = format.Unseal(data, formatVersion, &claim)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", v.key, err)
		}
		if claim.Writer == writer {
			own = append(own, v)
		}
	}
	return deleteAll(ctx, store, own)
}

// Remove deletes a writer's states, of every incarnation. If it made the last claim, the states of the clusters that it
// has stopped go too, and last of all the claims.
func (d Dir) Remove(ctx context.Context, store Store, writer Writer) error {
	claims, err := d.Claims(ctx, store)
	if err != nil {
		return err
	}
	versions, err := d.list(ctx, store, d.prefix())
	if err != nil {
		return err
	}
	owns := len(claims) > 0 && claims[len(claims)-1].Writer == writer
	var first, last []version
	for _, v := range versions {
		switch {
		case v.isClaim && owns:
			last = append(last, v)
		case v.writer == writer || owns && v.writer.ClusterID != writer.ClusterID:
			first = append(first, v)
		}
	}
	schemas, err := d.schemasBeside(ctx, store, writer, first)
	if err != nil {
		return err
	}
	return deleteAll(ctx, store, slices.Concat(schemas, first, last))
}

func deleteAll(ctx context.Context, store Store, versions []version) error {
	for _, v := range versions {
		if err := store.Delete(ctx, v.key); err != nil {
			return err
		}
	}
	return nil
}
