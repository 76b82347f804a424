package kafkaproto

import (
	"errors"
	"maps"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var softwarePattern = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)

// apiVersions does not bind the connection, and answers a refused client like any other.
func (c *conn) apiVersions(r *request) error {
	resp := kmsg.NewPtrApiVersionsResponse()
	if r.body == nil {
		// Every client can read version 0, and learns from it which version to try.
		r.version = 0
		resp.ErrorCode = kerr.UnsupportedVersion.Code
		resp.ApiKeys = append(resp.ApiKeys, advertise(r.api))
		return c.reply(r, resp)
	}
	if resp.ErrorCode = errorCode(c.checkHello(r.body.(*kmsg.ApiVersionsRequest), r.clientID)); resp.ErrorCode == 0 {
		for _, key := range slices.Sorted(maps.Keys(c.server.apis)) {
			resp.ApiKeys = append(resp.ApiKeys, advertise(c.server.apis[key]))
		}
		advertiseFeatures(resp)
	}
	return c.reply(r, resp)
}

func advertise(a *api) kmsg.ApiVersionsResponseApiKey {
	return kmsg.ApiVersionsResponseApiKey{ApiKey: a.key.Int16(), MinVersion: a.minAdvertised, MaxVersion: a.maxVersion}
}

func (c *conn) checkHello(req *kmsg.ApiVersionsRequest, clientID string) error {
	if req.Version >= 3 &&
		(!softwarePattern.MatchString(req.ClientSoftwareName) || !softwarePattern.MatchString(req.ClientSoftwareVersion)) {
		return kerr.InvalidRequest
	}
	if (req.ClusterID == nil) != (req.NodeID == -1) {
		return kerr.InvalidRequest
	}
	if req.ClusterID == nil {
		return nil
	}
	// Each namespace has its own cluster ID, so without one there is nothing to compare. Where a
	// login may yet decide it, an answer would also tell anyone which namespaces exist.
	namespace := c.binding.namespace
	if namespace == nil && c.login.required {
		c.binding.expectedCluster = req.ClusterID
		if req.NodeID != c.server.opts.Cluster.Self().ID {
			return kerr.RebootstrapRequired
		}
	} else if namespace == nil {
		namespace = c.server.opts.Tenancy.Explain(c.listener, clientID).Namespace
	}
	if namespace != nil && (*req.ClusterID != namespace.ClusterID || req.NodeID != c.server.opts.Cluster.Self().ID) {
		return kerr.RebootstrapRequired
	}
	return nil
}

// firstRebootstrapVersion is the version from which Metadata has an error code of its own.
const firstRebootstrapVersion = 13

// turnAway ends a connection whose login has led to another cluster ID than its client expects.
func (c *conn) turnAway(r *request) error {
	if r.api.key != kmsg.Metadata || r.version < firstRebootstrapVersion {
		return errWrongCluster
	}
	resp := kmsg.NewPtrMetadataResponse()
	resp.ErrorCode = kerr.RebootstrapRequired.Code
	c.endInOrder()
	return errors.Join(errWrongCluster, c.reply(r, resp))
}
