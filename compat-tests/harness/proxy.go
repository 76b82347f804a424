package harness

import (
	"net"
	"slices"
	"sync"
	"time"
)

const (
	// A direction of a connection has at most proxySlabs slabs of bytes, in proxyChunks reads, on their way.
	proxySlabBytes = 1 << 20
	proxySlabs     = 32
	proxyChunks    = 4096
	proxyReadBytes = 64 << 10 // The least room for a read.
)

// ProxyOptions says what a Proxy does besides passing bytes on.
type ProxyOptions struct {
	// RoundTrip is added to that of every connection, half each way. TCP itself is acknowledged at once.
	RoundTrip time.Duration
	// Record keeps all that passes, for Recorded.
	Record bool
}

// Proxy is a TCP proxy on loopback, which stands for a link that may be slow or cut. It is safe for concurrent use.
type Proxy struct {
	Addr string

	options  ProxyOptions
	relaying sync.WaitGroup

	mu                sync.Mutex
	changed           *sync.Cond
	cut, closed       bool
	pairs             map[*proxyPair]bool
	requests, replies []byte
}

type proxyPair struct{ client, server net.Conn }

// proxyChunk is one read. With no bytes, it is the end of the connection.
type proxyChunk struct {
	bytes []byte
	due   time.Time
	spent []byte // A slab that only earlier chunks are in.
}

// StartProxy passes connections on to a loopback address until t ends.
func StartProxy(t T, target string, options ProxyOptions) *Proxy {
	t.Helper()
	p := &Proxy{Addr: FreeAddr(t), options: options, pairs: map[*proxyPair]bool{}}
	p.changed = sync.NewCond(&p.mu)
	listener, err := net.Listen("tcp", p.Addr)
	Check(t, "opening a proxy", err)
	t.Cleanup(func() {
		listener.Close()
		p.mu.Lock()
		p.closed = true
		p.mu.Unlock()
		p.Reset()
		p.relaying.Wait()
	})
	p.relaying.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			p.connect(client, target)
		}
	})
	return p
}

// Cut holds all bytes back and tells neither side, as when packets are dropped.
func (p *Proxy) Cut() { p.setCut(true) }

// Heal ends a cut, and delivers what it held back.
func (p *Proxy) Heal() { p.setCut(false) }

func (p *Proxy) setCut(cut bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut = cut
	p.changed.Broadcast()
}

// Reset closes every connection, and loses what was on its way.
func (p *Proxy) Reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for pair := range p.pairs {
		p.drop(pair)
	}
}

// Recorded returns what clients have sent so far, and what the target has.
func (p *Proxy) Recorded() (requests, replies []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.requests), slices.Clone(p.replies)
}

// drop needs mu.
func (p *Proxy) drop(pair *proxyPair) {
	pair.client.Close()
	pair.server.Close()
	delete(p.pairs, pair)
	p.changed.Broadcast()
}

func (p *Proxy) connect(client net.Conn, target string) {
	server, err := net.Dial("tcp", target)
	if err != nil {
		client.Close()
		return
	}
	pair := &proxyPair{client, server}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pairs[pair] = true; p.closed {
		p.drop(pair)
		return
	}
	p.relay(pair, client, server, &p.requests)
	p.relay(pair, server, client, &p.replies)
}

// relay reads ahead of its writes, so that a delay does not lower the rate.
func (p *Proxy) relay(pair *proxyPair, from, to net.Conn, record *[]byte) {
	chunks, spare := make(chan proxyChunk, proxyChunks), make(chan []byte, proxySlabs)
	p.relaying.Go(func() { p.readAhead(from, chunks, spare) })
	p.relaying.Go(func() {
		for chunk := range chunks {
			time.Sleep(time.Until(chunk.due))
			open := p.pass(pair, chunk.bytes, record) && len(chunk.bytes) > 0
			if open {
				_, err := to.Write(chunk.bytes)
				open = err == nil
			}
			if !open {
				p.mu.Lock()
				p.drop(pair)
				p.mu.Unlock()
			}
			if chunk.spent != nil {
				spare <- chunk.spent
			}
		}
	})
}

func (p *Proxy) readAhead(from net.Conn, chunks chan<- proxyChunk, spare <-chan []byte) {
	defer close(chunks)
	var slab []byte
	for slabs, used := 0, 0; ; {
		var spent []byte
		if len(slab)-used < proxyReadBytes {
			if spent, used = slab, 0; len(spare) == 0 && slabs < proxySlabs {
				slab, slabs = make([]byte, proxySlabBytes), slabs+1
			} else {
				slab = <-spare
			}
		}
		n, _ := from.Read(slab[used:]) // A socket gives bytes or an error.
		chunks <- proxyChunk{slab[used : used+n], time.Now().Add(p.options.RoundTrip / 2), spent}
		if used += n; n == 0 {
			return
		}
	}
}

// pass waits out a cut, and reports whether the connection is still open.
func (p *Proxy) pass(pair *proxyPair, bytes []byte, record *[]byte) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.cut && p.pairs[pair] {
		p.changed.Wait()
	}
	if p.options.Record {
		*record = append(*record, bytes...)
	}
	return p.pairs[pair]
}
