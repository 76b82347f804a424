package kafkaproto

import (
	"errors"
	"io"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestOnlyAConnectionWithNoReplyToLoseIsReset(t *testing.T) {
	b := newTestBroker(t)
	served, produced, fresh, abandoned, mistaken := b.dial(t, "app"), b.dial(t, "app"), b.dial(t, "app"), b.dial(t, "app"), b.dial(t, "app")
	topic := served.createTopic("orders", 1)
	produced.produce(topic, 0, "paid")
	for _, c := range []*rawClient{fresh, abandoned, mistaken} {
		call[*kmsg.ApiVersionsResponse](c, kmsg.NewPtrApiVersionsRequest())
	}
	wantEnd := func(name string, c *rawClient, want error) {
		t.Helper()
		if _, err := c.socket.Read(make([]byte, 1)); !errors.Is(err, want) {
			t.Errorf("the %s connection: got %v, want %v", name, err, want)
		}
	}

	mistaken.write([]byte{0xff, 0xff, 0xff, 0xff})
	wantEnd("mistaken", mistaken, io.EOF)

	b.server.mu.Lock()
	for c := range b.server.conns {
		if c.socket.RemoteAddr().String() == abandoned.socket.LocalAddr().String() {
			c.abort(errOutOfTouch)
		}
	}
	b.server.mu.Unlock()
	wantEnd("abandoned", abandoned, syscall.ECONNRESET)

	b.server.Close()
	wantEnd("fresh", fresh, syscall.ECONNRESET)
	wantEnd("served", served, io.EOF)
	wantEnd("produced", produced, io.EOF)
}
