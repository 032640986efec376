// Package logbridge sends Proto.Actor's logs to hclog.
package logbridge

import (
	"context"
	"fmt"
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
	attrs []slog.Attr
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
	attrs := slices.Clone(h.attrs)
	record.Attrs(func(attr slog.Attr) bool {
		attrs = append(attrs, h.redact(attr))
		return true
	})
	pairs := make([]any, 0, 2*len(attrs))
	for _, attr := range attrs {
		pairs = append(pairs, attr.Key, attr.Value.String())
	}
	h.log.Log(levelOf(record.Level), record.Message, pairs...)
	return nil
}

// redact keeps only the type of an actor's message, which may hold secrets.
func (h handler) redact(attr slog.Attr) slog.Attr {
	if attr.Key == "message" || attr.Key == "msg" {
		attr.Value = slog.StringValue(fmt.Sprintf("%T", attr.Value.Any()))
	}
	attr.Key = h.group + attr.Key
	return attr
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.attrs = slices.Clone(h.attrs)
	for _, attr := range attrs {
		h.attrs = append(h.attrs, h.redact(attr))
	}
	return h
}

func (h handler) WithGroup(name string) slog.Handler {
	h.group += name + "."
	return h
}
