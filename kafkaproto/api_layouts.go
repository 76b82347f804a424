package kafkaproto

import "github.com/twmb/franz-go/pkg/kmsg"

// layouts has the request layout of every API in the table. A test walks kmsg's
// encoding of each, at every version.
var layouts = map[kmsg.Key]layout{
	kmsg.Produce: {
		fieldString.since(3), fieldInt16, fieldInt32,
		structsOf(fieldString.until(12), fieldUUID.since(13), structsOf(fieldInt32, fieldBytes)),
	},
	kmsg.Fetch: {
		fieldInt32.until(14), fieldInt32, fieldInt32, fieldInt32, fieldInt8, fieldInt32.since(7), fieldInt32.since(7),
		structsOf(fieldString.until(12), fieldUUID.since(13),
			structsOf(fieldInt32, fieldInt32.since(9), fieldInt64, fieldInt32.since(12), fieldInt64.since(5), fieldInt32)),
		structsOf(fieldString.until(12), fieldUUID.since(13), valuesOf(fieldInt32)).since(7),
		fieldString.since(11),
		tagged(1, fieldInt32, fieldInt64),
	},
	kmsg.ListOffsets: {
		fieldInt32, fieldInt8.since(2),
		structsOf(fieldString, structsOf(fieldInt32, fieldInt32.since(4), fieldInt64)),
		fieldInt32.since(10),
	},
	kmsg.Metadata: {
		structsOf(fieldUUID.since(10), fieldString),
		fieldInt8.since(4), fieldInt8.since(8).until(10), fieldInt8.since(8),
	},
	kmsg.OffsetCommit: {
		fieldString, fieldInt32.since(1), fieldString.since(1), fieldString.since(7), fieldInt64.since(2).until(4),
		structsOf(fieldString.until(9), fieldUUID.since(10),
			structsOf(fieldInt32, fieldInt64, fieldInt64.since(1).until(1), fieldInt32.since(6), fieldString)),
	},
	kmsg.OffsetFetch: {
		fieldString.until(7),
		structsOf(fieldString, valuesOf(fieldInt32)).until(7),
		structsOf(fieldString, fieldString.since(9), fieldInt32.since(9),
			structsOf(fieldString.until(9), fieldUUID.since(10), valuesOf(fieldInt32))).since(8),
		fieldInt8.since(7),
	},
	kmsg.FindCoordinator: {fieldString.until(3), fieldInt8.since(1), valuesOf(fieldString).since(4)},
	kmsg.JoinGroup: {
		fieldString, fieldInt32, fieldInt32.since(1), fieldString, fieldString.since(5), fieldString,
		structsOf(fieldString, fieldBytes), fieldString.since(8),
	},
	kmsg.DescribeProducers: {structsOf(fieldString, valuesOf(fieldInt32))},
	kmsg.Heartbeat:         {fieldString, fieldInt32, fieldString, fieldString.since(3)},
	kmsg.LeaveGroup: {
		fieldString, fieldString.until(2), structsOf(fieldString, fieldString, fieldString.since(5)).since(3),
	},
	kmsg.SyncGroup: {
		fieldString, fieldInt32, fieldString, fieldString.since(3), fieldString.since(5), fieldString.since(5),
		structsOf(fieldString, fieldBytes),
	},
	kmsg.DescribeGroups: {valuesOf(fieldString), fieldInt8.since(3)},
	kmsg.ListGroups:     {valuesOf(fieldString).since(4), valuesOf(fieldString).since(5)},
	kmsg.ApiVersions:    {fieldString.since(3), fieldString.since(3), fieldString.since(5), fieldInt32.since(5)},
	kmsg.CreateTopics: {
		structsOf(fieldString, fieldInt32, fieldInt16,
			structsOf(fieldInt32, valuesOf(fieldInt32)), structsOf(fieldString, fieldString)),
		fieldInt32, fieldInt8.since(1),
	},
	kmsg.DeleteTopics:   {valuesOf(fieldString).until(5), structsOf(fieldString, fieldUUID).since(6), fieldInt32},
	kmsg.InitProducerID: {fieldString, fieldInt32, fieldInt64.since(3), fieldInt16.since(3)},
	kmsg.AddPartitionsToTxn: {
		fieldString.until(3), fieldInt64.until(3), fieldInt16.until(3), structsOf(fieldString, valuesOf(fieldInt32)).until(3),
		structsOf(fieldString, fieldInt64, fieldInt16, fieldInt8, structsOf(fieldString, valuesOf(fieldInt32))).since(4),
	},
	kmsg.AddOffsetsToTxn: {fieldString, fieldInt64, fieldInt16, fieldString},
	kmsg.EndTxn:          {fieldString, fieldInt64, fieldInt16, fieldInt8},
	kmsg.WriteTxnMarkers: {
		structsOf(fieldInt64, fieldInt16, fieldInt8, structsOf(fieldString, valuesOf(fieldInt32)), fieldInt32, fieldInt8.since(2)),
	},
	kmsg.TxnOffsetCommit: {
		fieldString, fieldString, fieldInt64, fieldInt16, fieldInt32.since(3), fieldString.since(3), fieldString.since(3),
		structsOf(fieldString.until(5), fieldUUID.since(6), structsOf(fieldInt32, fieldInt64, fieldInt32.since(2), fieldString)),
	},
	kmsg.DescribeTransactions: {valuesOf(fieldString)},
	kmsg.ListTransactions:     {valuesOf(fieldString), valuesOf(fieldInt64), fieldInt64.since(1), fieldString.since(2)},
	kmsg.OffsetForLeaderEpoch: {
		fieldInt32.since(3), structsOf(fieldString, structsOf(fieldInt32, fieldInt32.since(2), fieldInt32)),
	},
	kmsg.DescribeConfigs: {
		structsOf(fieldInt8, fieldString, valuesOf(fieldString)), fieldInt8.since(1), fieldInt8.since(3),
	},
	kmsg.CreatePartitions: {structsOf(fieldString, fieldInt32, structsOf(valuesOf(fieldInt32))), fieldInt32, fieldInt8},
	kmsg.OffsetDelete:     {fieldString, structsOf(fieldString, structsOf(fieldInt32))},
	kmsg.ConsumerGroupHeartbeat: {
		fieldString, fieldString, fieldInt32, fieldString, fieldString, fieldInt32,
		valuesOf(fieldString), fieldString.since(1), fieldString, structsOf(fieldUUID, valuesOf(fieldInt32)),
	},
	kmsg.ConsumerGroupDescribe: {valuesOf(fieldString), fieldInt8},
	kmsg.DeleteGroups:          {valuesOf(fieldString)},
	kmsg.DescribeCluster:       {fieldInt8, fieldInt8.since(1), fieldInt8.since(2)},

	kmsg.ShareGroupHeartbeat: {fieldString, fieldString, fieldInt32, fieldString, valuesOf(fieldString)},
	kmsg.ShareGroupDescribe:  {valuesOf(fieldString), fieldInt8},
	kmsg.ShareFetch: {
		fieldString, fieldString, fieldInt32, fieldInt32, fieldInt32, fieldInt32, fieldInt32, fieldInt32, fieldInt8.since(2), fieldInt8.since(2),
		acknowledgementsLayout, structsOf(fieldUUID, valuesOf(fieldInt32)),
	},
	kmsg.ShareAcknowledge:          {fieldString, fieldString, fieldInt32, fieldInt8.since(2), acknowledgementsLayout},
	kmsg.DescribeShareGroupOffsets: {structsOf(fieldString, structsOf(fieldString, valuesOf(fieldInt32)))},
	kmsg.AlterShareGroupOffsets:    {fieldString, structsOf(fieldString, structsOf(fieldInt32, fieldInt64))},
	kmsg.DeleteShareGroupOffsets:   {fieldString, structsOf(fieldString)},

	kmsg.DeleteRecords:           {structsOf(fieldString, structsOf(fieldInt32, fieldInt64)), fieldInt32},
	kmsg.DescribeACLs:            aclLayout,
	kmsg.CreateACLs:              {structsOf(aclLayout...)},
	kmsg.DeleteACLs:              {structsOf(aclLayout...)},
	kmsg.AlterConfigs:            {structsOf(fieldInt8, fieldString, structsOf(fieldString, fieldString)), fieldInt8},
	kmsg.IncrementalAlterConfigs: {structsOf(fieldInt8, fieldString, structsOf(fieldString, fieldInt8, fieldString)), fieldInt8},
	kmsg.DescribeLogDirs:         {structsOf(fieldString, valuesOf(fieldInt32))},
	kmsg.ElectLeaders:            {fieldInt8.since(1), structsOf(fieldString, valuesOf(fieldInt32)), fieldInt32},
	kmsg.AlterPartitionAssignments: {
		fieldInt32, fieldInt8.since(1), structsOf(fieldString, structsOf(fieldInt32, valuesOf(fieldInt32))),
	},
	kmsg.ListPartitionReassignments: {fieldInt32, structsOf(fieldString, valuesOf(fieldInt32))},
	kmsg.ListConfigResources:        {valuesOf(fieldInt8).since(1)},
	kmsg.DescribeTopicPartitions:    {structsOf(fieldString), fieldInt32, nullable(fieldString, fieldInt32)},

	kmsg.DescribeClientQuotas: {structsOf(fieldString, fieldInt8, fieldString), fieldInt8},
	kmsg.AlterClientQuotas: {
		structsOf(structsOf(fieldString, fieldString), structsOf(fieldString, fieldInt64, fieldInt8)), fieldInt8,
	},

	kmsg.SASLHandshake:                {fieldString},
	kmsg.SASLAuthenticate:             {fieldBytes},
	kmsg.DescribeUserSCRAMCredentials: {structsOf(fieldString)},
	kmsg.AlterUserSCRAMCredentials: {
		structsOf(fieldString, fieldInt8), structsOf(fieldString, fieldInt8, fieldInt32, fieldBytes, fieldBytes),
	},
}

var acknowledgementsLayout = structsOf(fieldUUID, structsOf(fieldInt32, structsOf(fieldInt64, fieldInt64, valuesOf(fieldInt8))))

var aclLayout = layout{fieldInt8, fieldString, fieldInt8.since(1), fieldString, fieldString, fieldInt8, fieldInt8}
