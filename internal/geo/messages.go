package geo

import (
	"github.com/google/uuid"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/partition"
	"github.com/terrace/terrace/offload/state"
	"github.com/terrace/terrace/tenancy"
)

// Clusters speak HTTP/1.1 and JSON under PathPrefix, where the first element is the version.
//
//	POST hello      nothing; proves that each side knows the other
//	POST catalogue  catalogueRequest and catalogueReply: a namespace's state, topics and schemas
//	POST offsets    offsetsRequest and offsetsReply: one page of group offsets
//	POST schemas    a subject, and nothing once the caller's schemas have been polled and taken
//	POST backlog    nothing, and by namespace the LinkBacklog towards the caller
//	POST handover   handoverRequest and handoverReply
//	GET  records    upgraded to a stream of records; the query has namespace, lineage and broker
//
// A request names both clusters in headers. Under TLS its bearer token is a pass (see certs.Keyring.Pass).
// An error is a problem.
const (
	// PathPrefix is where a node's HTTP address serves other clusters.
	PathPrefix = "/geo/"
	pathV1     = PathPrefix + "v1/"

	fromHeader      = "Terrace-Cluster"
	toHeader        = "Terrace-To"
	upgradeProtocol = "terrace-geo/1"

	maxRequestBytes = 256 << 10
	// maxReplyBytes holds the schemas of a namespace, and 100,000 topics.
	maxReplyBytes = 128 << 20
)

// A problem is the body of an error. The reason tells this package's refusals from those of a proxy.
type problem struct {
	Reason string `json:"reason"`
	Detail string `json:"detail"`
}

// marks say which version of each part of a namespace a cluster has.
type marks struct {
	Topics       uint64 `json:"topics,omitempty"`
	Schemas      int64  `json:"schemas"`
	GroupConfigs uint64 `json:"group_configs,omitempty"`
}

var noMarks = marks{Schemas: -1}

type catalogueRequest struct {
	Namespace string `json:"namespace"`
	greeting
	// Offer asks for the namespace to be created if it is missing. Joined then lists who has had it.
	Offer  bool     `json:"offer,omitempty"`
	Joined []string `json:"joined,omitempty"`
	// News asks to be called back soon.
	News bool  `json:"news,omitempty"`
	Have marks `json:"have"`
}

// A catalogueReply leaves out each part that the caller has, or that could not be read.
type catalogueReply struct {
	greeting
	// Instance changes if the namespace is deleted and made again.
	Instance     string         `json:"instance"`
	Marks        marks          `json:"marks"`
	Topics       []topicEntry   `json:"topics,omitempty"`
	Schemas      *state.Schemas `json:"schemas,omitempty"`
	GroupConfigs []groupConfig  `json:"group_configs,omitempty"`
	// Shards has an entry for each partition of the two logs of group offsets. The share groups' count from firstShareShard.
	Shards []shardDigest `json:"shards,omitempty"`
	NowMs  int64         `json:"now_ms"`
	// Unread says why parts are left out that the caller may lack.
	Unread string `json:"unread,omitempty"`
}

type topicEntry struct {
	Name          string            `json:"name"`
	Lineage       cluster.TopicID   `json:"lineage"`
	Partitions    int32             `json:"partitions"`
	Configs       map[string]string `json:"configs,omitempty"`
	ConfigVersion int64             `json:"config_version,omitempty"`
}

type groupConfig struct {
	Group  state.Text        `json:"group"`
	Values map[string]string `json:"values"`
}

type shardDigest struct {
	Index  int32  `json:"index"`
	Sum    uint64 `json:"sum"`
	OpenMs int64  `json:"open_ms"`
}

// A subject names a namespace that both clusters have agreed on.
type subject struct {
	Namespace string    `json:"namespace"`
	Lineage   uuid.UUID `json:"lineage"`
}

// A page picks the commits of one shard that were made since a time, and that sort after a key.
type page struct {
	Shard   int32  `json:"shard"`
	SinceMs int64  `json:"since_ms"`
	After   []byte `json:"after,omitempty"`
}

type offsetsRequest struct {
	subject
	page
}

type offsetsReply struct {
	Commits []commit `json:"commits"`
	Next    []byte   `json:"next,omitempty"` // The After of the next page, if there is one.
}

// A commit is how far a group has read one partition.
type commit struct {
	Group     state.Text      `json:"group"`
	Topic     string          `json:"topic"`
	Lineage   cluster.TopicID `json:"lineage"`
	Partition int32           `json:"partition"`
	Metadata  state.Text      `json:"metadata,omitempty"`
	TimeMs    int64           `json:"time_ms"`
	// Progress is nil if it could not be found at the moment.
	Progress *partition.Progress `json:"progress,omitempty"`
}

type handoverRequest struct {
	subject
	Term tenancy.Term `json:"term"`
}

type handoverReply struct {
	// Waiting is empty once the caller has every record that the primary will ever take in this term.
	Waiting string `json:"waiting,omitempty"`
}
