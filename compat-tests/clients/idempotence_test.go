package clients

import (
	"encoding/binary"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/terrace/terrace/compat-tests/harness"
)

// Each client sends the numbers below idempotentRecords in small batches, and lostReplies of the acknowledgements
// never reach it. It must send those batches again, and the server must not store them again.
const (
	idempotentRecords = 1000
	lostReplies       = 3
	lossInterval      = 7 // Produce requests from one loss to the next.
)

func TestIdempotence(t *testing.T) {
	listener, err := net.Listen("tcp", harness.FreeAddr(t))
	harness.Check(t, "listening", err)
	s := startServer(t, 1, listener.Addr().String())
	proxy := startLossyProxy(t, listener, s.seeds[0])
	s.seeds = []string{listener.Addr().String()}

	check := func(name string, send func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			proxy.toLose.Store(lostReplies)
			send(t)
			if left := proxy.toLose.Load(); left > 0 {
				t.Errorf("only %d of %d replies were lost", lostReplies-left, lostReplies)
			}
			records := s.readAll(t, topicFor(t))
			if len(records) != idempotentRecords {
				t.Errorf("got %d records, want %d", len(records), idempotentRecords)
			}
			for i, record := range records {
				if string(record.Value) != strconv.Itoa(i) {
					t.Fatalf("offset %d holds %q", i, record.Value)
				}
			}
		})
	}
	for _, p := range programs {
		check(p.name, func(t *testing.T) { s.runScenario(t, p.build(t), "idempotence") })
	}
	check("kcat", func(t *testing.T) {
		s.createTopic(t, topicFor(t), 1)
		// -E goes on when the only broker's connection is lost.
		s.kcat(t, strings.Join(numbers(0, idempotentRecords), "\n"), "-P", "-E", "-t", topicFor(t),
			"-X", "enable.idempotence=true", "-X", "batch.num.messages=10", "-X", "reconnect.backoff.max.ms=200")
	})
}

// lossyProxy relays Kafka connections, and cuts one in place of passing on a Produce reply.
type lossyProxy struct {
	toLose   atomic.Int32
	produces atomic.Int32
}

func startLossyProxy(t *testing.T, listener net.Listener, target string) *lossyProxy {
	p := &lossyProxy{}
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			wg.Go(func() { p.relay(client, target) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		wg.Wait()
	})
	return p
}

// relay returns once either side has closed.
func (p *lossyProxy) relay(client net.Conn, target string) {
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	var produces sync.Map // The correlation IDs of Produce requests.
	var wg sync.WaitGroup
	wg.Go(func() {
		copyFrames(server, client, func(request []byte) bool {
			if kmsg.Key(binary.BigEndian.Uint16(request)) == kmsg.Produce {
				produces.Store(binary.BigEndian.Uint32(request[4:]), true)
			}
			return true
		})
	})
	copyFrames(client, server, func(reply []byte) bool {
		_, isProduce := produces.LoadAndDelete(binary.BigEndian.Uint32(reply))
		lose := isProduce && p.produces.Add(1)%lossInterval == 0 && p.toLose.Add(-1) >= 0
		return !lose
	})
	wg.Wait()
}

// copyFrames passes on frames until one fails or is refused, and then closes both connections.
func copyFrames(to, from net.Conn, pass func(body []byte) bool) {
	defer to.Close()
	defer from.Close()
	for {
		var size [4]byte
		if _, err := io.ReadFull(from, size[:]); err != nil {
			return
		}
		body := make([]byte, binary.BigEndian.Uint32(size[:]))
		if _, err := io.ReadFull(from, body); err != nil || !pass(body) {
			return
		}
		if _, err := to.Write(append(size[:], body...)); err != nil {
			return
		}
	}
}
