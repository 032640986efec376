package etcd

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"go.uber.org/zap/zapcore"
)

// harmless are parts of the warnings and errors that etcd logs when nothing is wrong.
var harmless = []string{
	// There is no port at all.
	"Running http and grpc server on single port",
	// A lone member was told to campaign a moment too soon.
	"since there are still pending configuration changes to apply",
	"is unpromotable and can not campaign",
	// A new member looked for its storage version before its first flush. It looks again later.
	"missing term information",
	"Failed to detect storage schema version",
	// A member that restarts counts its whole log as a backlog until it has applied one entry.
	"failed to publish local member to cluster through raft: etcdserver: too many requests",
	// The copy that etcd kept of a log file whose torn end it once cut off.
	"ignored file in WAL directory",
	// Purging old log files came to one that is still needed.
	"failed to lock file: fileutil: file already locked",
	// Close has tried to hand over already.
	"leadership transfer failed",
	// A learner asks to vote until it has caught up.
	"rejecting promote learner",
	"failed to promote a member",
	// A new member has not yet learned of its peers, or they of it.
	"failed to find remote peer in cluster",
	// Start tries again, or returns the error itself.
	"bootstrap failed",
	// A new member asked one that is starting too.
	"failed to unmarshal response",
	"failed to unmarshal cluster response",
	"failed to get cluster response",
	"failed to convert response",
	"failed to parse cluster version of remote member",
	// These follow from a peer that is away, which "peer became inactive" says once.
	"lost TCP streaming connection",
	"closed TCP streaming connection",
	"failed to reach the peer URL",
	"failed to get version",
	"failed to get downgrade enabled status",
	"prober detected unhealthy status",
	"dropped internal Raft message",
	"dropped Raft message",
	// The member is stopping.
	"(context canceled)",
	"failed to publish local member to cluster through raft: context canceled",
	// These follow from a request that failed or was repeated, and its caller hears of that.
	"waiting for ReadIndex response took too long",
	"ignored out-of-date read index response",
	"Validation on configuration change failed",
	"stopped publish because server is stopping",
	"retrying of unary invoker failed",
}

// repeatInterval is how often one message may be logged above debug level.
const repeatInterval = time.Minute

// seenMessages remembers the messages of the current interval.
type seenMessages struct {
	mu    sync.Mutex
	since time.Time
	seen  map[string]bool
}

func (r *seenMessages) has(entry zapcore.Entry) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.seen == nil || entry.Time.Sub(r.since) >= repeatInterval {
		r.since, r.seen = entry.Time, map[string]bool{}
	}
	seen := r.seen[entry.Message]
	r.seen[entry.Message] = true
	return seen
}

// zapBridge is a zap core that writes to an hclog logger.
type zapBridge struct {
	logger hclog.Logger
	seen   *seenMessages
}

func newZapBridge(logger hclog.Logger) zapBridge { return zapBridge{logger, new(seenMessages)} }

func (b zapBridge) Enabled(level zapcore.Level) bool {
	switch {
	case level < zapcore.InfoLevel:
		// etcd's debug lines hold whole requests, and so whatever secrets are being stored.
		return false
	case level == zapcore.InfoLevel:
		return b.logger.IsDebug()
	default:
		return true
	}
}

func (b zapBridge) With(fields []zapcore.Field) zapcore.Core {
	return zapBridge{b.logger.With(pairs(fields)...), b.seen}
}

func (b zapBridge) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !b.Enabled(entry.Level) {
		return checked
	}
	return checked.AddCore(entry, b)
}

func (b zapBridge) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	logger := b.logger
	if entry.LoggerName != "" {
		logger = logger.Named(entry.LoggerName)
	}
	level := levelOf(entry, fields)
	if level > hclog.Debug && b.seen.has(entry) {
		level = hclog.Debug
	}
	logger.Log(level, entry.Message, pairs(fields)...)
	return nil
}

func (zapBridge) Sync() error { return nil }

// levelOf demotes etcd's routine lines: they matter to an operator of etcd, but not to one of Troupe.
func levelOf(entry zapcore.Entry, fields []zapcore.Field) hclog.Level {
	switch {
	case entry.Level <= zapcore.InfoLevel, isHarmless(entry.Message, fields):
		return hclog.Debug
	case entry.Level == zapcore.WarnLevel:
		return hclog.Warn
	default:
		return hclog.Error
	}
}

func isHarmless(message string, fields []zapcore.Field) bool {
	for _, field := range fields {
		if err, ok := field.Interface.(error); ok {
			message += ": " + err.Error()
		}
	}
	return slices.ContainsFunc(harmless, func(text string) bool { return strings.Contains(message, text) })
}

// pairs turns fields into hclog's alternating keys and values.
func pairs(fields []zapcore.Field) []any {
	encoder := zapcore.NewMapObjectEncoder()
	for _, field := range fields {
		field.AddTo(encoder)
	}
	args := make([]any, 0, 2*len(encoder.Fields))
	for _, key := range slices.Sorted(maps.Keys(encoder.Fields)) {
		args = append(args, key, encoder.Fields[key])
	}
	return args
}
