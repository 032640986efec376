package messages_test

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/prototest"
	"github.com/troupe/troupe/messages"
)

func TestDefaults(t *testing.T) {
	const (
		common  = ` namespace: "default" priority: 50 `
		delays  = ` delay {nanos: 100000000} max_delay {seconds: 60} `
		stop    = ` stop {signal: "TERM" grace {seconds: 10}} `
		service = common + `placement {strategy: STRATEGY_SPREAD} template {resources {}` + stop + `} `
		always  = ` condition: RESTART_CONDITION_ANY max_attempts: 0 `
		job     = common + `mode: MODE_JOB placement {strategy: STRATEGY_PACK} `
	)
	for _, test := range []struct{ name, given, want string }{
		{"a service", ``, service + `mode: MODE_REPLICATED count: 1 restart {` + always + delays + `}`},
		{"zero replicas stay", `count: 0`,
			service + `mode: MODE_REPLICATED count: 0 restart {` + always + delays + `}`},
		{"a global service has no count", `mode: MODE_GLOBAL`,
			service + `mode: MODE_GLOBAL restart {` + always + delays + `}`},
		{
			"a long delay raises the cap", `mode: MODE_GLOBAL restart {delay {seconds: 90}}`,
			service + `mode: MODE_GLOBAL restart {` + always + `delay {seconds: 90} max_delay {seconds: 90}}`,
		},
		{
			"a low cap lowers the delay", `mode: MODE_GLOBAL restart {max_delay {nanos: 5}}`,
			service + `mode: MODE_GLOBAL restart {` + always + `delay {nanos: 5} max_delay {nanos: 5}}`,
		},
		{
			"a job with no concurrency asks for a CPU", `mode: MODE_JOB`,
			job + `count: 1 template {cpu_assumed: true resources {cpu_millis: 1000}` + stop + `}
			restart {condition: RESTART_CONDITION_ON_FAILURE max_attempts: 1` + delays + `}`,
		},
		{
			"a job never restarts a success, and its sets are put in order",
			`mode: MODE_JOB concurrency: 2 itemised: true after: ["b", "a", "b"] template {claims: ["q", "p"]}
			restart {` + always + `fatal_exit_codes: [3, 2, 3]}`,
			job + `concurrency: 2 itemised: true after: ["a", "b"] template {claims: ["p", "q"] resources {}` + stop + `}
			restart {condition: RESTART_CONDITION_ON_FAILURE max_attempts: 0 fatal_exit_codes: [2, 3]` + delays + `}`,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			given, want := prototest.Parse[messages.ServiceSpec](t,
				test.given), prototest.Parse[messages.ServiceSpec](t, test.want)
			got := given.WithDefaults()
			if !proto.Equal(got, want) {
				t.Errorf("got  %v\nwant %v", got, want)
			}
			if again := got.WithDefaults(); !proto.Equal(again, got) {
				t.Errorf("a second time gave %v", again)
			}
			if !proto.Equal(given, prototest.Parse[messages.ServiceSpec](t, test.given)) {
				t.Errorf("the original became %v", given)
			}
		})
	}
}
