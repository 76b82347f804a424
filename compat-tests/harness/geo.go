package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"time"
)

// Region is a cluster that has a --cluster-name, and so can be linked with others.
type Region struct {
	*Cluster
	Name string
}

// NewRegion names a cluster that has not been started.
func NewRegion(name string, cluster *Cluster) Region {
	for _, n := range cluster.Nodes {
		n.Flags = append(n.Flags, "--cluster-name", name)
		n.Name = name + "/" + n.Name
	}
	return Region{cluster, name}
}

// AddRemote has r call another region through a new proxy for each of that one's nodes, and returns them.
// The regions must have no certificates.
func (r Region) AddRemote(t T, remote Region, options ProxyOptions) []*Proxy {
	t.Helper()
	var proxies []*Proxy
	args := []string{"geo", "remote", "add", remote.Name}
	for _, n := range remote.Nodes {
		proxy := StartProxy(t, n.HTTPAddr, options)
		proxies, args = append(proxies, proxy), append(args, "--url", "http://"+proxy.Addr)
	}
	r.Admin(t, args...)
	return proxies
}

// GeoStatus is a namespace as `terrace geo status` shows it.
type GeoStatus struct {
	Role, Primary string
	Remotes       []GeoLink
}

// GeoLink is how a namespace stands with one other cluster.
type GeoLink struct {
	Cluster, State, Error string
	Outgoing              GeoBacklog
	Incoming              *GeoBacklog
	Streams               int
	Gaps                  []struct{ Topic string }
	SetAside              []struct{ Topic string } `json:"set_aside"`
	Notes                 []string
}

// GeoBacklog is what one cluster lacks of another's records.
type GeoBacklog struct {
	Records, Bytes int64
	Seconds        float64
	Problem        string
}

// GeoStatus asks the first node.
func (r Region) GeoStatus(ctx context.Context, namespace string) (GeoStatus, error) {
	output, err := r.Nodes[0].CLI("geo", "status", namespace, "--output", "json").Output(ctx)
	if err != nil {
		return GeoStatus{}, err
	}
	var statuses []GeoStatus
	if err := json.Unmarshal([]byte(output), &statuses); err != nil || len(statuses) != 1 {
		return GeoStatus{}, fmt.Errorf("%s has no status of %s in %q", r.Name, namespace, output)
	}
	return statuses[0], nil
}

// AwaitGeoStatus returns the first status of a namespace that is good.
func (r Region) AwaitGeoStatus(t T, namespace, awaiting string, good func(GeoStatus) bool) (s GeoStatus) {
	t.Helper()
	Eventually(t, awaiting, func(ctx context.Context) (err error) {
		if s, err = r.GeoStatus(ctx, namespace); err == nil && !good(s) {
			err = fmt.Errorf("%s reports %+v of %s", r.Name, s, namespace)
		}
		if err != nil {
			time.Sleep(4 * pollInterval) // Each try starts a process.
		}
		return err
	})
	return s
}

// Settled reports whether every remote answers, and neither side lacks a record.
func (s GeoStatus) Settled() bool {
	for _, link := range s.Remotes {
		if link.State != "ok" || link.Outgoing.Records > 0 || link.Incoming == nil || link.Incoming.Records > 0 {
			return false
		}
	}
	return len(s.Remotes) > 0
}
