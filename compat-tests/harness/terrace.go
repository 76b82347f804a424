package harness

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Layout says which processes make a Terrace cluster.
type Layout struct {
	// Roles has an element for each node: its --roles, or "" for the default.
	Roles []string
	// Etcd, if set, takes the place of the meta role.
	Etcd *Etcd
	// Flags and Env are given to every node.
	Flags, Env []string
	// Secure gives every node a --certs-dir, and so TLS and logins everywhere.
	Secure bool
}

// Nodes returns the layout of count nodes that each have every role.
func Nodes(count int) Layout {
	return Layout{Roles: make([]string, count)}
}

// Cluster is the nodes of one Terrace cluster.
type Cluster struct {
	Nodes []*Node
	Certs *Certs // Nil unless the layout is Secure.
}

// Node is one `terrace serve`.
type Node struct {
	*Process
	ID      int
	DataDir string
	// KafkaAddr, HTTPAddr and PeerAddr are where the node listens.
	KafkaAddr, HTTPAddr, PeerAddr string
	// MetaAddr is the node's address in --meta-cluster, if it has one. Its etcd client port is one lower.
	MetaAddr string
	// Flags and Env are read at each start. Flags come after the harness's own, and so override them.
	Flags, Env []string

	roles  string
	binary string
	certs  *Certs
}

// StartTerrace starts a cluster and waits until clients can use every broker.
func StartTerrace(t T, layout Layout) *Cluster {
	t.Helper()
	c := NewTerrace(t, layout)
	c.Start(t)
	return c
}

// NewTerrace gives a cluster its directories and addresses without starting it, so that nodes' flags can be changed.
func NewTerrace(t T, layout Layout) *Cluster {
	t.Helper()
	c := &Cluster{}
	if layout.Secure {
		c.Certs = NewCerts(t)
	}
	var members []string
	for i, roles := range layout.Roles {
		n := c.newNode(t, i+1, roles)
		n.Env = slices.Clone(layout.Env)
		if layout.Etcd == nil && len(layout.Roles) > 1 && n.HasRole("meta") {
			n.MetaAddr = FreeMetaAddr(t)
			members = append(members, fmt.Sprintf("%d=%s", n.ID, n.MetaAddr))
		}
		c.Nodes = append(c.Nodes, n)
	}
	for _, n := range c.Nodes {
		switch {
		case layout.Etcd != nil:
			n.Flags = []string{"--etcd", layout.Etcd.URL}
		case members != nil:
			n.Flags = []string{"--meta-cluster", strings.Join(members, ",")}
		}
		n.Flags = append(n.Flags, layout.Flags...)
		n.addProcess(t)
	}
	return c
}

// Join adds a node with every role, which is to enter the cluster by --join, and does not start it.
func (c *Cluster) Join(t T, flags ...string) *Node {
	t.Helper()
	n := c.newNode(t, c.Nodes[len(c.Nodes)-1].ID+1, "")
	n.Flags = append([]string{"--join", c.Nodes[0].PeerAddr, "--meta-addr", FreeMetaAddr(t)}, flags...)
	n.addProcess(t)
	c.Nodes = append(c.Nodes, n)
	return n
}

func (c *Cluster) newNode(t T, id int, roles string) *Node {
	t.Helper()
	if c.Certs != nil {
		c.Certs.NodeDir(t, id)
	}
	return &Node{
		ID: id, DataDir: TempDir(t), KafkaAddr: FreeAddr(t), HTTPAddr: FreeAddr(t), PeerAddr: FreeAddr(t), roles: roles, binary: Binary(t),
		certs: c.Certs,
	}
}

func (n *Node) addProcess(t T) {
	t.Helper()
	n.Process = newProcess(t, fmt.Sprintf("terrace-%d", n.ID), n.command, answersOKTo(n.certs.HTTPClient(t, ""), n.URL()+"/readyz"))
}

func (n *Node) command() Command {
	args := []string{
		"serve", "--node-id", strconv.Itoa(n.ID), "--data-dir", n.DataDir,
		"--kafka-addr", n.KafkaAddr, "--http-addr", n.HTTPAddr, "--peer-addr", n.PeerAddr,
	}
	if n.roles != "" {
		args = append(args, "--roles", n.roles)
	}
	if n.certs != nil {
		args = append(args, "--certs-dir", n.certs.nodeDir(n.ID))
	}
	return Command{Path: n.binary, Args: append(args, n.Flags...), Env: n.Env}
}

// HasRole reports whether the node was given the role, or the default of all three.
func (n *Node) HasRole(role string) bool {
	return n.roles == "" || slices.Contains(strings.Split(n.roles, ","), role)
}

// URL returns the root of the node's HTTP API.
func (n *Node) URL() string {
	if n.certs != nil {
		return "https://" + n.HTTPAddr
	}
	return "http://" + n.HTTPAddr
}

// CLI returns a `terrace` command that talks to this node. In a secure cluster it is the operator's, unless
// the arguments have --token or --certs-dir.
func (n *Node) CLI(args ...string) Command {
	command := Command{Path: n.binary, Args: append(slices.Clone(args), "--server", n.URL())}
	if n.certs != nil {
		command.Env = []string{"TERRACE_CERTS_DIR=" + n.certs.OperatorDir()}
	}
	return command
}

// LedgerBytes returns the disk space that the node's ledgers/ directory takes.
func (n *Node) LedgerBytes(t T) int64 {
	t.Helper()
	const blockBytes = 512
	var total int64
	root := filepath.Join(n.DataDir, "ledgers")
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if err == nil {
			total += info.Sys().(*syscall.Stat_t).Blocks * blockBytes
		} else if errors.Is(err, fs.ErrNotExist) && path != root {
			return nil // Deleted during the walk.
		}
		return err
	})
	Check(t, "measuring "+root, err)
	return total
}

// Processes returns the nodes' processes.
func (c *Cluster) Processes() []*Process {
	var all []*Process
	for _, n := range c.Nodes {
		all = append(all, n.Process)
	}
	return all
}

// Seeds returns the Kafka address of every broker, running or not.
func (c *Cluster) Seeds() []string {
	var seeds []string
	for _, n := range c.Nodes {
		if n.HasRole("broker") {
			seeds = append(seeds, n.KafkaAddr)
		}
	}
	return seeds
}

// Start starts the nodes that are down, and waits until every broker lists all the others.
func (c *Cluster) Start(t T) {
	t.Helper()
	startAll(t, c.Processes())
	var options []kgo.Opt
	if c.Certs != nil {
		options = append(options, kgo.DialTLSConfig(c.Certs.TLS(t, c.Certs.OperatorDir())))
	}
	for _, seed := range c.Seeds() {
		Eventually(t, "the brokers to meet", func(ctx context.Context) error {
			return listsBrokers(ctx, seed, len(c.Seeds()), options...)
		})
	}
}

// Kill ends every node with `kill -9`, all before any can react.
func (c *Cluster) Kill(t T) {
	t.Helper()
	for _, n := range c.Nodes {
		if n.Running() {
			n.Pause(t)
		}
	}
	for _, n := range c.Nodes {
		n.Kill(t)
	}
}

// Stop sends SIGTERM to every node at once, and requires each to exit with status 0.
func (c *Cluster) Stop(t T) {
	t.Helper()
	for _, n := range c.Nodes {
		n.signal(t, syscall.SIGTERM)
	}
	for _, n := range c.Nodes {
		Check(t, n.Name+" after SIGTERM", n.AwaitExit(t))
	}
}

// Admin runs a `terrace` command that must succeed against the first running broker, and returns its output.
func (c *Cluster) Admin(t T, args ...string) string {
	t.Helper()
	i := slices.IndexFunc(c.Nodes, func(n *Node) bool { return n.HasRole("broker") && n.Running() })
	if i < 0 {
		t.Fatalf("no broker is running")
	}
	return c.Nodes[i].CLI(args...).Run(t)
}

// CreateNamespace creates "tenant/name" and its tenant, sets policies such as "retention.time=1h", and returns a
// client ID that lands there.
func (c *Cluster) CreateNamespace(t T, namespace string, policies ...string) (clientID string) {
	t.Helper()
	tenant, _, _ := strings.Cut(namespace, "/")
	c.Admin(t, "tenant", "create", tenant)
	c.Admin(t, "namespace", "create", namespace)
	if len(policies) > 0 {
		c.SetPolicies(t, namespace, policies...)
	}
	return namespace + "/compat"
}

// SetPolicies changes a namespace's policies, and agrees to any loss of data that this causes.
func (c *Cluster) SetPolicies(t T, namespace string, policies ...string) {
	t.Helper()
	c.Admin(t, append([]string{"namespace", "set", "--yes", namespace}, policies...)...)
}
