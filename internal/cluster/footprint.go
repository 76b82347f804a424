package cluster

import (
	"github.com/terrace/terrace/tenancy"
)

// What a topic's records take in etcd, with their keys, beside its name and configs.
const (
	topicRecordBytes = 128
	ownerRecordBytes = 80
	configEntryBytes = 6
)

// A MetadataGate refuses a change that would add too many bytes to what a namespace has in etcd.
type MetadataGate func(namespace tenancy.NamespaceID, addedBytes int64) error

func (t *Topic) metadataBytes() int64 {
	return int64(topicRecordBytes+len(t.Name)) + int64(t.Partitions)*ownerRecordBytes + configBytes(t.Configs)
}

func configBytes(configs map[string]string) (bytes int64) {
	for name, value := range configs {
		bytes += int64(configEntryBytes + len(name) + len(value))
	}
	return bytes
}

// ask is called with no lock held, since the gate reads the catalogue. Internal topics always pass:
// a namespace that is over its quota must still be able to commit.
func (g *MetadataGate) ask(t *Topic, addedBytes int64) error {
	if g == nil || t.Internal {
		return nil
	}
	if err := (*g)(t.Namespace, addedBytes); err != nil {
		return gateError{err}
	}
	return nil
}

// A gateError is an ErrQuota in the gate's own words.
type gateError struct{ error }

func (e gateError) Unwrap() []error { return []error{ErrQuota, e.error} }

// LimitMetadata has every creation, growth and reconfiguration of a topic pass a gate.
func (c *Cluster) LimitMetadata(gate MetadataGate) { c.metadataGate.Store(&gate) }

// MetadataBytes estimates what a namespace's topics, their configs and their owners take in etcd.
func (c *Cluster) MetadataBytes(namespace tenancy.NamespaceID) (bytes int64) {
	c.view.read(func(s *state) { bytes = s.catalogue(namespace).bytes })
	return bytes
}
