package format

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
)

const (
	// MaxManifestBytes bounds a .json.
	MaxManifestBytes = 4 << 20

	manifestVersion = 1
)

// Manifest is a segment's .json, which is sealed.
type Manifest struct {
	Version int `json:"version"`
	Name
	EndOffset int64     `json:"end_offset"` // Exclusive.
	UploadID  uuid.UUID `json:"upload_id"`
	ClusterID uuid.UUID `json:"cluster_id"`
	Created   time.Time `json:"created"`
	Contents
	Index    Digest   `json:"index"`
	Replaces []string `json:"replaces"` // The stems of the segments that this one supersedes.
}

// Contents is the part of a manifest that follows from the .log alone.
type Contents struct {
	// FirstTimestamp is that of the first batch, and need not be the least. Both are -1 if unknown.
	FirstTimestamp int64 `json:"first_timestamp"`
	MaxTimestamp   int64 `json:"max_timestamp"`
	Batches        int64 `json:"batches"`
	// Records counts aborted records, but not markers.
	Records int64  `json:"records"`
	Log     Digest `json:"log"`
}

// Digest identifies an object's bytes.
type Digest struct {
	Bytes  int64  `json:"bytes"`
	SHA256 string `json:"sha256"`
}

// DigestOf returns the digest of a whole object.
func DigestOf(data []byte) Digest {
	sum := sha256.Sum256(data)
	return Digest{Bytes: int64(len(data)), SHA256: hex.EncodeToString(sum[:])}
}

// Encode returns the bytes of the .json.
func (m *Manifest) Encode() ([]byte, error) {
	data, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return nil, err
	}
	if data = Seal(data); len(data) > MaxManifestBytes {
		return nil, fmt.Errorf("the manifest would take %d bytes, and the limit is %d", len(data), MaxManifestBytes)
	}
	return data, nil
}

// DecodeManifest checks and decodes the .json that was found at stem.
func DecodeManifest(data []byte, stem string) (Manifest, error) {
	var m Manifest
	if err := Unseal(data, manifestVersion, &m); err != nil {
		return Manifest{}, err
	}
	// Where a file system folds case, topics that differ only in case share a directory.
	if own := m.Stem(m.UploadID); !strings.EqualFold(own, stem) {
		return Manifest{}, fmt.Errorf("%w: it describes %q", ErrDamaged, own)
	}
	if m.EndOffset < m.BaseOffset {
		return Manifest{}, fmt.Errorf("%w: its offsets are impossible", ErrDamaged)
	}
	return m, nil
}
