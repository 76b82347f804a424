package kafkaproto

import (
	"context"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/tenancy/acl"
)

// serveListConfigResources lists what DescribeConfigs has configs for.
func serveListConfigResources(ctx context.Context, s *scope, req *kmsg.ListConfigResourcesRequest) *kmsg.ListConfigResourcesResponse {
	if err := s.mayOnCluster(acl.DescribeConfigs); err != nil {
		return refuseListConfigResources(req, err.Error())
	}
	resp := kmsg.NewPtrListConfigResourcesResponse()
	if req.Version == 0 { // It lists only subscriptions to client metrics.
		return resp
	}
	for _, kind := range req.ResourceTypes {
		switch kmsg.ConfigResourceType(kind) {
		case kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeBrokerLogger,
			kmsg.ConfigResourceTypeClientMetrics, kmsg.ConfigResourceTypeGroupConfig:
		default:
			resp.ErrorCode = kerr.UnsupportedVersion.Code
			return resp
		}
	}
	add := func(kind kmsg.ConfigResourceType, name string) {
		resp.ConfigResources = append(resp.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: int8(kind)})
	}
	wanted := func(kind kmsg.ConfigResourceType) bool {
		return len(req.ResourceTypes) == 0 || slices.Contains(req.ResourceTypes, int8(kind))
	}
	if wanted(kmsg.ConfigResourceTypeBroker) {
		for _, broker := range s.brokers() {
			add(kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(broker.id)))
		}
	}
	if wanted(kmsg.ConfigResourceTypeTopic) {
		for _, topic := range s.listedTopics() {
			add(kmsg.ConfigResourceTypeTopic, topic.Name)
		}
	}
	if wanted(kmsg.ConfigResourceTypeGroupConfig) {
		s.refreshGroupConfigs(ctx)
		for _, group := range s.configuredGroups() {
			add(kmsg.ConfigResourceTypeGroupConfig, group)
		}
	}
	return resp
}

func refuseListConfigResources(*kmsg.ListConfigResourcesRequest, string) *kmsg.ListConfigResourcesResponse {
	return &kmsg.ListConfigResourcesResponse{ErrorCode: kerr.ClusterAuthorizationFailed.Code}
}
