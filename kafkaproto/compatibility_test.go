package kafkaproto

import (
	"fmt"
	"strings"
	"testing"

	"github.com/dustin/go-humanize"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/docstest"
)

func apiRows() string {
	var rows strings.Builder
	rows.WriteString("| Key | API | Versions |\n| --- | --- | --- |\n")
	for key := range kmsg.Key(kmsg.MaxKey + 1) {
		for _, a := range apiTable() {
			if a.key != key {
				continue
			}
			fmt.Fprintf(&rows, "| %d | %s | %d to %d", key, key.Name(), a.minVersion, a.maxVersion)
			if a.minAdvertised != a.minVersion {
				fmt.Fprintf(&rows, ", advertised from %d", a.minAdvertised)
			}
			rows.WriteString(" |\n")
		}
	}
	return rows.String()
}

func limitRows() string {
	size, count := humanize.IBytes, humanize.Comma
	var rows strings.Builder
	rows.WriteString("| What | Limit | Past it |\n| --- | --- | --- |\n")
	const closed = "The connection is closed"
	for _, row := range [][3]any{
		{"Connections to one broker", count(maxConnections), "New ones are closed"},
		{"Time with no request", fmt.Sprint(idleTimeout.Minutes(), " min"), closed},
		{"Time for one request to arrive", fmt.Sprint(frameTimeout.Minutes(), " min"), closed},
		{"A Produce request", size(maxProduceFrameBytes), closed},
		{"Any other request", size(maxOtherFrameBytes), closed},
		{"A client ID", size(maxClientIDBytes), closed},
		{"Array elements and tagged fields in a request", count(maxElements), closed},
		{"The same in requests that change topics, configs, ACLs or leaders, delete records or groups, or describe configs, groups or producers", count(maxAdminElements), closed},
		{"The same in Produce", fmt.Sprintf("%s, and one more for each %d bytes", count(freeProduceElements), bytesPerProduceElement), closed},
		{"Produce requests that await their fsync, on one connection", count(maxPipelined), "The next one waits"},
		{"Error messages in a Produce reply", count(maxExplained), "Further partitions get only a code"},
		{"Replies of over " + size(freeReplyBytes) + " that wait for memory", count(maxWaitingReplies), closed},
		{"A topic's name", fmt.Sprint(cluster.MaxTopicNameLength, " characters"), "`INVALID_TOPIC_EXCEPTION`"},
		{"A topic's partitions", count(cluster.MaxTopicPartitions), "`INVALID_PARTITIONS`"},
		{"Partitions in a DescribeTopicPartitions reply", count(maxPartitionsPerPage), "The reply has a cursor"},
		{"Records in a Fetch reply", size(maxFetchBytes), "The rest comes with the next fetch"},
		{"A fetch's wait", fmt.Sprint(maxFetchWait.Seconds(), " s"), "The reply has what there is"},
		{"Fetch sessions on one connection", count(maxSessionsPerConn), "The least recently used one ends"},
	} {
		fmt.Fprintf(&rows, "| %s | %s | %s |\n", row[0], row[1], row[2])
	}
	return rows.String()
}

func TestCompatibilityPage(t *testing.T) {
	docstest.Want(t, "compatibility.md", "apis", apiRows())
	docstest.Want(t, "compatibility.md", "limits", limitRows())
}
