// Package format encodes and decodes the archive's keys, indexes and manifests, which
// docs/archive-format.md specifies. It does no I/O. A decoded value is never changed, and may be
// shared; a Builder has one user at a time.
package format

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/google/uuid"
)

// The three objects of a segment differ in their extension.
const (
	LogExt      = ".log"
	IndexExt    = ".idx"
	ManifestExt = ".json"
)

var (
	// ErrDamaged means that an object's bytes are not those that were written.
	ErrDamaged = errors.New("damaged")
	// ErrGone means that an object is missing, and so is its manifest.
	ErrGone = errors.New("it was replaced or deleted after it was listed")
)

// Name says where in which partition a segment begins.
type Name struct {
	Tenant     string    `json:"tenant"`
	Namespace  string    `json:"namespace"`
	Topic      string    `json:"topic"`
	TopicID    uuid.UUID `json:"topic_id"`
	Partition  int32     `json:"partition"`
	BaseOffset int64     `json:"base_offset"`
}

// Stem returns the key of one upload of the segment, without the store's prefix or an extension:
//
//	<tenant>/<namespace>/topics/<topic>/<topic-id>/<partition>/<base-offset:020d>.<upload-id>
func (n Name) Stem(upload uuid.UUID) string {
	return fmt.Sprintf("%s/%s/topics/%s/%s/%d/%020d.%s",
		n.Tenant, n.Namespace, n.Topic, n.TopicID, n.Partition, n.BaseOffset, upload)
}

var legalElement = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

// IsElement reports whether a name can stand in a key as it is. The rule is Kafka's for topics,
// which makes one harmless path element on every store and file system.
func IsElement(name string) bool {
	return legalElement.MatchString(name) && name != "." && name != ".."
}

// ParseStem is the inverse of Stem. It accepts only what Stem makes of legal names.
func ParseStem(stem string) (name Name, upload uuid.UUID, err error) {
	if parts := strings.Split(stem, "/"); len(parts) == 7 {
		offsetText, uploadText, _ := strings.Cut(parts[6], ".")
		topicID, topicErr := uuid.Parse(parts[4])
		partition, partitionErr := strconv.ParseUint(parts[5], 10, 31)
		offset, offsetErr := strconv.ParseUint(offsetText, 10, 63)
		upload, err = uuid.Parse(uploadText)
		name = Name{parts[0], parts[1], parts[3], topicID, int32(partition), int64(offset)}
		if errors.Join(topicErr, partitionErr, offsetErr, err) == nil && name.Stem(upload) == stem &&
			IsElement(name.Tenant) && IsElement(name.Namespace) && IsElement(name.Topic) {
			return name, upload, nil
		}
	}
	return Name{}, uuid.Nil, fmt.Errorf("%q is not the key of a segment", stem)
}
