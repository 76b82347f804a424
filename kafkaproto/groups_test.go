package kafkaproto

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/groups"
)

// nearestVersion returns the served version of an API that is closest to the one given.
func nearestVersion(key kmsg.Key, version int16) int16 {
	served := servedVersions(key)
	return min(max(version, served[0]), served[len(served)-1])
}

// callNear sends a request in the nearest version.
func callNear[Response kmsg.Response](c *rawClient, version int16, req kmsg.Request) Response {
	c.t.Helper()
	req.SetVersion(nearestVersion(kmsg.Key(req.Key()), version))
	return call[Response](c, req)
}

func (c *rawClient) findCoordinator(version int16, group string) kmsg.FindCoordinatorResponseCoordinator {
	c.t.Helper()
	resp := callNear[*kmsg.FindCoordinatorResponse](c, version, &kmsg.FindCoordinatorRequest{CoordinatorKey: group, CoordinatorKeys: []string{group}})
	if version >= 4 {
		return resp.Coordinators[0]
	}
	return kmsg.FindCoordinatorResponseCoordinator{NodeID: resp.NodeID, Host: resp.Host, Port: resp.Port, ErrorCode: resp.ErrorCode}
}

func joinGroupRequest(group, memberID string) *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Version: 3, Group: group, MemberID: memberID, SessionTimeoutMillis: 45_000, RebalanceTimeoutMillis: 60_000,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: []byte("wants")}},
	}
}

// leadGroup makes a stable group of one member, in generation 1.
func (c *rawClient) leadGroup(version int16, group string) (memberID string) {
	c.t.Helper()
	joined := callNear[*kmsg.JoinGroupResponse](c, version, joinGroupRequest(group, ""))
	if version >= 4 {
		wantCode(c.t, joined.ErrorCode, kerr.MemberIDRequired)
		equal(c.t, "generation with an error", joined.Generation, -1)
		joined = callNear[*kmsg.JoinGroupResponse](c, version, joinGroupRequest(group, joined.MemberID))
	}
	wantCode(c.t, joined.ErrorCode, nil)
	equal(c.t, "join", fmt.Sprint(joined.Generation, " ", *joined.Protocol, " ", string(joined.Members[0].ProtocolMetadata)), "1 range wants")
	equal(c.t, "leader", joined.LeaderID, joined.MemberID)
	synced := callNear[*kmsg.SyncGroupResponse](c, version, &kmsg.SyncGroupRequest{
		Group: group, Generation: 1, MemberID: joined.MemberID, ProtocolType: new("consumer"), Protocol: joined.Protocol,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: joined.MemberID, MemberAssignment: []byte("gets")}},
	})
	wantCode(c.t, synced.ErrorCode, nil)
	equal(c.t, "assignment", string(synced.MemberAssignment), "gets")
	return joined.MemberID
}

func commitRequest(group string, topic testTopic, index int32, offset int64) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{Group: group, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{
		Topic: topic.name, TopicID: topic.id,
		Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Partition: index, Offset: offset, LeaderEpoch: 3, Metadata: new("note")}},
	}}}
}

func (c *rawClient) commitOffset(version int16, req *kmsg.OffsetCommitRequest) int16 {
	c.t.Helper()
	return callNear[*kmsg.OffsetCommitResponse](c, version, req).Topics[0].Partitions[0].ErrorCode
}

// fetchOffsets asks for partitions 0 and 1 of some topics, or with nil for all. It shows each
// answer as partition=offset/epoch/metadata/error, after the group's error.
func (c *rawClient) fetchOffsets(version int16, group string, topics []testTopic) string {
	c.t.Helper()
	req := &kmsg.OffsetFetchRequest{Group: group, Groups: []kmsg.OffsetFetchRequestGroup{{Group: group, MemberEpoch: -1}}}
	if topics != nil {
		req.Topics, req.Groups[0].Topics = []kmsg.OffsetFetchRequestTopic{}, []kmsg.OffsetFetchRequestGroupTopic{}
	}
	for _, topic := range topics {
		req.Topics = append(req.Topics, kmsg.OffsetFetchRequestTopic{Topic: topic.name, Partitions: []int32{0, 1}})
		req.Groups[0].Topics = append(req.Groups[0].Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: topic.name, TopicID: topic.id, Partitions: []int32{0, 1}})
	}
	resp := callNear[*kmsg.OffsetFetchResponse](c, version, req)
	code, shown := resp.ErrorCode, ""
	show := func(p kmsg.OffsetFetchResponseTopicPartition) {
		shown += fmt.Sprintf(" %d=%d/%d/%s/%d", p.Partition, p.Offset, p.LeaderEpoch, *p.Metadata, p.ErrorCode)
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			show(p)
		}
	}
	for _, answered := range resp.Groups {
		code = answered.ErrorCode
		for _, topic := range answered.Topics {
			for _, p := range topic.Partitions {
				show(kmsg.OffsetFetchResponseTopicPartition(p))
			}
		}
	}
	return fmt.Sprint(code) + shown
}

func (c *rawClient) describeGroup(version int16, group string) kmsg.DescribeGroupsResponseGroup {
	c.t.Helper()
	req := &kmsg.DescribeGroupsRequest{Groups: []string{group, group}, IncludeAuthorizedOperations: true}
	described := callNear[*kmsg.DescribeGroupsResponse](c, version, req).Groups
	equal(c.t, "groups described", len(described), 1)
	return described[0]
}

func (c *rawClient) listGroups(version int16, states, types []string) string {
	c.t.Helper()
	resp := callNear[*kmsg.ListGroupsResponse](c, version, &kmsg.ListGroupsRequest{StatesFilter: states, TypesFilter: types})
	wantCode(c.t, resp.ErrorCode, nil)
	var shown []string
	for _, group := range resp.Groups {
		shown = append(shown, group.Group+":"+group.ProtocolType)
	}
	return strings.Join(shown, " ")
}

func (c *rawClient) deleteGroup(version int16, group string) int16 {
	c.t.Helper()
	return callNear[*kmsg.DeleteGroupsResponse](c, version, &kmsg.DeleteGroupsRequest{Groups: []string{group}}).Groups[0].ErrorCode
}

func (c *rawClient) heartbeat(version int16, group, memberID string, generation int32) int16 {
	c.t.Helper()
	return callNear[*kmsg.HeartbeatResponse](c, version, &kmsg.HeartbeatRequest{Group: group, MemberID: memberID, Generation: generation}).ErrorCode
}

func (c *rawClient) leaveGroup(version int16, group, memberID string) int16 {
	c.t.Helper()
	resp := callNear[*kmsg.LeaveGroupResponse](c, version, &kmsg.LeaveGroupRequest{
		Group: group, MemberID: memberID, Members: []kmsg.LeaveGroupRequestMember{{MemberID: memberID}},
	})
	if version < 3 {
		return resp.ErrorCode
	}
	wantCode(c.t, resp.ErrorCode, nil)
	return resp.Members[0].ErrorCode
}

func since[T any](version, first int16, newer, older T) T {
	if version >= first {
		return newer
	}
	return older
}

func TestGroupLifeInEveryVersion(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		c := tc.add(t, 1).dial(t, "app")
		topic := c.createTopic("orders", 2)
		for v := range int16(11) {
			t.Log("version", v)
			found := c.findCoordinator(v, "g")
			equal(t, "coordinator", fmt.Sprint(found.ErrorCode, found.NodeID, found.Port), "0 1 9092")
			member := c.leadGroup(v, "g")
			equal(t, "member ID", strings.HasPrefix(member, "app-"), true)
			wantCode(t, c.heartbeat(v, "g", member, 1), nil)
			wantCode(t, c.heartbeat(v, "g", member, 2), kerr.IllegalGeneration)

			commit := commitRequest("g", topic, 1, 42)
			wantCode(t, c.commitOffset(v, commit), kerr.UnknownMemberID)
			commit.MemberID, commit.Generation = member, 1
			wantCode(t, c.commitOffset(v, commit), nil)
			committed := fmt.Sprintf(" 1=42/%d/note/0", since(v, 6, 3, -1))
			equal(t, "offsets", c.fetchOffsets(v, "g", []testTopic{topic}), "0 0=-1/-1//0"+committed)
			equal(t, "offsets of no topics", c.fetchOffsets(v, "g", []testTopic{}), "0")
			equal(t, "all offsets", c.fetchOffsets(max(v, 2), "g", nil), "0"+committed)

			d := c.describeGroup(v, "g")
			equal(t, "description", fmt.Sprintf("%s %s %s %s %s", d.State, d.Protocol, d.Members[0].ClientID, d.Members[0].ProtocolMetadata,
				d.Members[0].MemberAssignment), "Stable range app wants gets")
			equal(t, "operations", d.AuthorizedOperations, since[int32](v, 3, 3400, math.MinInt32))
			equal(t, "listing", c.listGroups(v, []string{"stable"}, []string{"Classic"}), "g:consumer")
			equal(t, "listing by state", c.listGroups(v, []string{"Empty"}, nil), since(v, 4, "", "g:consumer"))
			equal(t, "listing by type", c.listGroups(v, nil, []string{"share"}), since(v, 5, "", "g:consumer"))

			wantCode(t, c.deleteGroup(v, "g"), kerr.NonEmptyGroup)
			wantCode(t, c.leaveGroup(v, "g", member), nil)
			wantCode(t, c.leaveGroup(v, "g", member), kerr.UnknownMemberID)
			wantCode(t, c.deleteGroup(v, "g"), nil)

			wantCode(t, c.deleteGroup(v, "g"), kerr.GroupIDNotFound)
			wantCode(t, c.leaveGroup(v, "g", member), kerr.UnknownMemberID)
			wantCode(t, c.commitOffset(v, commit), since(v, 9, kerr.GroupIDNotFound, kerr.IllegalGeneration))
			equal(t, "offsets after deletion", c.fetchOffsets(v, "g", []testTopic{topic}), "0 0=-1/-1//0 1=-1/-1//0")
			d = c.describeGroup(v, "g")
			equal(t, "state", d.State, "Dead")
			wantCode(t, d.ErrorCode, since(v, 6, kerr.GroupIDNotFound, nil))
		}
	})
}

func TestGroupRequestsThatAreRefused(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		c := tc.add(t, 1).dial(t, "app")
		topic := c.createTopic("orders", 2)
		equal(t, "v1 before there is a coordinator", c.fetchOffsets(1, "g", []testTopic{topic}), "0 0=-1/-1//16 1=-1/-1//16")
		equal(t, "v7 before there is a coordinator", c.fetchOffsets(7, "g", []testTopic{topic}), "16")
		equal(t, "listing", c.listGroups(5, nil, nil), "")
		for keyType, want := range map[int8]*kerr.Error{2: kerr.InvalidRequest, 9: kerr.InvalidRequest} {
			resp := call[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: "k", CoordinatorType: keyType})
			wantCode(t, resp.ErrorCode, want)
			equal(t, "node", resp.NodeID, -1)
		}
		c.findCoordinator(6, "g")

		wantCode(t, call[*kmsg.JoinGroupResponse](c, joinGroupRequest("", "")).ErrorCode, kerr.InvalidGroupID)
		wantCode(t, call[*kmsg.SyncGroupResponse](c, &kmsg.SyncGroupRequest{Version: 5, Group: "g"}).ErrorCode, kerr.InconsistentGroupProtocol)
		wantCode(t, c.commitOffset(9, commitRequest("g", topic, 2, 1)), kerr.UnknownTopicOrPartition)
		wantCode(t, c.commitOffset(10, commitRequest("g", testTopic{id: [16]byte{1}}, 0, 1)), kerr.UnknownTopicID)
		mixed := commitRequest("g", topic, 0, 1)
		mixed.Topics[0].Partitions[0].Metadata = new(strings.Repeat("x", groups.MaxOffsetMetadataChars+1))
		mixed.Topics[0].Partitions = append(mixed.Topics[0].Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: 1, Offset: 5})
		wantCode(t, c.commitOffset(9, mixed), kerr.OffsetMetadataTooLarge)
		equal(t, "offsets", c.fetchOffsets(9, "g", []testTopic{topic, topic}), "0 0=-1/-1//0 1=5/0//0 0=-1/-1//0")
	})
}

func TestOffsetsDoNotOutliveTheirTopic(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		b := tc.add(t, 1)
		c := b.dial(t, "app")
		old := c.createTopic("orders", 2)
		c.findCoordinator(6, "g")
		wantCode(t, c.commitOffset(9, commitRequest("g", old, 0, 42)), nil)
		check(t, b.Cluster.DeleteTopic(t.Context(), old.id))
		c.createTopic("orders", 2)
		equal(t, "by name", c.fetchOffsets(9, "g", []testTopic{old}), "0 0=-1/-1//0 1=-1/-1//0")
		equal(t, "by the old ID", c.fetchOffsets(10, "g", []testTopic{old}), "0 0=-1/-1//100 1=-1/-1//100")
		equal(t, "all", c.fetchOffsets(10, "g", nil), "0")
	})
}

func TestGroupsOfTwoNamespacesDoNotMeet(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		b := tc.add(t, 1)
		b.namespace(t, "acme/prod", nil)
		b.namespace(t, "globex/prod", nil)
		ours, theirs := b.dial(t, "acme/prod/app"), b.dial(t, "globex/prod/app")
		topic := ours.createTopic("orders", 2)
		theirs.createTopic("orders", 2)
		ours.findCoordinator(6, "g")
		theirs.findCoordinator(6, "g")
		wantCode(t, ours.commitOffset(10, commitRequest("g", topic, 0, 42)), nil)
		member := ours.leadGroup(9, "g")

		equal(t, "their listing", theirs.listGroups(5, nil, nil), "")
		equal(t, "by name", theirs.fetchOffsets(9, "g", []testTopic{topic}), "0 0=-1/-1//0 1=-1/-1//0")
		equal(t, "by our ID", theirs.fetchOffsets(10, "g", []testTopic{topic}), "0 0=-1/-1//100 1=-1/-1//100")
		wantCode(t, theirs.commitOffset(10, commitRequest("g", topic, 0, 7)), kerr.UnknownTopicID)
		wantCode(t, theirs.leaveGroup(5, "g", member), kerr.UnknownMemberID)
		theirs.leadGroup(9, "g")
		wantCode(t, ours.heartbeat(4, "g", member, 1), nil)
	})
}

func TestCommitWithUnknownOutcomeIsRetriable(t *testing.T) {
	inBubble(t, func(t *testing.T, tc *testCluster) {
		c := tc.add(t, 1).dial(t, "app")
		topic := c.createTopic("orders", 2)
		c.findCoordinator(6, "g")
		wantCode(t, c.commitOffset(9, commitRequest("g", topic, 0, 1)), nil)
		tc.disk.holdAdds()
		wantCode(t, c.commitOffset(9, commitRequest("g", topic, 0, 2)), kerr.CoordinatorNotAvailable)
		equal(t, "before it is durable", c.fetchOffsets(9, "g", nil), "0 0=1/3/note/0")
		tc.disk.releaseAdds()
		time.Sleep(5 * time.Second)
		equal(t, "once it is durable", c.fetchOffsets(9, "g", nil), "0 0=2/3/note/0")
	})
}

func TestGroupFollowsItsPartition(t *testing.T) {
	for how, stop := range map[string]func(*testing.T, *testBroker){
		"kill":     func(_ *testing.T, b *testBroker) { b.Kill() },
		"handover": func(t *testing.T, b *testBroker) { check(t, b.Cluster.Handover(t.Context())) },
	} {
		t.Run(how, func(t *testing.T) {
			inBubble(t, func(t *testing.T, tc *testCluster) {
				brokers := []*testBroker{tc.add(t, 1), tc.add(t, 2)}
				owner := brokers[0].dial(t, "app").findCoordinator(6, "g").NodeID - 1
				synctest.Wait()
				old, next := brokers[owner].dial(t, "app"), brokers[1-owner].dial(t, "app")
				wantCode(t, old.commitOffset(9, commitRequest("g", old.createTopic("orders", 2), 0, 42)), nil)
				member := old.leadGroup(9, "g")
				wantCode(t, next.heartbeat(4, "g", member, 1), kerr.NotCoordinator)
				equal(t, "the other's listing", next.listGroups(5, nil, nil), "")
				old.send(joinGroupRequest("g", "")) // It waits for the first member to join again.
				synctest.Wait()

				stop(t, brokers[owner])
				wantCode(t, receive[*kmsg.JoinGroupResponse](old).ErrorCode, kerr.NotCoordinator)
				time.Sleep(10 * time.Second)
				equal(t, "coordinator", next.findCoordinator(6, "g").NodeID, 2-owner)
				equal(t, "offsets", next.fetchOffsets(9, "g", nil), "0 0=42/3/note/0")
				wantCode(t, next.heartbeat(4, "g", member, 1), nil)
			})
		})
	}
}
