package node

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/tenancy"
)

// Config is what `terrace serve` was told. Errors name its fields by their flags.
type Config struct {
	DataDir    string
	JournalDir string   // Empty for the one under DataDir.
	LedgerDirs []string // Likewise.

	Roles  cluster.Roles
	NodeID int32
	// Kafka has the main listener first.
	Kafka []Listener
	HTTP  Listener
	Peer  Listener
	// Meta may be left empty: a founder listens at its address in MetaCluster.
	Meta Listener

	// At most one of these is set. With none the node is alone.
	MetaCluster string
	Join        []string
	Etcd        []string

	ClusterName string
	Rack, Pool  string
	// MemoryLimitBytes and DiskLimitBytes are zero for a share of the machine, and the whole disk.
	MemoryLimitBytes, DiskLimitBytes int64
	// RepairDelay is how long a bookie may be away before its ledgers are copied elsewhere.
	RepairDelay          time.Duration
	RepairBytesPerSecond int64

	// CertsDir turns on TLS and logins: everywhere but on a Kafka listener that chooses for itself.
	CertsDir                       string
	AllowAnonymous, AllowPlaintext bool
	// HTTPHosts are further names by which an API without TLS may be called.
	HTTPHosts []string
	// AuditLog is a file, or empty for the node's own log.
	AuditLog string
	// SessionLifetime is how long a Kafka login lasts. Zero means as long as its credential.
	SessionLifetime time.Duration
}

// Listener is an address to listen on, and the one by which others reach it.
type Listener struct {
	Name      string
	Addr      string
	Advertise string // Empty for the address itself.
	// TLS, Auth and Plain, which stands for neither, are a Kafka listener's options. A listener
	// with no option has what the node has: both with CertsDir, and otherwise neither.
	TLS, Auth, Plain bool
}

func (l Listener) kafkaFlag() string {
	if l.Name == cluster.DefaultListener {
		return "--kafka-addr"
	}
	return "--listener " + l.Name
}

var plainName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,62}$`)

// ParseRoles reads --roles.
func ParseRoles(names []string) (cluster.Roles, error) {
	var roles cluster.Roles
	for _, name := range names {
		switch strings.ToLower(strings.TrimSpace(name)) {
		case "broker":
			roles.Broker = true
		case "bookie":
			roles.Bookie = true
		case "meta":
			roles.Meta = true
		default:
			return roles, fmt.Errorf("--roles: unknown role %q: the roles are broker, bookie and meta", name)
		}
	}
	return roles, nil
}

// ParseListener reads one --listener.
func ParseListener(text string) (Listener, error) {
	const form = "write name=host:port[,advertise=host:port][,tls][,auth]"
	parts := strings.Split(text, ",")
	name, addr, found := strings.Cut(parts[0], "=")
	l := Listener{Name: strings.ToLower(strings.TrimSpace(name)), Addr: strings.TrimSpace(addr)}
	if !found || !plainName.MatchString(l.Name) {
		return l, fmt.Errorf("--listener %q: %s, with a name of letters, digits and hyphens", text, form)
	}
	for _, option := range parts[1:] {
		key, value, valued := strings.Cut(option, "=")
		switch key = strings.ToLower(strings.TrimSpace(key)); key {
		case "advertise":
			l.Advertise = strings.TrimSpace(value)
		case "tls", "auth", "plain":
			if valued {
				return l, fmt.Errorf("--listener %q: %s takes no value: name it, or leave it out", text, key)
			}
			l.TLS, l.Auth, l.Plain = l.TLS || key == "tls", l.Auth || key == "auth", l.Plain || key == "plain"
		default:
			return l, fmt.Errorf("--listener %q: unknown option %q: %s", text, option, form)
		}
	}
	if l.Plain && (l.TLS || l.Auth) {
		return l, fmt.Errorf("--listener %q: plain means neither tls nor auth", text)
	}
	return l, nil
}

func (c *Config) alone() bool { return c.MetaCluster == "" && len(c.Join) == 0 && len(c.Etcd) == 0 }

func (c *Config) metaDir() string { return filepath.Join(c.DataDir, "meta") }

func (c *Config) archiveDir() string { return filepath.Join(c.DataDir, "archive") }

// complete checks the configuration, fills in the directories, and spells the pool as policies do.
func (c *Config) complete() error {
	if c.DataDir == "" {
		return errors.New("--data-dir is empty")
	}
	if c.JournalDir == "" {
		c.JournalDir = filepath.Join(c.DataDir, "journal")
	}
	if len(c.LedgerDirs) == 0 {
		c.LedgerDirs = []string{filepath.Join(c.DataDir, "ledgers")}
	}
	switch {
	case c.NodeID < 0:
		return fmt.Errorf("--node-id %d is negative", c.NodeID)
	case !plainName.MatchString(c.ClusterName):
		return fmt.Errorf("--cluster-name %q: use lower-case letters, digits and hyphens", c.ClusterName)
	case c.MemoryLimitBytes != 0 && c.MemoryLimitBytes < minMemoryBytes:
		return fmt.Errorf("--memory-limit is %d bytes: give at least %dMiB", c.MemoryLimitBytes, minMemoryBytes>>20)
	}
	_, err := tenancy.ParseCluster(c.ClusterName)
	if err != nil {
		return fmt.Errorf("--cluster-name: %w", err)
	}
	c.Pool, err = tenancy.ParsePool(c.Pool)
	return errors.Join(err, c.checkRoles(), c.checkListeners())
}

func (c *Config) checkRoles() error {
	ways := 0
	for _, given := range []bool{c.MetaCluster != "", len(c.Join) > 0, len(c.Etcd) > 0} {
		if given {
			ways++
		}
	}
	switch {
	case ways > 1:
		return errors.New("give only one of --meta-cluster, --join and --etcd")
	case c.Roles == cluster.Roles{}:
		return errors.New("--roles is empty: give any of broker, bookie and meta")
	case c.alone() && !c.Roles.Meta:
		return errors.New("a node without the meta role needs --join, --meta-cluster or --etcd to find its cluster")
	case len(c.Etcd) > 0 && c.Roles.Meta:
		return errors.New("--etcd stands in place of the meta role: leave meta out of --roles")
	}
	return nil
}

func (c *Config) checkListeners() error {
	err := errors.Join(c.checkListener("--http-addr", "", c.HTTP), c.checkListener("--peer-addr", "--peer-advertise", c.Peer))
	if c.Meta.Addr != "" {
		err = errors.Join(err, c.checkListener("--meta-addr", "--meta-advertise", c.Meta))
	}
	if !c.Roles.Broker {
		return err
	}
	names := map[string]bool{}
	for _, l := range c.Kafka {
		if names[l.Name] {
			return fmt.Errorf("--listener %s: another listener has that name (--kafka-addr's is %q)", l.Name, cluster.DefaultListener)
		}
		flag, advertiseFlag := l.kafkaFlag(), "--kafka-advertise"
		if l.Name != cluster.DefaultListener {
			advertiseFlag = flag + ": advertise"
		}
		names[l.Name] = true
		err = errors.Join(err, c.checkListener(flag, advertiseFlag, l))
	}
	return err
}

func (c *Config) checkListener(flag, advertiseFlag string, l Listener) error {
	host, _, err := splitAddr(flag, l.Addr)
	if err != nil {
		return err
	}
	if l.Advertise != "" {
		host, port, err := splitAddr(advertiseFlag, l.Advertise)
		if err != nil {
			return err
		}
		if isWildcard(host) || port == 0 {
			return fmt.Errorf("%s %q: others cannot connect to that: give a host name or address, and a port", advertiseFlag, l.Advertise)
		}
	}
	return c.checkExposure(flag, host, l)
}

func splitAddr(flag, addr string) (host string, port uint64, err error) {
	host, portText, err := net.SplitHostPort(addr)
	if err == nil {
		port, err = strconv.ParseUint(portText, 10, 16)
	}
	if err != nil {
		return "", 0, fmt.Errorf("%s %q: write host:port, with a port up to 65535", flag, addr)
	}
	return host, port, nil
}

func isLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && addr.IsLoopback()
}

func isWildcard(host string) bool {
	addr, err := netip.ParseAddr(host)
	return host == "" || err == nil && addr.IsUnspecified()
}

// advertised is the address to give to others, once the listener is bound. A wildcard stands for
// this machine's name.
func (l Listener) advertised(boundAddr string) (string, error) {
	if l.Advertise != "" {
		return l.Advertise, nil
	}
	host, _, err := net.SplitHostPort(l.Addr)
	if err == nil && isWildcard(host) {
		host, err = os.Hostname()
	}
	if err != nil {
		return "", fmt.Errorf("find the name to advertise for %s: %w", l.Addr, err)
	}
	_, port, err := net.SplitHostPort(boundAddr)
	return net.JoinHostPort(host, port), err
}
