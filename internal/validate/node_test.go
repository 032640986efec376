package validate_test

import (
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/prototest"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

func TestChangeNodeValidation(t *testing.T) {
	const label = `name: "n" verb: NODE_VERB_LABEL `
	for request, want := range map[string]string{
		label + `set_labels {key: "a"}`:   "",
		label + `set_labels {value: "a"}`: "a name and a value",
		`name: "n"`:                       "no known verb",
		`name: "n" verb: 99`:              "no known verb",
		`name: "n" verb: NODE_VERB_DRAIN deadline {seconds: -1}`: "from 0 to ten years",
		label + strings.Repeat(`unset_labels: "a" `, 257):        "at most 256 labels",
	} {
		expectError(t, request,
			validate.ChangeNodeRequest(prototest.Parse[messages.ChangeNodeRequest](t, request)), want)
	}
}

func TestMembersValidation(t *testing.T) {
	for hello, want := range map[string]string{
		`name: "n"`:                            "",
		``:                                     "the node's name",
		`name: "n" resources {cpu_millis: -1}`: "the node's",
		`name: "n" labels {value: "a"}`:        "a name and a value",
	} {
		expectError(t, hello, validate.Hello(prototest.Parse[plumbing.Hello](t, hello)), want)
	}
	for request, want := range map[string]string{`name: "n" key: "k"`: "", `name: "n"`: "needs a key"} {
		expectError(t, request, validate.AdmitNodeRequest(prototest.Parse[plumbing.AdmitNodeRequest](t, request)), want)
	}
	for request, want := range map[string]string{
		`server {name: "s" key: "k" address: "a:1"}`: "",
		`server {name: "s" key: "k"}`:                "a key and an address",
		``:                                           "a key and an address",
	} {
		expectError(t, request,
			validate.RegisterServerRequest(prototest.Parse[plumbing.RegisterServerRequest](t, request)), want)
	}
}

func TestDelayDoublesUpToItsCap(t *testing.T) {
	policy := prototest.Parse[messages.RestartPolicy](t, `delay {seconds: 1} max_delay {seconds: 5}`)
	for streak, want := range map[uint32]time.Duration{
		0: time.Second, 2: 4 * time.Second, 3: 5 * time.Second, 1 << 31: 5 * time.Second,
	} {
		if got := policy.DelayAfter(streak); got != want {
			t.Errorf("after %d: got %v, want %v", streak, got, want)
		}
	}
}
