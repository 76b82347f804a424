package doctor

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/terrace/terrace/internal/admin"
	"github.com/terrace/terrace/internal/usage"
	"github.com/terrace/terrace/offload"
)

// maxNamed is how many namespaces one finding names.
const maxNamed = 10

// API calls a path of the cluster's HTTP API as its operator, and decodes the answer into reply.
type API func(method, path string, reply any) error

// cluster makes the checks that need the metadata, which only a running node may open.
func (e *exam) cluster(ctx context.Context) {
	var status admin.Status
	call, err := e.Connect(e.node)
	if err == nil {
		err = call(http.MethodGet, "/v1/cluster", &status)
	}
	if err != nil {
		remedy := "Start the node, or name a running node of its cluster with --server."
		if e.running {
			remedy = "Wait until the node is ready. If it has --certs-dir, give --operator-certs or an operator's --token."
		}
		e.report(Skipped, remedy, "the cluster, its stores and its namespaces were not checked: %v", err)
		return
	}
	for _, problem := range status.Problems {
		e.report(Warning, "See `terrace cluster status`, and the runbook in docs/operations.md.", "%s", problem)
	}
	for _, other := range status.Nodes {
		if other.ID == e.node.NodeID || other.State != "live" {
			continue
		}
		if err := e.Machine.Reach(ctx, other.PeerAddr); err != nil {
			e.report(Failure, "Check that node's --peer-advertise, and the firewalls between the two.", "node %d cannot be reached at %s: %v", other.ID, other.PeerAddr, err)
		}
	}
	e.okIfSilent("%s is healthy, and its nodes can be reached", status.Name)
	e.begin("stores")
	e.stores(call, len(status.Nodes))
	e.begin("namespaces")
	e.namespaces(call)
}

const tryAgain = "Run the doctor again once `terrace cluster status` is healthy."

func (e *exam) stores(call API, nodes int) {
	var stores []admin.Store
	if err := call(http.MethodGet, "/v1/stores", &stores); err != nil {
		e.report(Skipped, tryAgain, "they cannot be listed: %v", err)
	}
	for _, store := range stores {
		if store.Name == offload.LocalStore {
			if len(store.UsedBy) == 0 { // A try would make its directory.
				continue
			}
			if nodes > 1 {
				e.report(Warning, "Make a bucket a store with `terrace store create`, and name that in offload.store. "+
					"Segments that are in local stay there until retention drops them, so keep that node's disk.",
					"the store local is a single copy on one node's disk, and is named by %s", some(store.UsedBy))
			}
		}
		var outcome admin.Outcome
		if err := call(http.MethodPost, "/v1/stores/"+store.Name+"/check", &outcome); err != nil {
			e.report(Failure, "Check the node's credentials and its way to "+store.URL+". `terrace store get "+store.Name+"` shows the settings.",
				"store %s: %v", store.Name, err)
			continue
		}
		e.ok("%s", outcome.Message)
	}
	e.okIfSilent("there are none to try")
}

func unlimited(u usage.Usage, key string) bool {
	return slices.ContainsFunc(u.Quotas, func(q usage.Quota) bool { return q.Key == key && q.Limit == usage.NoLimit })
}

func (e *exam) namespaces(call API) {
	var report usage.Report
	if err := call(http.MethodGet, "/v1/usage", &report); err != nil {
		e.report(Skipped, tryAgain, "their quotas cannot be read: %v", err)
		return
	}
	tenants := map[string]usage.Usage{}
	for _, tenant := range report.Tenants {
		tenants[tenant.Name] = tenant
	}
	var onDisks, forEver, unread []string
	for _, u := range report.Namespaces {
		tenant, _, _ := strings.Cut(u.Name, "/")
		unbounded := func(key string) bool { return unlimited(u, key) && unlimited(tenants[tenant], key) }
		if !unbounded("quota.storage") {
			continue
		}
		if unbounded("quota.hot-storage") {
			onDisks = append(onDisks, u.Name)
		}
		var namespace admin.Namespace
		if len(unread) > 0 || call(http.MethodGet, "/v1/namespaces/"+u.Name, &namespace) != nil {
			unread = append(unread, u.Name) // The rest are not tried, since each could take as long to fail.
		} else if !slices.ContainsFunc(namespace.Policies, expiresRecords) {
			forEver = append(forEver, u.Name)
		}
	}
	if len(onDisks) > 0 {
		e.report(Warning, "Run `terrace namespace set NAMESPACE quota.hot-storage=SIZE`, or set that on the tenant.",
			"no quota bounds the bookies' space of %s (%d in all)", some(onDisks), len(onDisks))
	}
	if len(forEver) > 0 {
		e.report(Warning, "Unless that is meant, run `terrace namespace set NAMESPACE retention.time=TIME`, or set quota.storage.",
			"neither retention nor quota.storage ends the growth of %s (%d in all)", some(forEver), len(forEver))
	}
	if len(unread) > 0 {
		e.report(Skipped, tryAgain, "the retention of %s was not read", some(unread))
	}
	e.okIfSilent("every namespace has a bound (%d in all)", len(report.Namespaces))
}

func expiresRecords(s admin.Setting) bool {
	return slices.Contains([]string{"retention.time", "retention.size", "retention.max-time"}, s.Key) && s.Value != "unlimited"
}

func some(names []string) string {
	if len(names) > maxNamed {
		return strings.Join(names[:maxNamed], ", ") + " and more"
	}
	return strings.Join(names, ", ")
}
