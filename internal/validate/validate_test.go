package validate_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/prototest"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// expectError wants no error if the text is empty, and otherwise one that contains it.
func expectError(t *testing.T, subject string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("%.120s: got %v, want %q", subject, err, want)
	}
}

func service(name, spec, template string) string {
	return fmt.Sprintf(`services {spec {name: %q %s template {%s}}}`, name, spec, template)
}

func checkApply(t *testing.T, request, want string) {
	t.Helper()
	expectError(t, request, validate.ApplyRequest(prototest.Parse[messages.ApplyRequest](t, request)), want)
}

func TestNames(t *testing.T) {
	for name, valid := range map[string]bool{
		"a": true, "_a": true, "0": true, "Web-1_b.c@d": true, strings.Repeat("a", 128): true,
		"": false, "-a": false, "..": false, "a/b": false, "a b": false, "a\n": false, "é": false,
		strings.Repeat("a", 129): false,
	} {
		if err := validate.Name(name); (err == nil) != valid {
			t.Errorf("%q: %v", name, err)
		}
	}
}

func TestSpecValidation(t *testing.T) {
	for spec, want := range map[string]string{
		`count: 0 priority: 100 after: "elsewhere"`:           "",
		`mode: MODE_JOB count: 1000000 concurrency: 1`:        "",
		`namespace: "a/b"`:                                    "namespace: ",
		`after: ""`:                                           "after: ",
		`labels {key: ""}`:                                    "labels: ",
		`priority: 101`:                                       "priority: must be from 1 to 100, not 101",
		`placement {strategy: 9}`:                             "placement.strategy: ",
		`mode: 9`:                                             "unknown mode",
		`mode: MODE_GLOBAL count: 1`:                          "replicas: cannot be set with global",
		`mode: MODE_GLOBAL_JOB itemised: true`:                "each: cannot be set with global",
		`mode: MODE_JOB itemised: true count: 1`:              `job "s": completions: cannot be set with each`,
		`count: 1000001`:                                      "replicas: 1000001 is more than the limit",
		`concurrency: 1`:                                      "concurrency: is only for jobs",
		`max_failures: 1`:                                     "max_failures: is only for jobs",
		`restart {condition: 9}`:                              "restart.condition: ",
		`restart {max_attempts: 10001}`:                       "restart.max_attempts: ",
		`restart {fatal_exit_codes: 0}`:                       "restart.fatal_exit_codes: ",
		`restart {fatal_exit_codes: 256}`:                     "restart.fatal_exit_codes: ",
		`restart {delay {seconds: 2} max_delay {seconds: 1}}`: "restart.max_delay: 1s is less than the delay of 2s",
		`restart {delay {seconds: -1}}`:                       "restart.delay: ",
		`restart {window {seconds: 400000000}}`:               "restart.window: ",
		`labels {key: "a" value: "` + strings.Repeat("x", 1<<19) + `"}`: "larger than 512 KiB",
	} {
		checkApply(t, service("s", spec, `shell: "true"`), want)
	}
}

func TestTemplateValidation(t *testing.T) {
	for template, want := range map[string]string{
		`argv: ["a", ""] timeout {seconds: 1} stop {signal: "INT" grace {}}`: "",
		``:                                        "command: is needed",
		`shell: " "`:                              "command: is needed",
		`shell: "a" argv: "a"`:                    "command: is either",
		`argv: ""`:                                "command: begins with an empty",
		`argv: ["a", "\0"]`:                       "command: contains a NUL",
		`shell: "a" workdir: "\0"`:                "workdir: ",
		`shell: "a" env {key: "A=B"}`:             "env: ",
		`shell: "a" env {key: "A" value: "\0"}`:   "env.A: ",
		`shell: "a" stop {signal: "SIGTERM"}`:     "stop.signal: ",
		`shell: "a" stop {grace {nanos: -1}}`:     "stop.grace: ",
		`shell: "a" timeout {}`:                   "timeout: must be more than zero",
		`shell: "a" claims: ["p", "p"]`:           "claims: p is listed twice",
		`shell: "a" claims: ["a-b", "A.b"]`:       "both be passed as TROUPE_CLAIM_A_B",
		`shell: "a" resources {cpu_millis: -1}`:   "resources.cpu: ",
		`shell: "a" resources {memory_bytes: -1}`: "resources.memory: ",
	} {
		checkApply(t, service("s", "mode: MODE_JOB", template), want)
	}
	checkApply(t, service("s", "", `shell: "a" timeout {seconds: 1}`), "timeout: is only for jobs")
}

func TestPoolValidation(t *testing.T) {
	for pool, want := range map[string]string{
		`count: 0`:                     "",
		`cidr: "2001:db8::/64"`:        "",
		`ports {first: 1 last: 65535}`: "",
		``:                             `pool "p": needs one of`,
		`cidr: "192.0.2.0"`:            "cidr: ",
		`cidr: "192.0.2.7/24"`:         "the network is 192.0.2.0/24",
		`ports {first: 0 last: 1}`:     "ports: ",
		`ports {first: 2 last: 1}`:     "ports: ",
		`ports {first: 1 last: 65536}`: "ports: ",
		`values {values: ""}`:          "values: ",
		`values {values: ["a", "a"]}`:  `"a" is listed twice`,
	} {
		checkApply(t, `pools {name: "p" pool {`+pool+`}}`, want)
	}
}

func TestRequestValidation(t *testing.T) {
	after := func(name, spec string) string { return service(name, spec, `shell: "true"`) }
	const pool = `pools {name: "p" pool {count: 1}}`
	for request, want := range map[string]string{
		``:                            "",
		`services {}`:                 "is not a name",
		`services {spec {name: "s"}}`: "command: is needed",
		pool + pool:                   "declared twice",
		after("a", "") + after("a", `namespace: "default" mode: MODE_JOB`): "declared twice",
		after("a", "") + after("a", `namespace: "other"`):                  "",
		after("a", `after: "a"`):                                           "a → a is a cycle",
		after("a", `after: "b"`) + after("b", `after: "c"`) +
			after("c", `after: "b"`): `service "b": after: b → c → b is a cycle`,
		after("a", `after: "b"`) + after("b", `after: "a" namespace: "other"`):                "",
		after("a", `after: ["b", "c"]`) + after("b", `after: "c"`) + after("c", `after: "d"`): "",
		`services {spec {name: "s" template {shell: "a"}} items: "x"}`:                        "not itemised",
		`services {spec {name: "s" itemised: true template {shell: "a"}} items: ["x", ""]}`:   "each: item 2",
		`request_id: "` + strings.Repeat("x", 129) + `"`:                                      "request ID",
	} {
		checkApply(t, request, want)
	}
}

// Such text cannot be encoded, so it could be neither stored nor sent to an agent.
func TestTextThatIsNotUTF8IsRefused(t *testing.T) {
	const latin1 = "caf\xe9"
	for want, spoil := range map[string]func(*messages.ApplyRequest){
		"each: item 1": func(r *messages.ApplyRequest) { r.Services[0].Items[0] = latin1 },
		"command: ":    func(r *messages.ApplyRequest) { r.Services[0].Spec.Template.Shell = latin1 },
		"workdir: ":    func(r *messages.ApplyRequest) { r.Services[0].Spec.Template.SourceDir = latin1 },
		"env.A: ": func(r *messages.ApplyRequest) {
			r.Services[0].Spec.Template.Env = map[string]string{"A": latin1}
		},
		"env: ": func(r *messages.ApplyRequest) {
			r.Services[0].Spec.Template.Env = map[string]string{latin1: ""}
		},
		"labels: ": func(r *messages.ApplyRequest) { r.Services[0].Spec.Labels = map[string]string{"a": latin1} },
		"values: ": func(r *messages.ApplyRequest) { r.Pools[0].Pool.GetValues().Values[0] = latin1 },
	} {
		request := prototest.Parse[messages.ApplyRequest](t, `pools {name: "p" pool {values {values: "é"}}}
			services {spec {name: "s" itemised: true template {shell: "é"}} items: "é"}`)
		expectError(t, "unspoilt", validate.ApplyRequest(request), "")
		spoil(request)
		expectError(t, want, validate.ApplyRequest(request), want)
		expectError(t, want, validate.ApplyRequest(request), "UTF-8")
	}
}

func TestInvalidErrorLocatesTheFault(t *testing.T) {
	err := validate.ApplyRequest(prototest.Parse[messages.ApplyRequest](t,
		service("a", "", `shell: "a"`)+service("b", "mode: MODE_JOB", "")))
	got, _ := errors.AsType[*validate.Error](err)
	if want := (validate.Error{Kind: "job", Index: 1, Name: "b", Key: "command", Problem: "is needed"}); got == nil ||
		*got != want {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func TestOtherRequestsValidation(t *testing.T) {
	for action, want := range map[string]string{
		`name: "s" verb: VERB_SCALE`:                "",
		`verb: VERB_STOP`:                           "is not a name",
		`name: "s"`:                                 "no known verb",
		`name: "s" verb: 99`:                        "no known verb",
		`name: "s" verb: VERB_SCALE count: 1000001`: "more than the limit",
	} {
		expectError(t, action,
			validate.ActRequest(prototest.Parse[messages.ActRequest](t, "actions {"+action+"}")), want)
	}
	for credential, want := range map[string]string{
		`id: "a" secret: "0123456789abcdef" role: ROLE_ADMIN`: "",
		`id: "a" secret: "0123456789abcdef"`:                  "role is admin",
		`id: "a" secret: "0123456789abcde"`:                   "at least 16 bytes",
		`secret: "0123456789abcdef" role: ROLE_ADMIN`:         "needs an ID",
	} {
		expectError(t, credential,
			validate.PutCredentialRequest(prototest.Parse[plumbing.PutCredentialRequest](t, credential)), want)
	}
	expectError(t, "a pool", validate.RemovePoolRequest((&messages.RemovePoolRequest{Name: "p"})), "")
	expectError(t, "no pool", validate.RemovePoolRequest((&messages.RemovePoolRequest{})), "is not a name")
}
