package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/terrace/terrace/offload/internal/format"
)

const (
	// maxManifestReads bounds the manifests that List reads at once.
	maxManifestReads = 16
	// maxListings bounds how often it lists a scope that a cluster keeps changing.
	maxListings = 3
)

// List returns the partitions in a scope: "" for all, "tenant", "tenant/namespace" or
// "tenant/namespace/topic". They are sorted by name, then older topics of one name first, then by
// index. A manifest that is damaged does not fail the listing: see Segment.Err.
func (r *Reader) List(ctx context.Context, scope string) ([]Partition, error) {
	prefix, err := prefixOf(scope)
	if err != nil {
		return nil, err
	}
	partitions, err := r.list(ctx, prefix)
	// Where a file system folds case, the prefix also leads to topics that differ only in case.
	if parts := strings.Split(scope, "/"); len(parts) == 3 {
		partitions = slices.DeleteFunc(partitions, func(p Partition) bool { return p.Topic != parts[2] })
	}
	return partitions, err
}

// Relist returns a partition as the archive has it at present, which may be with no segments. It
// lists that partition alone, by its names, TopicID and Index.
func (r *Reader) Relist(ctx context.Context, p Partition) (Partition, error) {
	name := format.Name{Tenant: p.Tenant, Namespace: p.Namespace, Topic: p.Topic, TopicID: p.TopicID, Partition: p.Index}
	partitions, err := r.list(ctx, path.Dir(name.Stem(uuid.Nil))+"/")
	if err != nil || len(partitions) == 0 {
		p.Segments, p.Unfinished = nil, nil
		return p, err
	}
	return partitions[0], nil
}

// list tries again if a manifest vanishes, since its replacement may have come too late to be listed.
func (r *Reader) list(ctx context.Context, prefix string) ([]Partition, error) {
	known := map[string]*upload{}
	var uploads []*upload
	for range maxListings {
		var err error
		if uploads, err = r.readUploads(ctx, prefix, known); err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(uploads, func(u *upload) bool { return len(u.extensions) == 0 }) {
			break
		}
	}
	partitions := gather(uploads)
	sortPartitions(partitions)
	if err := r.applyStates(ctx, partitions); err != nil {
		return nil, err
	}
	for _, p := range partitions {
		markSuperseded(p.Segments)
	}
	return partitions, nil
}

// readUploads reads the manifests that are not known from an earlier listing.
func (r *Reader) readUploads(ctx context.Context, prefix string, known map[string]*upload) ([]*upload, error) {
	uploads, err := r.findUploads(ctx, prefix)
	if err != nil {
		return nil, err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(maxManifestReads)
	for i, u := range uploads {
		switch {
		case !slices.Contains(u.extensions, format.ManifestExt):
		case known[u.stem] != nil:
			uploads[i] = known[u.stem]
		default:
			known[u.stem] = u
			group.Go(func() error { return r.readManifest(groupCtx, u) })
		}
	}
	return uploads, group.Wait()
}

func prefixOf(scope string) (string, error) {
	if scope == "" {
		return "", nil
	}
	parts := strings.Split(scope, "/")
	if len(parts) > 3 || slices.ContainsFunc(parts, func(part string) bool { return !format.IsElement(part) }) {
		return "", fmt.Errorf("%q is not of the form tenant, tenant/namespace or tenant/namespace/topic", scope)
	}
	if len(parts) > 1 {
		parts = slices.Insert(parts, 2, "topics")
	}
	return strings.Join(parts, "/") + "/", nil
}

// upload is the objects that share a stem.
type upload struct {
	stem       string
	name       format.Name
	extensions []string
	segment    *Segment // Nil without a manifest.
}

// findUploads returns them in the order of their stems. It passes over keys of any other form.
func (r *Reader) findUploads(ctx context.Context, prefix string) ([]*upload, error) {
	byStem := map[string]*upload{}
	for key, err := range r.bucket.List(ctx, prefix) {
		if err != nil {
			return nil, err
		}
		ext := path.Ext(key)
		stem := strings.TrimSuffix(key, ext)
		if ext != format.LogExt && ext != format.IndexExt && ext != format.ManifestExt {
			continue
		}
		if byStem[stem] == nil {
			name, _, err := format.ParseStem(stem)
			if err != nil {
				continue
			}
			byStem[stem] = &upload{stem: stem, name: name}
		}
		byStem[stem].extensions = append(byStem[stem].extensions, ext)
	}
	return slices.SortedFunc(maps.Values(byStem), func(a, b *upload) int { return strings.Compare(a.stem, b.stem) }), nil
}

func (r *Reader) readManifest(ctx context.Context, u *upload) error {
	key := u.stem + format.ManifestExt
	data, err := r.bucket.Get(ctx, key, 0, format.MaxManifestBytes)
	if errors.Is(err, fs.ErrNotExist) {
		u.extensions = nil // It has been deleted since it was listed.
		return nil
	} else if err != nil {
		return err
	}
	r.manifests.Add(1)
	m, err := format.DecodeManifest(data, u.stem)
	if err != nil {
		u.segment = &Segment{Stem: u.stem, BaseOffset: u.name.BaseOffset, Err: objectError(key, err)}
		return nil
	}
	u.name = m.Name
	u.segment = &Segment{
		Stem: u.stem, BaseOffset: m.BaseOffset, EndOffset: m.EndOffset,
		FirstTime: timeOf(m.FirstTimestamp), MaxTime: timeOf(m.MaxTimestamp),
		Records: m.Records, Bytes: m.Log.Bytes, Created: m.Created, ClusterID: m.ClusterID, manifest: m,
	}
	return nil
}

// gather groups uploads, which are in the order of their stems, by their directory.
func gather(uploads []*upload) []Partition {
	var partitions []Partition
	dir := ""
	for _, u := range uploads {
		if len(u.extensions) == 0 {
			continue
		}
		if path.Dir(u.stem) != dir {
			dir = path.Dir(u.stem)
			partitions = append(partitions, Partition{
				Tenant: u.name.Tenant, Namespace: u.name.Namespace, Topic: u.name.Topic,
				TopicID: u.name.TopicID, Index: u.name.Partition,
			})
		}
		p := &partitions[len(partitions)-1]
		if u.segment == nil {
			for _, ext := range slices.Sorted(slices.Values(u.extensions)) {
				p.Unfinished = append(p.Unfinished, u.stem+ext)
			}
			continue
		}
		if p.Segments = append(p.Segments, *u.segment); u.segment.Err == nil {
			p.Topic = u.name.Topic
		}
	}
	return partitions
}

func sortPartitions(partitions []Partition) {
	lastUpload := map[uuid.UUID]time.Time{}
	for _, p := range partitions {
		for _, segment := range p.Segments {
			if segment.Created.After(lastUpload[p.TopicID]) {
				lastUpload[p.TopicID] = segment.Created
			}
		}
	}
	slices.SortFunc(partitions, func(a, b Partition) int {
		return cmp.Or(
			cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Topic, b.Topic),
			lastUpload[a.TopicID].Compare(lastUpload[b.TopicID]), slices.Compare(a.TopicID[:], b.TopicID[:]),
			cmp.Compare(a.Index, b.Index))
	})
}
