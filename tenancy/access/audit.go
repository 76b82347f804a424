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
)

const (
	// Each tenant's users have this allowance of refusal lines, and callers without a login share one,
	// so that no flood hides another tenant's refusals.
	refusalLinesPerSecond = 10
	refusalLineBurst      = 100
	// leftOutDelay is how long refusals beyond the allowance are counted before the count is written.
	leftOutDelay = 10 * time.Second

	maxAuditFieldBytes = 2048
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
	allowances map[string]*allowance // By tenant, so no larger than the number of those.
	flusher    *time.Timer           // Set while a count waits to be written.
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
		log: log, allowances: map[string]*allowance{},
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
	if a.admit(tenant) {
		a.write("refusal", e)
	}
}

func (a *Audit) admit(tenant string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	own := a.allowances[tenant]
	if own == nil {
		own = &allowance{lines: rate.NewLimiter(refusalLinesPerSecond, refusalLineBurst)}
		a.allowances[tenant] = own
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
	for tenant, own := range a.allowances {
		if own.leftOut > 0 {
			a.log.Log().Str("audit", "left_out").Str("scope", tenant).Int64("count", own.leftOut).Msg("more refusals than are listed")
			own.leftOut = 0
		}
	}
}

func (a *Audit) write(kind string, e Event) {
	line := a.log.Log().Str("audit", kind).Stringer("who", e.Who)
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
