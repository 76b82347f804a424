package access

import (
	"cmp"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"
	"golang.org/x/time/rate"

	"github.com/terrace/terrace/tenancy"
)

const (
	// Each tenant's users have this allowance of refusal lines, and callers without a login share one,
	// so that no flood hides another tenant's refusals.
	refusalLinesPerSecond = 10
	refusalLineBurst      = 100
	// Clients retry at a quota without end, so each tenant has a separate, smaller allowance for that.
	quotaLinesPerSecond = 1
	quotaLineBurst      = 20
	// leftOutDelay is how long refusals beyond the allowance are counted before the count is written.
	leftOutDelay = 10 * time.Second

	maxAuditFieldBytes = 2048

	quotaAction = "quota"

	// auditVersion is on every line, since lines are rotated and shipped one by one.
	auditVersion = "1"
)

// Event is one line of the audit log.
type Event struct {
	Who     *Identity
	Claimed string // The name that a failed login gave.
	Source  string // The caller's network address.
	Scope   string // The tenant or namespace concerned, if there is one.
	Action  string // A Kafka API, an HTTP method and path, or "login".
	Detail  string // What changed, or why it was refused. Never a secret.
}

// Audit writes a line for each change and each refusal, whatever the log's level. A nil *Audit writes nothing.
type Audit struct {
	log                        zerolog.Logger
	changes, refusals, leftOut prometheus.Counter

	mu         sync.Mutex
	allowances map[allowanceKey]*allowance // At most two for each tenant.
	flusher    *time.Timer                 // Set while a count waits to be written.
}

type allowanceKey struct {
	tenant  string
	atQuota bool
}

type allowance struct {
	lines   *rate.Limiter
	leftOut int64
}

// NewAudit returns an audit log that writes to log.
func NewAudit(log zerolog.Logger, metrics prometheus.Registerer) *Audit {
	events := promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "terrace_audit_events_total", Help: "Changes, refusals, and those of the refusals that got no line of their own.",
	}, []string{"kind"})
	return &Audit{
		log: log, allowances: map[allowanceKey]*allowance{},
		changes: events.WithLabelValues("change"), refusals: events.WithLabelValues("refusal"), leftOut: events.WithLabelValues("left_out"),
	}
}

// Change records something that was changed. No change is left out.
func (a *Audit) Change(e Event) {
	if a != nil {
		a.changes.Inc()
		a.write("change", e)
	}
}

// Refusal records something that was not allowed, or counts it if there have been too many.
func (a *Audit) Refusal(e Event) {
	if a == nil {
		return
	}
	a.refusals.Inc()
	tenant := ""
	if e.Who != nil {
		tenant = cmp.Or(e.Who.Tenant, "(operators)")
	}
	if a.admit(allowanceKey{tenant: tenant}, refusalLinesPerSecond, refusalLineBurst) {
		a.write("refusal", e)
	}
}

// QuotaRefusal records that a namespace met a quota or its pause, as the cause says. Who and source
// are empty where the refusal is decided for the namespace as a whole.
func (a *Audit) QuotaRefusal(n *tenancy.Namespace, who *Identity, source string, cause error) {
	if a == nil {
		return
	}
	a.refusals.Inc()
	if a.admit(allowanceKey{tenant: n.Tenant, atQuota: true}, quotaLinesPerSecond, quotaLineBurst) {
		a.write("refusal", Event{Who: who, Source: source, Scope: n.String(), Action: quotaAction, Detail: cause.Error()})
	}
}

func (a *Audit) admit(key allowanceKey, perSecond rate.Limit, burst int) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	own := a.allowances[key]
	if own == nil {
		own = &allowance{lines: rate.NewLimiter(perSecond, burst)}
		a.allowances[key] = own
	}
	if own.lines.Allow() {
		return true
	}
	own.leftOut++
	a.leftOut.Inc()
	if a.flusher == nil {
		a.flusher = time.AfterFunc(leftOutDelay, a.Flush)
	}
	return false
}

// Flush writes the counts of refusals that were left out, and leaves no timer running.
func (a *Audit) Flush() {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.flusher != nil {
		a.flusher.Stop()
		a.flusher = nil
	}
	for key, own := range a.allowances {
		if own.leftOut == 0 {
			continue
		}
		line := a.begin("left_out").Str("scope", key.tenant)
		if key.atQuota {
			line.Str("action", quotaAction)
		}
		line.Int64("count", own.leftOut).Msg("more refusals than are listed")
		own.leftOut = 0
	}
}

func (a *Audit) begin(kind string) *zerolog.Event {
	//nolint:zerologlint // The caller sends it.
	return a.log.Log().Str("audit_version", auditVersion).Str("audit", kind)
}

func (a *Audit) write(kind string, e Event) {
	line := a.begin(kind)
	if e.Action != quotaAction || e.Who != nil || e.Source != "" {
		line.Stringer("who", e.Who)
	}
	if e.Who != nil {
		line.Str("method", string(e.Who.Method))
	}
	for _, field := range [][2]string{
		{"claimed", e.Claimed}, {"source", e.Source}, {"scope", e.Scope}, {"action", e.Action}, {"detail", e.Detail},
	} {
		if text := field[1]; text != "" {
			line.Str(field[0], strings.ToValidUTF8(text[:min(len(text), maxAuditFieldBytes)], "?"))
		}
	}
	line.Msg("audit")
}
