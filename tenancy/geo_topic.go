package tenancy

import "slices"

// GeoRole is what this cluster does with a topic's records.
type GeoRole uint8

// The roles.
const (
	GeoNone     GeoRole = iota // The topic is not replicated.
	GeoPrimary                 // It takes writes, and sends them to the copies.
	GeoDraining                // It is a primary that is handing over: it sends, and refuses writes.
	GeoCopy                    // It refuses writes, and follows the primary.
	GeoActive                  // It takes writes, and exchanges them with the others.
)

// TopicGeo is how one topic is replicated. It is zero with GeoNone.
type TopicGeo struct {
	Role          GeoRole
	Term          int64 // Rises with each promotion. It is zero in active-active.
	Self, Primary string
	Remotes       []string
	OriginHeader  bool
}

// Role returns the role of the namespace's replicated topics. The state may be nil.
func (s *GeoState) Role() GeoRole {
	switch {
	case s == nil:
		return GeoNone
	case s.Mode == ActiveActive:
		return GeoActive
	case s.Primary != s.Self:
		return GeoCopy
	case s.Successor != "":
		return GeoDraining
	}
	return GeoPrimary
}

// Remotes returns the other clusters with which the namespace exchanges records: those that are
// listed and allowed here, have joined, and have not left.
func (n *Namespace) Remotes() (remotes []string) {
	state := n.Geo()
	if state == nil || !n.Policy.Geo.Shares(state.Self) {
		return nil
	}
	for _, name := range state.Joined {
		if n.Policy.Geo.Shares(name) && !slices.Contains(state.Left, name) {
			remotes = append(remotes, name)
		}
	}
	return remotes
}

func (n *Namespace) topicGeo(configs map[string]string) TopicGeo {
	state := n.Geo()
	if state == nil || !Replicates(configs) {
		return TopicGeo{}
	}
	return TopicGeo{
		Role: state.Role(), Term: state.Term.Number, Self: state.Self, Primary: state.Primary,
		Remotes: n.Remotes(), OriginHeader: n.Policy.Geo.OriginHeader,
	}
}
