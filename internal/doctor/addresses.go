package doctor

import (
	"context"
	"net"
	"net/netip"
	"slices"

	"github.com/terrace/terrace/internal/node"
)

// LocalAddr is where a program on the node's machine reaches a listener.
func LocalAddr(a node.Address) string {
	host, port, _ := net.SplitHostPort(a.Listen) // The preview has checked it.
	if addr, err := netip.ParseAddr(host); host == "" || err == nil && addr.IsUnspecified() {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, port)
}

func hostOf(addr string) string {
	host, _, _ := net.SplitHostPort(addr)
	return host
}

// resolve takes an empty host for the wildcard.
func (e *exam) resolve(ctx context.Context, hostPort string) ([]netip.Addr, error) {
	host := hostOf(hostPort)
	if host == "" {
		return []netip.Addr{netip.IPv4Unspecified()}, nil
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr}, nil
	}
	return e.Machine.Resolve(ctx, host)
}

func onlyLoopback(addrs []netip.Addr) bool {
	return !slices.ContainsFunc(addrs, func(a netip.Addr) bool { return !a.IsLoopback() })
}

func (e *exam) isOwn(addr netip.Addr) bool {
	own, err := e.Machine.OwnAddrs()
	return err != nil || addr.IsLoopback() || addr.IsUnspecified() || slices.ContainsFunc(own, func(a net.Addr) bool {
		prefix, err := netip.ParsePrefix(a.String())
		return err == nil && prefix.Addr() == addr.Unmap().WithZone("")
	})
}

func (e *exam) addresses(ctx context.Context) {
	for i, a := range e.node.Addresses {
		bound, err := e.resolve(ctx, a.Listen)
		if err != nil || !slices.ContainsFunc(bound, e.isOwn) {
			e.report(Failure, "Give "+a.Flag+" one of this machine's addresses, or 0.0.0.0.", "%s %s is not an address of this machine", a.Flag, a.Listen)
			continue
		}
		answers := e.Machine.Reach(ctx, LocalAddr(a)) == nil
		if i == 0 {
			e.running = answers // A node opens its HTTP port first, and closes it last.
		}
		switch {
		case answers && !e.running:
			e.report(Failure, "Stop that program, or give "+a.Flag+" another port.", "%s %s is taken, and the node's HTTP port does not answer", a.Flag, a.Listen)
		case !answers && e.running:
			e.report(Failure, "Give the doctor the running node's flags, or free the HTTP port of another program.",
				"%s %s does not answer, though the HTTP port does", a.Flag, a.Listen)
		case a.AdvertiseFlag != "":
			e.advertised(ctx, a, onlyLoopback(bound))
		}
	}
}

func (e *exam) advertised(ctx context.Context, a node.Address, boundToLoopback bool) {
	callers := "other nodes"
	if a.Kafka {
		callers = "clients"
	}
	rename := "Set " + a.AdvertiseFlag + " to a host and port by which " + callers + " reach this machine."
	addrs, err := e.resolve(ctx, a.Advertised)
	if err != nil {
		level := Failure
		if a.Kafka { // Clients may have another DNS.
			level = Warning
		}
		e.report(level, rename, "%s is advertised as %s, which does not resolve here: %v", a.Flag, a.Advertised, err)
		return
	}
	switch loopback := onlyLoopback(addrs); {
	case loopback && !boundToLoopback:
		e.report(Warning, rename, "%s listens on %s but is advertised as %s, so %s on other machines will call themselves", a.Flag, a.Listen, a.Advertised, callers)
	case !loopback && boundToLoopback:
		e.report(Warning, "Unless a proxy forwards to it, give "+a.Flag+" an address beyond loopback.",
			"%s listens on %s alone, but is advertised as %s", a.Flag, a.Listen, a.Advertised)
	case !e.running:
		e.ok("%s is free, and will be advertised as %s", a.Flag, a.Advertised)
	default:
		if err := e.Machine.Reach(ctx, a.Advertised); err != nil {
			e.report(Warning, rename+" If it is right, check the firewall.", "%s is advertised as %s, which does not answer here: %v", a.Flag, a.Advertised, err)
			return
		}
		e.ok("%s is advertised as %s, which answers", a.Flag, a.Advertised)
	}
}
