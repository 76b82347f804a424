package usage

// State says whether a namespace's producers can write.
type State string

// The states, as the API names them.
const (
	StateOK       State = "ok"
	StateSlowed   State = "slowed"
	StateHeld     State = "held"
	StateRejected State = "rejected"
	StatePaused   State = "paused"
)

// Quota is what is used of one quota.
type Quota struct {
	Key   string `json:"key" doc:"The policy's name, such as quota.hot-storage"`
	Unit  string `json:"unit" enum:"bytes,bytes/s,count,count/s"`
	Used  int64  `json:"used"`
	Limit int64  `json:"limit" doc:"-1 is unlimited. An auto quota is given as what it comes to"`
}

// Usage is that of a namespace, or the sum of a tenant's.
type Usage struct {
	Name         string  `json:"name" doc:"tenant/namespace, or a tenant"`
	HotBytes     int64   `json:"hot_bytes" doc:"On bookies, before replication"`
	StoredBytes  int64   `json:"stored_bytes" doc:"In both tiers"`
	BacklogBytes int64   `json:"backlog_bytes"`
	State        State   `json:"state" enum:"ok,slowed,held,rejected,paused"`
	Reason       string  `json:"reason,omitempty" doc:"What a refused producer is told"`
	Quotas       []Quota `json:"quotas"`
}
