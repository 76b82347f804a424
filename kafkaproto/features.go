package kafkaproto

import "github.com/twmb/franz-go/pkg/kmsg"

// A feature is a protocol that clients use only if the cluster has finalized its level.
type feature struct {
	name  string
	level int16
}

// features are fixed: every broker has them, and nothing changes their levels.
var features = []feature{
	{"metadata.version", 33},   // 4.4-IV2. Consoles show it as the version of Kafka.
	{"group.version", 1},       // KIP-848.
	{"share.version", 2},       // KIP-932, with dead letters.
	{"transaction.version", 2}, // KIP-890.
}

// featuresEpoch must rise when a release changes the table. Clients keep the highest that they see.
const featuresEpoch = 2

func advertiseFeatures(resp *kmsg.ApiVersionsResponse) {
	resp.FinalizedFeaturesEpoch = featuresEpoch
	for _, f := range features {
		resp.SupportedFeatures = append(resp.SupportedFeatures,
			kmsg.ApiVersionsResponseSupportedFeature{Name: f.name, MinVersion: f.level, MaxVersion: f.level})
		resp.FinalizedFeatures = append(resp.FinalizedFeatures,
			kmsg.ApiVersionsResponseFinalizedFeature{Name: f.name, MinVersionLevel: f.level, MaxVersionLevel: f.level})
	}
}
