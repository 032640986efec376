// Package logbridge sends Proto.Actor's logs to hclog.
package logbridge

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"slices"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"
)

// NewActorSystem returns an actor system that logs to the logger.
func NewActorSystem(logger hclog.Logger) *actor.ActorSystem {
	bridged := slog.New(handler{log: logger.Named("protoactor")})
	return actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return bridged }))
}

type handler struct {
	log   hclog.Logger
	group string
}

// levelOf demotes Proto.Actor's info, which is dead letters and failures that the kit reports itself.
func levelOf(level slog.Level) hclog.Level {
	switch {
	case level >= slog.LevelError:
		return hclog.Error
	case level >= slog.LevelWarn:
		return hclog.Warn
	case level >= slog.LevelInfo:
		return hclog.Debug
	}
	return hclog.Trace
}

func (h handler) Enabled(_ context.Context, level slog.Level) bool {
	return levelOf(level) >= h.log.GetLevel()
}

func (h handler) Handle(_ context.Context, record slog.Record) error {
	h.log.Log(levelOf(record.Level), record.Message, h.pairs(record.Attrs)...)
	return nil
}

// pairs returns hclog's alternating keys and values. Of an actor's message, which may hold secrets, it keeps only
// the type.
func (h handler) pairs(attrs iter.Seq[slog.Attr]) (pairs []any) {
	for attr := range attrs {
		if attr.Key == "message" || attr.Key == "msg" {
			attr.Value = slog.StringValue(fmt.Sprintf("%T", attr.Value.Any()))
		}
		pairs = append(pairs, h.group+attr.Key, attr.Value.String())
	}
	return pairs
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.log = h.log.With(h.pairs(slices.Values(attrs))...)
	return h
}

func (h handler) WithGroup(name string) slog.Handler {
	h.group += name + "."
	return h
}
