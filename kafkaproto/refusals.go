package kafkaproto

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A client that has no namespace gets the authorization error of whatever it asks about, with the
// reason where the reply has a field for it.
var (
	errGroupRefused = kerr.GroupAuthorizationFailed
	errTxnRefused   = kerr.TransactionalIDAuthorizationFailed
)

func topicRefusal(reason string) error { return &explainedError{kerr.TopicAuthorizationFailed, reason} }

func groupRefusal(reason string) error { return &explainedError{errGroupRefused, reason} }

func clusterRefusal(reason string) error {
	return &explainedError{kerr.ClusterAuthorizationFailed, reason}
}

func configsRefusal(kind kmsg.ConfigResourceType, reason string) error {
	switch kind {
	case kmsg.ConfigResourceTypeTopic:
		return topicRefusal(reason)
	case kmsg.ConfigResourceTypeGroupConfig:
		return groupRefusal(reason)
	default:
		return clusterRefusal(reason)
	}
}
