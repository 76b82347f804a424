package etcd

import (
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// repeatInterval is how often one of etcd's messages may appear.
const repeatInterval = time.Minute

// routine holds parts of the warnings that etcd gives in ordinary running, at a start, or many
// times over for one member that is down. They are logged at debug level.
var routine = []string{
	"simple token is not cryptographically signed",
	"check file permission", // Of the directory above etcd's own, which is private.
	"cannot campaign at term",
	"Failed to detect schema version", // Until a new member's first write to its file.
	"failed to update storage version",
	"failed to reach the peer URL",
	"failed to get version",
	"TCP streaming connection with remote peer",
	"prober detected unhealthy status",
	"dropped internal Raft message",
	"failed to publish local member",
	"read index",
	"ReadIndex",
	"unexpected error during readonly txn", // An attempt timed out.
	"rejecting promote learner",
	"failed to promote a member",
	"rejecting member ", // The change is tried again, and its caller hears of a failure.
	"bootstrap failed",  // Start returns the reason.
}

// newLogger returns a logger that passes etcd's warnings and errors on, and a function that
// turns all but the fatal ones into debug messages.
func newLogger(log zerolog.Logger) (*zap.Logger, func()) {
	core := logCore{log: log.With().Str("component", "etcd").Logger(), quiet: &atomic.Bool{}}
	return zap.New(zapcore.NewSamplerWithOptions(core, repeatInterval, 1, 0)), func() { core.quiet.Store(true) }
}

type logCore struct {
	log   zerolog.Logger
	quiet *atomic.Bool
}

func (logCore) Enabled(level zapcore.Level) bool { return level >= zapcore.WarnLevel }
func (logCore) Sync() error                      { return nil }

func (c logCore) With(fields []zapcore.Field) zapcore.Core {
	return logCore{c.log.With().Fields(fieldMap(fields)).Logger(), c.quiet}
}

func (c logCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !c.Enabled(entry.Level) {
		return checked
	}
	return checked.AddCore(entry, c)
}

func (c logCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	level := zerolog.ErrorLevel
	switch {
	case entry.Level > zapcore.ErrorLevel:
	case c.quiet.Load() || slices.ContainsFunc(routine, func(part string) bool { return strings.Contains(entry.Message, part) }):
		level = zerolog.DebugLevel
	case entry.Level == zapcore.WarnLevel:
		level = zerolog.WarnLevel
	}
	c.log.WithLevel(level).Fields(fieldMap(fields)).Msg(entry.Message)
	return nil
}

func fieldMap(fields []zapcore.Field) map[string]any {
	encoder := zapcore.NewMapObjectEncoder()
	for _, field := range fields {
		field.AddTo(encoder)
	}
	delete(encoder.Fields, "request") // A whole batch, with its values.
	return encoder.Fields
}
