package logbridge_test

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/troupe/troupe/internal/logbridge"
)

const secret = "hunter2"

func bridge(level hclog.Level) (*actor.ActorSystem, *strings.Builder) {
	log := &strings.Builder{}
	system := logbridge.NewActorSystem(hclog.New(&hclog.LoggerOptions{Output: log, Level: level, DisableTime: true}))
	log.Reset()
	return system, log
}

func TestPayloadsReachNoLog(t *testing.T) {
	payload := wrapperspb.String(secret)
	for name, emit := range map[string]func(*actor.ActorSystem){
		"a dead letter": func(s *actor.ActorSystem) { s.Root.Send(s.NewLocalPID("absent"), payload) },
		"a dead request": func(s *actor.ActorSystem) {
			s.Root.RequestWithCustomSender(s.NewLocalPID("absent"), payload, s.NewLocalPID("gone"))
		},
		"a bound attribute": func(s *actor.ActorSystem) { s.Logger().With("msg", payload).Error("failed") },
		"a grouped attribute": func(s *actor.ActorSystem) {
			s.Logger().WithGroup("g").Error("failed", "message", payload)
		},
	} {
		t.Run(name, func(t *testing.T) {
			system, log := bridge(hclog.Trace)
			emit(system)
			if got := log.String(); strings.Contains(got, secret) || !strings.Contains(got, "*wrapperspb.StringValue") {
				t.Errorf("want the payload's type and not its content:\n%s", got)
			}
		})
	}
}

func TestLevelsAreMappedAndInfoIsDemoted(t *testing.T) {
	for _, test := range []struct {
		shown hclog.Level
		level slog.Level
		want  string
	}{
		{hclog.Info, slog.LevelError, "[ERROR] protoactor: text: a=1 g.b=2"},
		{hclog.Info, slog.LevelWarn, "[WARN]  protoactor: text: a=1 g.b=2"},
		{hclog.Info, slog.LevelInfo, ""},
		{hclog.Debug, slog.LevelInfo, "[DEBUG] protoactor: text: a=1 g.b=2"},
		{hclog.Debug, slog.LevelDebug, ""},
		{hclog.Trace, slog.LevelDebug, "[TRACE] protoactor: text: a=1 g.b=2"},
	} {
		system, log := bridge(test.shown)
		system.Logger().With("a", 1).WithGroup("g").Log(t.Context(), test.level, "text", "b", 2)
		if got := strings.TrimSpace(log.String()); got != test.want {
			t.Errorf("%v shown at %v: got %q, want %q", test.level, test.shown, got, test.want)
		}
	}
}
