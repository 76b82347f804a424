package etcd

import (
	"cmp"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/config"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3compactor"
	"go.etcd.io/etcd/server/v3/features"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
)

const (
	// A leader sends a heartbeat each tick, and is replaced after 500 ms to 1 s of silence.
	tickMs        = 50
	electionTicks = 10
	// historyKept is how far a watch may fall behind before it has to list again.
	historyKept = 5 * time.Minute
	// defaultQuotaBytes is the size at which etcd refuses writes.
	defaultQuotaBytes = 2 << 30
	maxRequestBytes   = 1536 << 10
	// Entries are batches, and so are large: fewer than etcd's defaults are kept in memory and on disk.
	// More are kept than a restart replays, or etcd would drop entries that raft still has to scan.
	snapshotEntries = 500
	catchUpEntries  = 1000
	walSegmentBytes = 16 << 20
	oldFilesKept    = 2
	maxLearners     = 4
	maxStreams      = 4096
	// slowRequest is how long a request may take before etcd logs it.
	slowRequest = 2 * time.Second

	memberNamePrefix = "node-"
	// unlistedAddr stands for the address of a single node that does not listen. Nothing dials it.
	unlistedAddr = "127.0.0.1:0"
	// foundersToken goes into the IDs of a cluster with founders, which each must compute alike.
	foundersToken = "terrace"
)

// etcd preallocates two log segments, and only a global variable sets their size.
var setWALSegmentSize = sync.OnceFunc(func() { wal.SegmentSizeBytes = walSegmentBytes })

// bootstrap is what a member with no data needs to know.
type bootstrap struct {
	members types.URLsMap
	token   string
	joining bool
}

func memberName(node int32) string { return memberNamePrefix + strconv.Itoa(int(node)) }

func (o ServerOptions) memberURLs(addr string) types.URLs {
	scheme := "http"
	if o.Certs != nil {
		scheme = "https"
	}
	return types.URLs{url.URL{Scheme: scheme, Host: cmp.Or(addr, unlistedAddr)}}
}

// memberAddr is the inverse of memberURLs.
func memberAddr(urls []string) string {
	if len(urls) == 0 {
		return ""
	}
	if _, addr, _ := strings.Cut(urls[0], "://"); addr != unlistedAddr {
		return addr
	}
	return ""
}

func serverConfig(options ServerOptions, addr string, boot bootstrap, log *zap.Logger) config.ServerConfig {
	setWALSegmentSize()
	name := memberName(options.Node)
	return config.ServerConfig{
		Name:                name,
		DataDir:             options.Dir,
		PeerURLs:            options.memberURLs(addr),
		ClientURLs:          options.memberURLs(clientAddr(addr)),
		InitialPeerURLsMap:  boot.members,
		InitialClusterToken: boot.token,
		NewCluster:          !boot.joining,
		StrictReconfigCheck: true,
		MaxLearners:         maxLearners,

		TickMs:                     tickMs,
		ElectionTicks:              electionTicks,
		InitialElectionTickAdvance: true,
		PreVote:                    true,

		SnapshotCount:           snapshotEntries,
		SnapshotCatchUpEntries:  catchUpEntries,
		MaxSnapFiles:            oldFilesKept,
		MaxWALFiles:             oldFilesKept,
		AutoCompactionMode:      v3compactor.ModePeriodic,
		AutoCompactionRetention: historyKept,
		QuotaBackendBytes:       cmp.Or(options.QuotaBytes, defaultQuotaBytes),
		BackendFreelistType:     "hashmap",

		MaxTxnOps:            maxTxnOps,
		MaxRequestBytes:      maxRequestBytes,
		MaxConcurrentStreams: maxStreams,
		AuthToken:            "simple",
		BcryptCost:           10,
		TokenTTL:             300,

		Logger:                      log,
		WarningApplyDuration:        slowRequest,
		WarningUnaryRequestDuration: slowRequest,
		Metrics:                     "basic",
		V2Deprecation:               config.V2DeprDefault,
		ServerFeatureGate:           features.NewDefaultServerFeatureGate(name, log),
	}
}
