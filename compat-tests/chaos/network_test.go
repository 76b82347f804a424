package chaos

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/terrace/terrace/compat-tests/harness"
)

const (
	relayBytes = 32 << 10
	// A link's dialler is unknownNode until a cut needs to know, and noNode if it had closed its end by then.
	unknownNode, noNode = 0, -1
)

// flow is one direction of a connection between two nodes.
type flow struct {
	from, to int
	dialler  int
	etcd     bool
}

// network carries all traffic between nodes through proxies. A cut holds bytes back and tells neither side, as when
// packets are dropped. Clients are not behind it, so they can still reach a node that is cut off.
type network struct {
	t        *testing.T
	routes   map[int][]route // By node.
	relaying sync.WaitGroup
	finding  sync.Mutex // Taken before mu.

	mu        sync.Mutex
	changed   *sync.Cond
	cuts      func(flow) bool // Nil while the network is whole.
	pids      map[int]int
	listeners map[int][]net.Listener
	links     map[*link]bool
}

// route leads from an address that a node advertises to the one at which it listens.
type route struct {
	front, back string
	etcd        bool
}

// link is a connection through a proxy.
type link struct {
	front, back net.Conn
	target      int
	etcd        bool
	dialler     int
	holding     bool
}

// newNetwork puts a cluster that has not been started behind proxies.
func newNetwork(t *testing.T, cluster *harness.Cluster) *network {
	n := &network{t: t, routes: map[int][]route{}, pids: map[int]int{}, listeners: map[int][]net.Listener{}, links: map[*link]bool{}}
	n.changed = sync.NewCond(&n.mu)
	for _, node := range cluster.Nodes {
		peer, member := harness.FreeAddr(t), harness.FreeMetaAddr(t)
		node.Flags = append(node.Flags, "--peer-advertise", peer, "--meta-addr", member)
		n.routes[node.ID] = []route{
			{peer, node.PeerAddr, false}, {node.MetaAddr, member, true}, {portBelow(t, node.MetaAddr), portBelow(t, member), true},
		}
	}
	t.Cleanup(func() {
		for id := range n.routes {
			n.unplug(id)
		}
		n.mu.Lock()
		for l := range n.links {
			n.drop(l)
		}
		n.mu.Unlock()
		n.relaying.Wait()
	})
	return n
}

func portBelow(t *testing.T, addr string) string {
	resolved, err := net.ResolveTCPAddr("tcp", addr)
	harness.Check(t, "reading an address", err)
	resolved.Port--
	return resolved.String()
}

// plug opens the proxies of a node that was just launched.
func (n *network) plug(node *harness.Node) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.pids[node.ID] = node.PID()
	for _, r := range n.routes[node.ID] {
		listener, err := net.Listen("tcp", r.front)
		harness.Check(n.t, "opening a proxy", err)
		n.listeners[node.ID] = append(n.listeners[node.ID], listener)
		n.relaying.Go(func() { n.accept(listener, node.ID, r) })
	}
}

// unplug closes the proxies of a node that is down, so that its ports refuse connections as its own would.
func (n *network) unplug(id int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, listener := range n.listeners[id] {
		listener.Close()
	}
	delete(n.listeners, id)
	delete(n.pids, id)
}

func (n *network) cut(cuts func(flow) bool) {
	n.findDiallers()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cuts = cuts
	n.changed.Broadcast()
}

// heal ends the cut. What it held back is delivered late, or with reset is lost along with its connections.
// It returns the number of those connections.
func (n *network) heal(reset bool) (held int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for l := range n.links {
		if l.holding {
			held++
			if l.holding = false; reset {
				n.drop(l)
			}
		}
	}
	n.cuts = nil
	n.changed.Broadcast()
	return held
}

// drop closes a link. The caller holds mu.
func (n *network) drop(l *link) {
	l.front.Close()
	l.back.Close()
	delete(n.links, l)
	n.changed.Broadcast()
}

func (n *network) accept(listener net.Listener, target int, r route) {
	for {
		front, err := listener.Accept()
		if err != nil {
			return
		}
		back, err := net.Dial("tcp", r.back)
		if err != nil {
			front.Close()
			continue
		}
		l := &link{front: front, back: back, target: target, etcd: r.etcd}
		n.mu.Lock()
		n.links[l] = true
		if n.listeners[target] == nil {
			n.drop(l)
		}
		n.mu.Unlock()
		n.relaying.Go(func() { n.relay(l, front, back) })
		n.relaying.Go(func() { n.relay(l, back, front) })
	}
}

// relay copies one direction. The end of a connection crosses a cut no sooner than its bytes do.
func (n *network) relay(l *link, from, to net.Conn) {
	buffer := make([]byte, relayBytes)
	for {
		count, err := from.Read(buffer)
		if !n.awaitPassage(l, from == l.front) || err != nil {
			break
		}
		if _, err := to.Write(buffer[:count]); err != nil {
			break
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.drop(l)
}

// awaitPassage waits while a cut applies, and reports whether the link is still open.
func (n *network) awaitPassage(l *link, outbound bool) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	for n.links[l] && n.cuts != nil {
		switch l.dialler {
		case unknownNode:
			n.mu.Unlock()
			n.findDiallers()
			n.mu.Lock()
			continue
		case noNode:
			return false
		}
		f := flow{from: l.dialler, to: l.target, dialler: l.dialler, etcd: l.etcd}
		if !outbound {
			f.from, f.to = f.to, f.from
		}
		if f.from == f.to || !n.cuts(f) {
			break
		}
		l.holding = true
		n.changed.Wait()
	}
	return n.links[l]
}

// findDiallers learns which node holds the other end of each link: all dial from the same host, so only their open
// sockets tell. That is slow on a busy machine, so it is done for many links at once, and holds up no others.
func (n *network) findDiallers() {
	n.finding.Lock()
	defer n.finding.Unlock()
	n.mu.Lock()
	pids := maps.Clone(n.pids)
	links := slices.DeleteFunc(slices.Collect(maps.Keys(n.links)), func(l *link) bool { return l.dialler != unknownNode })
	n.mu.Unlock()
	if len(links) == 0 {
		return
	}
	owners, err := socketOwners(pids)
	if err != nil {
		n.t.Errorf("listing sockets: %v", err)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, l := range links {
		l.dialler = cmp.Or(owners[ports{l.front.RemoteAddr().(*net.TCPAddr).Port, l.front.LocalAddr().(*net.TCPAddr).Port}], noNode)
	}
}

type ports struct{ local, remote int }

// socketOwners returns the node of each TCP socket that one of the processes holds.
func socketOwners(pids map[int]int) (map[ports]int, error) {
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, err
	}
	holders := map[string]int{}
	for id, pid := range pids {
		if process, err := fs.Proc(pid); err == nil {
			files, _ := process.FileDescriptorTargets() // A node that has just died has none.
			for _, file := range files {
				holders[file] = id
			}
		}
	}
	sockets, err := fs.NetTCP() //nolint:staticcheck // Netlink is quicker, but would be another dependency.
	owners := map[ports]int{}
	for _, socket := range sockets {
		if id, held := holders[fmt.Sprintf("socket:[%d]", socket.Inode)]; held {
			owners[ports{int(socket.LocalPort), int(socket.RemPort)}] = id
		}
	}
	return owners, err
}
