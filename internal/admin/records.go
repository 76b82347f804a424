package admin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/terrace/terrace/internal/cluster"
	"github.com/terrace/terrace/internal/inspect"
	"github.com/terrace/terrace/tenancy"
	"github.com/terrace/terrace/tenancy/access"
	"github.com/terrace/terrace/tenancy/acl"
	"github.com/terrace/terrace/tenancy/quota"
)

type recordsInput struct {
	Tenant      string    `path:"tenant"`
	Namespace   string    `path:"namespace"`
	Topic       string    `path:"topic"`
	Partition   int32     `query:"partition" minimum:"0"`
	Offset      int64     `query:"offset" minimum:"-1" default:"-1" doc:"Where to begin. Without it, a time or before, the newest records"`
	Time        time.Time `query:"time" doc:"Begin at the first record at or after this time, such as 2026-01-31T12:00:00Z"`
	Before      int64     `query:"before" minimum:"1" doc:"End with the last record before this offset"`
	Limit       int       `query:"limit" minimum:"1" maximum:"500" default:"50"`
	Uncommitted bool      `query:"uncommitted" doc:"Include the records of open and aborted transactions"`
	Raw         bool      `query:"raw" doc:"Do not decode with the namespace's schemas"`
}

func (a *api) addRecords() {
	op := operation{http.MethodGet, namespacePath + "/topics/{topic}/records", "Read a page of a partition's records", requestTimeout}
	serve(a, op, a.readRecords, consumers)
}

func (a *api) readRecords(ctx context.Context, in *recordsInput) (inspect.Page, error) {
	n, err := a.namespace(in.Tenant, in.Namespace)
	if err != nil {
		return inspect.Page{}, err
	}
	query := inspect.RecordQuery{Offset: in.Offset, Time: in.Time, Before: in.Before, Limit: in.Limit, Uncommitted: in.Uncommitted, Raw: in.Raw}
	query.Host, _, _ = net.SplitHostPort(callOf(ctx).event.Source)
	if who := callerOf(ctx); who != nil {
		query.Login = &inspect.Login{Tenant: who.Tenant, Name: who.Name}
	}
	if err := a.mayRead(ctx, n, in.Topic, query.Host); err != nil {
		return inspect.Page{}, err
	}
	if query.Partition, err = a.readablePartition(n, in); err != nil {
		return inspect.Page{}, err
	}
	page, err := a.Inspect.Records(ctx, n, query)
	switch {
	case err == nil:
		return page, nil
	case errors.Is(err, quota.ErrExceeded):
		return page, huma.Error429TooManyRequests(err.Error())
	case callerOf(ctx).IsOperator():
		return page, huma.Error503ServiceUnavailable(fmt.Sprintf("the records cannot be read (%v): try again", err))
	}
	// The cause may name a store's bucket and address.
	return page, huma.Error503ServiceUnavailable("the records cannot be read at the moment: try again, and the same request tells the operator why")
}

// mayRead decides as for a fetch through Kafka, and whether or not the topic exists.
func (a *api) mayRead(ctx context.Context, n *tenancy.Namespace, topic, host string) error {
	who := callerOf(ctx)
	roles := who.Roles(n)
	if roles.Has(access.RoleAdmin) {
		return nil
	}
	verdict := a.ACLs.Of(n.ID).Decide(acl.Client{Principal: who.Principal(), Host: host}, acl.Read, acl.Topic, topic)
	switch {
	case verdict == acl.Allowed, verdict == acl.Silent && roles.Has(access.RoleConsume):
		return nil
	case verdict == acl.Silent:
		return forbidden(ctx, "reading records needs the role consume in %s, which %s lacks: ask an admin of tenant %s", n, who, who.Tenant)
	}
	return forbidden(ctx, "the ACLs of %s do not let %s read topic %s: ask an admin of the namespace", n, who, tenancy.Quote(topic))
}

func (a *api) readablePartition(n *tenancy.Namespace, in *recordsInput) (id cluster.PartitionID, err error) {
	topic, err := a.topic(n, in.Topic)
	switch {
	case err != nil:
		return id, err
	case topic.Internal:
		return id, huma.Error400BadRequest(topic.Name + " is an internal topic, whose records are not shown")
	case in.Partition >= topic.Partitions:
		return id, huma.Error404NotFound(fmt.Sprintf("topic %s has no partition %d: its last is %d", topic.Name, in.Partition, topic.Partitions-1))
	case in.Offset != inspect.Newest && !in.Time.IsZero():
		return id, huma.Error400BadRequest("give an offset or a time, not both")
	case in.Before > 0 && (in.Offset != inspect.Newest || !in.Time.IsZero()):
		return id, huma.Error400BadRequest("before says where a page ends: give no offset or time with it")
	}
	return cluster.PartitionID{Topic: topic.ID, Index: in.Partition}, nil
}
