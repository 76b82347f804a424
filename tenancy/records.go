package tenancy

import (
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/terrace/terrace/internal/cow"
	"github.com/terrace/terrace/internal/meta"
)

// The records in the metadata store, each a version byte and JSON:
//
//	tenancy/head                   written by every change, which makes changes serial
//	tenancy/cluster                the cluster's policies and default namespace
//	tenancy/tenants/<name>         stays, marked deleted, so that its clients are still refused
//	tenancy/namespaces/<id>        marked deleted, which allows deleting its data, and removed after that
//	tenancy/rules/<kind>/<match>   a routing rule; the match is path-escaped
const (
	recordVersion   = 1
	keyPrefix       = "tenancy/"
	headKey         = keyPrefix + "head"
	clusterKey      = keyPrefix + "cluster"
	tenantPrefix    = keyPrefix + "tenants/"
	namespacePrefix = keyPrefix + "namespaces/"
	rulePrefix      = keyPrefix + "rules/"
)

type headRecord struct {
	LastNamespace NamespaceID `json:"last_namespace"`
	Changes       uint64      `json:"changes"`
}

type clusterRecord struct {
	Default  string            `json:"default_namespace"` // Empty when switched off.
	Policies map[string]string `json:"policies,omitempty"`
	layer    *layer
}

type tenantRecord struct {
	ID       TenantID          `json:"id"`
	Name     string            `json:"name"`
	Created  time.Time         `json:"created,omitzero"`
	Deleted  bool              `json:"deleted,omitempty"`
	Policies map[string]string `json:"policies,omitempty"`
	layer    *layer
}

type namespaceRecord struct {
	ID         NamespaceID       `json:"id"`
	Tenant     string            `json:"tenant"`
	Name       string            `json:"name"`
	ClusterID  string            `json:"cluster_id"`
	Attachment Attachment        `json:"attachment,omitzero"`
	Deleted    bool              `json:"deleted,omitempty"`
	Geo        *GeoState         `json:"geo,omitempty"`
	DeletedAt  time.Time         `json:"deleted_at,omitzero"`
	Policies   map[string]string `json:"policies,omitempty"`
	layer      *layer
}

type ruleRecord struct {
	Kind      RuleKind `json:"kind"`
	Match     string   `json:"match"`
	Namespace string   `json:"namespace"`
	Order     uint64   `json:"order"` // Patterns are tried in the order in which they were added.
	target    Scope
	pattern   *regexp.Regexp
}

func (r clusterRecord) put() meta.Op { return meta.Put(clusterKey, recordVersion, r) }
func (r tenantRecord) put() meta.Op  { return meta.Put(tenantPrefix+r.Name, recordVersion, r) }
func (r ruleRecord) put() meta.Op    { return meta.Put(ruleKey(r.Kind, r.Match), recordVersion, r) }

func (r namespaceRecord) put() meta.Op {
	return meta.Put(namespaceKey(r.ID), recordVersion, r)
}

func namespaceKey(id NamespaceID) string { return namespacePrefix + strconv.FormatUint(uint64(id), 10) }

func (r namespaceRecord) scope() Scope { return Scope{r.Tenant, r.Name} }

func ruleKey(kind RuleKind, match string) string {
	return rulePrefix + string(kind) + "/" + url.PathEscape(match)
}

// records is the decoded content of the store. The records themselves are immutable.
type records struct {
	head         headRecord
	headRevision meta.Revision // Zero before the founding.
	cluster      *clusterRecord
	tenants      cow.Map[string, *tenantRecord]
	namespaces   cow.Map[NamespaceID, *namespaceRecord]
	rules        cow.Map[string, *ruleRecord] // By key.
}

func emptyRecords() records { return records{cluster: &clusterRecord{}} }

// draft is records that are being changed, and which of them were.
type draft struct {
	records
	touchedTenants    map[string]bool
	touchedNamespaces map[NamespaceID]bool
	touchedRules      bool
}

func (r records) edit() *draft {
	r.tenants, r.namespaces, r.rules = r.tenants.Fork(), r.namespaces.Fork(), r.rules.Fork()
	return &draft{records: r, touchedTenants: map[string]bool{}, touchedNamespaces: map[NamespaceID]bool{}}
}

func (r *draft) remove(key string) {
	if name, found := strings.CutPrefix(key, tenantPrefix); found {
		r.tenants.Delete(name)
		r.touchedTenants[name] = true
	} else if id, err := strconv.ParseUint(strings.TrimPrefix(key, namespacePrefix), 10, 64); err == nil {
		r.namespaces.Delete(NamespaceID(id))
		r.touchedNamespaces[NamespaceID(id)] = true
	} else {
		r.rules.Delete(key)
		r.touchedRules = true
	}
}

// apply takes in one change. Only rules and tombstones are ever removed.
func (r *draft) apply(event meta.Event) error {
	if event.Deleted {
		r.remove(event.Key)
		return nil
	}
	switch key, kv := event.Key, event.KV; {
	case key == headKey:
		return meta.Take(kv, recordVersion, func(head *headRecord) error {
			r.head, r.headRevision = *head, kv.Revision
			return nil
		})
	case key == clusterKey:
		return meta.Take(kv, recordVersion, func(cluster *clusterRecord) (err error) {
			r.cluster = cluster
			cluster.layer, err = parseLayer(cluster.Policies)
			return err
		})
	case strings.HasPrefix(key, tenantPrefix):
		return meta.Take(kv, recordVersion, func(tenant *tenantRecord) (err error) {
			r.tenants.Set(tenant.Name, tenant)
			r.touchedTenants[tenant.Name] = true
			tenant.layer, err = parseLayer(tenant.Policies)
			return err
		})
	case strings.HasPrefix(key, namespacePrefix):
		return meta.Take(kv, recordVersion, func(namespace *namespaceRecord) (err error) {
			r.namespaces.Set(namespace.ID, namespace)
			r.touchedNamespaces[namespace.ID] = true
			if namespace.layer, err = parseLayer(namespace.Policies); err == nil {
				namespace.layer.geo = namespace.Geo
			}
			return err
		})
	case strings.HasPrefix(key, rulePrefix):
		return meta.Take(kv, recordVersion, func(rule *ruleRecord) error {
			r.rules.Set(key, rule)
			r.touchedRules = true
			return rule.compile()
		})
	}
	return nil
}
