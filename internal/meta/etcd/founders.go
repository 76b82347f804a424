package etcd

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
)

// Founders gives the address of each founding member, by node ID. A member hears the others at
// that address, and clients at the port below it.
type Founders map[int32]string

// ParseFounders reads the form of --meta-cluster: 1=host:2380,2=host:2380. Empty text is no founders.
func ParseFounders(text string) (Founders, error) {
	founders := Founders{}
	if strings.TrimSpace(text) == "" {
		return founders, nil
	}
	users := map[string]int32{}
	for entry := range strings.SplitSeq(text, ",") {
		name, addr, _ := strings.Cut(strings.TrimSpace(entry), "=")
		id, idErr := strconv.ParseUint(name, 10, 31)
		_, port, addrErr := splitAddr(addr)
		if idErr != nil || addrErr != nil || port < 2 {
			return nil, fmt.Errorf("member %q is not NODE=HOST:PORT, such as 1=10.0.0.1:2380", entry)
		}
		node := int32(id)
		if founders[node] != "" {
			return nil, fmt.Errorf("node %d is listed twice", node)
		}
		founders[node] = addr
		for _, used := range []string{addr, clientAddr(addr)} {
			if other, taken := users[used]; taken {
				return nil, fmt.Errorf("nodes %d and %d would both listen at %s: a member takes its port and the one below",
					other, node, used)
			}
			users[used] = node
		}
	}
	return founders, nil
}

// String returns the form that ParseFounders reads, in the order of the nodes.
func (f Founders) String() string {
	var entries []string
	for _, node := range slices.Sorted(maps.Keys(f)) {
		entries = append(entries, fmt.Sprintf("%d=%s", node, f[node]))
	}
	return strings.Join(entries, ",")
}

// Endpoints returns the members' client addresses, for a node that is not one of them to Dial.
func (f Founders) Endpoints() []string {
	var addrs []string
	for _, node := range slices.Sorted(maps.Keys(f)) {
		addrs = append(addrs, clientAddr(f[node]))
	}
	return addrs
}

// clientAddr returns where the member at addr serves clients, or nothing if it does not listen.
func clientAddr(addr string) string {
	host, port, err := splitAddr(addr)
	if err != nil || port == 0 {
		return ""
	}
	return net.JoinHostPort(host, strconv.Itoa(port-1))
}
