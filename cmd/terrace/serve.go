package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/node"
	"github.com/terrace/terrace/tenancy"
)

// lockWaitsPerSample keeps /debug/pprof/mutex filled at a cost that does not show.
const lockWaitsPerSample = 1000

// serveFlags is the command line as typed. Those that need no parsing go straight into config.
type serveFlags struct {
	config                        node.Config
	kafka                         node.Listener
	file                          string
	roles, listeners, metaCluster []string
	repairDelay, sessionLifetime  string
	logLevel, logFormat           string
}

func newServeCommand() *cobra.Command {
	var f serveFlags
	command := &cobra.Command{
		Use:   "serve",
		Short: "Run a node",
		Long: `Run a node. With no flags it is a durable single node on loopback.

Every flag is also a variable (--data-dir is TERRACE_DATA_DIR) and a key in the YAML file
that --config names. Flags win over variables, and variables over the file.`,
		Example: `  terrace serve
  terrace serve --config /etc/terrace.yaml
  terrace serve --node-id 1 --meta-cluster 1=a:2380,2=b:2380,3=c:2380 \
    --kafka-addr a:9092 --peer-addr a:3181 --certs-dir certs/nodes/1`,
		Args: arguments(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			if err := f.resolve(command.Flags()); err != nil {
				return err
			}
			if wantsJSON(command) && f.logFormat == "auto" {
				f.logFormat = jsonOutput
			}
			log, err := newLogger(command.ErrOrStderr(), f.logLevel, f.logFormat)
			if err != nil {
				return err
			}
			return serve(command.Context(), f.config, log)
		},
	}
	f.define(command.Flags())
	return command
}

func (f *serveFlags) define(flags *pflag.FlagSet) {
	c := &f.config
	flags.SortFlags = false
	flags.StringVar(&f.file, "config", "", "YAML file whose keys are these flags")
	flags.StringVar(&c.DataDir, "data-dir", "./data", "holds meta/, journal/, ledgers/ and, on a single node, archive/")
	flags.StringVar(&c.JournalDir, "journal-dir", "", "the journal, best on a device of its own (default under --data-dir)")
	flags.StringArrayVar(&c.LedgerDirs, "ledger-dir", nil, "ledger files; repeat for more devices (default under --data-dir)")
	flags.StringSliceVar(&f.roles, "roles", []string{"broker", "bookie", "meta"}, "what this process runs")
	flags.Int32Var(&c.NodeID, "node-id", 1, "also the Kafka broker ID; required in a cluster")
	flags.StringVar(&f.kafka.Addr, "kafka-addr", "127.0.0.1:9092", "where Kafka clients connect")
	flags.StringVar(&f.kafka.Advertise, "kafka-advertise", "", "host:port by which clients reach --kafka-addr, if another")
	flags.StringArrayVar(&f.listeners, "listener", nil, "a further Kafka listener, name=host:port[,advertise=host:port][,tls][,auth][,plain]; "+
		"without tls, auth or plain it is protected as --kafka-addr is; repeats")
	flags.StringVar(&c.HTTP.Addr, "http-addr", "127.0.0.1:9680", "the console at /, the API at /v1, the schema registry at /registry, and /metrics, /healthz and /readyz")
	flags.StringSliceVar(&c.HTTPHosts, "http-host", nil, "further host names by which the API may be called while it has no TLS")
	flags.StringVar(&c.Peer.Addr, "peer-addr", "127.0.0.1:3181", "bookie and node-to-node traffic")
	flags.StringVar(&c.Peer.Advertise, "peer-advertise", "", "host:port by which nodes reach --peer-addr, if another")
	flags.StringSliceVar(&f.metaCluster, "meta-cluster", nil, "the founding etcd members, the same on each: 1=host:2380,2=host:2380,3=host:2380")
	flags.StringVar(&c.Meta.Addr, "meta-addr", "", "where this node's etcd member listens, and one port lower (default its address in --meta-cluster, "+
		"else the peer host at 2378 plus twice the node ID)")
	flags.StringVar(&c.Meta.Advertise, "meta-advertise", "", "host:port by which nodes reach --meta-addr, for a member that is no founder")
	flags.StringSliceVar(&c.Join, "join", nil, "peer addresses of a running cluster, to enter as a broker and a bookie")
	flags.StringSliceVar(&c.Etcd, "etcd", nil, "client URLs of an external etcd, in place of the meta role")
	flags.StringVar(&c.ClusterName, "cluster-name", "local", "this cluster's name, set when it is founded")
	flags.StringVar(&c.Rack, "rack", "", "failure domain: a ledger's copies go to different ones")
	flags.StringVar(&c.Pool, "pool", "", "isolation pool")
	flags.Var((*sizeFlag)(&c.MemoryLimitBytes), "memory-limit", "bounds buffers and caches (default a quarter of the machine or cgroup, up to 2GiB)")
	flags.Var((*sizeFlag)(&c.DiskLimitBytes), "disk-limit", "the space that this node may use (default the file system's size)")
	flags.StringVar(&f.repairDelay, "repair-delay", "1m", "how long a bookie may be away before its ledgers are copied elsewhere")
	flags.Var((*sizeFlag)(&c.RepairBytesPerSecond), "repair-rate", "bytes a second that repair may copy (default 32MiB)")
	flags.StringVar(&c.CertsDir, certsDirFlag, "", "this node's directory from terrace certs: turns on TLS and logins everywhere")
	flags.StringVar(&c.AuditLog, "audit-log", "", "file to which changes and refusals are appended (default the node's log)")
	flags.StringVar(&f.sessionLifetime, "session-lifetime", "unlimited", "how soon a Kafka client must log in again")
	flags.BoolVar(&c.AllowAnonymous, "allow-anonymous", false, "listen beyond loopback without authentication")
	flags.BoolVar(&c.AllowPlaintext, "allow-plaintext", false, "listen beyond loopback without encryption")
	flags.StringVar(&f.logLevel, "log-level", "info", "debug, info, warn or error")
	flags.StringVar(&f.logFormat, "log-format", "auto", "text, json, or auto: text on a terminal")
}

// resolve lays the variables and the file under the flags, and completes the configuration.
func (f *serveFlags) resolve(flags *pflag.FlagSet) (err error) {
	if err := applyVariables(flags); err != nil {
		return err
	}
	if f.file != "" {
		if err := applyConfigFile(flags, f.file); err != nil {
			return err
		}
	}
	c := &f.config
	c.ClusterName, c.MetaCluster = strings.ToLower(c.ClusterName), strings.Join(f.metaCluster, ",")
	if c.Roles, err = node.ParseRoles(f.roles); err != nil {
		return err
	}
	if len(c.Etcd) > 0 && !flags.Changed("roles") {
		c.Roles.Meta = false
	}
	if len(c.Etcd)+len(c.Join)+len(f.metaCluster) > 0 && !flags.Changed("node-id") {
		return errors.New("a node of a cluster needs --node-id, a number that no other node has")
	}
	if c.RepairDelay, err = tenancy.ParseTime(f.repairDelay); err != nil {
		return fmt.Errorf("--repair-delay %q: %w", f.repairDelay, err)
	}
	if c.SessionLifetime, err = tenancy.ParseTime(f.sessionLifetime); err != nil {
		return fmt.Errorf("--session-lifetime %q: %w", f.sessionLifetime, err)
	}
	if c.SessionLifetime == tenancy.Unlimited {
		c.SessionLifetime = 0
	}
	f.kafka.Name = cluster.DefaultListener
	c.Kafka = []node.Listener{f.kafka}
	for _, text := range f.listeners {
		listener, err := node.ParseListener(text)
		if err != nil {
			return err
		}
		c.Kafka = append(c.Kafka, listener)
	}
	return nil
}

func serve(ctx context.Context, config node.Config, log zerolog.Logger) error {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(config.RuntimeMemoryLimit())
	}
	runtime.SetMutexProfileFraction(lockWaitsPerSample)
	n, err := node.Start(ctx, config, log)
	if err != nil {
		if ctx.Err() != nil {
			return nil // Asked to stop while it waited for its cluster.
		}
		return err
	}
	select {
	case <-ctx.Done():
	case err = <-n.Failed():
	}
	return errors.Join(err, n.Stop())
}
