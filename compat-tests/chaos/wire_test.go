package chaos

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// A broker has brokerTimeout to answer a Produce, and wireTimeout is when the client gives up on any request.
	brokerTimeout = time.Second
	wireTimeout   = 1500 * time.Millisecond
)

var errNotSent = errors.New("no connection")

// wire makes Kafka requests one at a time and never retries, so that each answer belongs to one attempt.
type wire struct {
	seeds    []string
	clientID string
	addr     string
	conn     net.Conn
}

func (w *wire) close() {
	if w.conn != nil {
		w.conn.Close()
		w.conn = nil
	}
}

func (w *wire) call(addr string, request kmsg.Request, response kmsg.Response) (err error) {
	if w.addr != addr {
		w.close()
	}
	if w.conn == nil {
		if w.conn, err = net.DialTimeout("tcp", addr, wireTimeout); err != nil {
			return errNotSent
		}
		w.addr = addr
	}
	body, err := w.exchange(kmsg.NewRequestFormatter(kmsg.FormatterClientID(w.clientID)).AppendRequest(nil, request, 0))
	if err != nil {
		w.close()
		return err
	}
	headerBytes := 4 // The correlation ID.
	if request.IsFlexible() {
		headerBytes++ // No tags.
	}
	response.SetVersion(request.GetVersion())
	return response.ReadFrom(body[headerBytes:])
}

func (w *wire) exchange(frame []byte) ([]byte, error) {
	if err := w.conn.SetDeadline(time.Now().Add(wireTimeout)); err != nil {
		return nil, err
	}
	if _, err := w.conn.Write(frame); err != nil {
		return nil, err
	}
	var size uint32
	if err := binary.Read(w.conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	body := make([]byte, size)
	_, err := io.ReadFull(w.conn, body)
	return body, err
}

func (w *wire) anySeed() string { return w.seeds[rand.IntN(len(w.seeds))] }

func hostPort(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }

// leader returns the address of a partition's owner, or "" if the broker that it asks does not tell.
func (w *wire) leader(topic string, index int32) string {
	var response kmsg.MetadataResponse
	request := &kmsg.MetadataRequest{Version: 4, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
	if w.call(w.anySeed(), request, &response) != nil {
		return ""
	}
	for _, p := range response.Topics[0].Partitions {
		for _, broker := range response.Brokers {
			if p.Partition == index && p.Leader == broker.NodeID {
				return hostPort(broker.Host, broker.Port)
			}
		}
	}
	return ""
}

// coordinator is like leader, for the group.
func (w *wire) coordinator() string {
	var response kmsg.FindCoordinatorResponse
	if w.call(w.anySeed(), &kmsg.FindCoordinatorRequest{Version: 1, CoordinatorKey: groupName}, &response) != nil || response.ErrorCode != 0 {
		return ""
	}
	return hostPort(response.Host, response.Port)
}

// produce sends one record with no producer ID, and returns its offset.
func (w *wire) produce(addr, topic string, index int32, value []byte, at time.Time) (int64, error) {
	request := &kmsg.ProduceRequest{
		Version: 7, Acks: -1, TimeoutMillis: int32(brokerTimeout.Milliseconds()),
		Topics: []kmsg.ProduceRequestTopic{{
			Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: index, Records: batchOf(value, at)}},
		}},
	}
	var response kmsg.ProduceResponse
	if err := w.call(addr, request, &response); err != nil {
		return 0, fmt.Errorf("producing to %s: %w", addr, err)
	}
	answer := response.Topics[0].Partitions[0]
	return answer.BaseOffset, kerr.ErrorForCode(answer.ErrorCode)
}

func batchOf(value []byte, at time.Time) []byte {
	// The length counts what follows it, and so does the checksum.
	const lengthEnd, checksumEnd = 12, 21
	record := kmsg.Record{Value: value}
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	batch := kmsg.RecordBatch{
		Magic: 2, PartitionLeaderEpoch: -1, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		FirstTimestamp: at.UnixMilli(), MaxTimestamp: at.UnixMilli(), NumRecords: 1, Records: record.AppendTo(nil),
	}
	data := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(data[lengthEnd-4:], uint32(len(data)-lengthEnd))
	binary.BigEndian.PutUint32(data[checksumEnd-4:], crc32.Checksum(data[checksumEnd:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}
