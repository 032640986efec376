package validate_test

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/prototest"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

func TestPatterns(t *testing.T) {
	for _, test := range []struct {
		pattern, name string
		want          bool
	}{
		{"foo@*.service", "foo@12.service", true},
		{"foo@?.service", "foo@1.service", true},
		{"foo@?.service", "foo@12.service", false},
		{"foo@[abc].service", "foo@a.service", true},
		{"foo@[abc].service", "foo@d.service", false},
		{"db-[!0-4]", "db-5", true},
		{"db-[!0-4]", "db-3", false},
		{"db", "db2", false},
		{"db*", "db", true},
		{"db*", "DB", false},
		{"a.b", "a-b", false},
	} {
		if got := messages.Matches([]string{"other", test.pattern}, test.name); got != test.want {
			t.Errorf("%s against %s: got %t", test.name, test.pattern, got)
		}
	}
}

func TestConflictsHoldBothWaysWithinANamespace(t *testing.T) {
	bar := prototest.Parse[messages.ServiceSpec](t, `namespace: "a" name: "bar" placement {conflicts: "f*"}`)
	for text, want := range map[string]bool{
		`namespace: "a" name: "foo"`:                            true,
		`namespace: "a" name: "bar"`:                            false,
		`namespace: "a" name: "baz" placement {avoid: "*"}`:     false,
		`namespace: "b" name: "foo" placement {conflicts: "*"}`: false,
	} {
		if other := prototest.Parse[messages.ServiceSpec](t, text); bar.Conflicts(other) != want ||
			other.Conflicts(bar) != want {
			t.Errorf("%s: want %t both ways", text, want)
		}
	}
}

func TestRulesThatMeanTheSameAreEqual(t *testing.T) {
	a := prototest.Parse[messages.ServiceSpec](t, `
		placement {
			constraints [{key: "node.name" values: "n"}, {key: "labels.z" values: ["b", "a", "b"]}, {key: "labels.z" values: ["a", "b"]}]
			with: ["b", "a"] conflicts: ["d", "c", "d"] avoid: ["f", "e"] replaces: ["h", "g"]
		}
		template {ports [{name: "b"}, {name: "a"}] resources {device_millis {key: "gpu" value: 0}}}`)
	b := prototest.Parse[messages.ServiceSpec](t, `
		placement {
			constraints [{key: "labels.z" values: ["a", "b"]}, {key: "node.name" values: "n"}]
			with: ["a", "b"] conflicts: ["c", "d"] avoid: ["e", "f"] replaces: ["g", "h"]
		}
		template {ports [{name: "a"}, {name: "b"}]}`)
	if !proto.Equal(a.WithDefaults(), b.WithDefaults()) {
		t.Errorf("%v\ndiffers from\n%v", a.WithDefaults(), b.WithDefaults())
	}
}

func TestPlacementValidation(t *testing.T) {
	for placement, want := range map[string]string{
		`node: "n1" spread: "node.name" with: "a" conflicts: ["s", "b-[!x]?*"] avoid: "a"`: "",
		`node: "a/b"`:                                "placement.node: ",
		`spread: "zone"`:                             "placement.spread: ",
		`spread: "labels.zone,labels.rack"`:          "placement.spread: ",
		`spread: "labels.zone == a"`:                 "placement.spread: ",
		`constraints {values: "a"}`:                  "placement.constraints: ",
		`constraints {key: "labels.a"}`:              "labels.a needs from 1 to",
		`constraints {key: "labels.a" values: "\0"}`: "NUL",
		`with: "db*"`:                                "placement.with: ",
		`replaces: ""`:                               "placement.replaces: ",
		`conflicts: "db["`:                           "placement.conflicts: ",
		`conflicts: "a*[]"`:                          "placement.conflicts: ",
		`conflicts: "other/db"`:                      "placement.conflicts: ",
		`avoid: ""`:                                  "placement.avoid: ",
		`with: "db" conflicts: "d?"`:                 "db is ruled out by conflicts",
		`with: "db" replaces: "db"`:                  "db would move away",
		strings.Repeat(`with: "a" `, 257):            "more than 256",
		strings.Repeat(`avoid: "a" `, 257):           "more than 256",
		strings.Repeat(`constraints {} `, 257):       "more than 256",
		`node: "a" constraints {key: "node.name" values: "a" negated: true}`: "no node can meet node.name == a and node.name != a",
	} {
		checkApply(t, service("s", "placement {"+placement+"}", `shell: "true"`), want)
	}
}

func TestConstraintsThatNoNodeCouldMeet(t *testing.T) {
	many := make([]string, 10_000)
	for i := range many {
		many[i] = fmt.Sprint(i)
	}
	long := "labels.z in (" + strings.Join(many, ",") + ");"
	for constraints, want := range map[string]string{
		"labels.z == a; labels.y == b":                               "",
		"labels.z != a; labels.z != b":                               "",
		"labels.z in (a, b); labels.z in (b, c)":                     "",
		strings.Repeat(long, 8) + "labels.z != 7":                    "",
		"labels.y == a; labels.z == a; labels.z == b":                "meet labels.z == a and labels.z == b",
		"labels.z != c; labels.z not in (a, b); labels.z in (b, a)":  "meet labels.z in (b, a) and labels.z not in (a, b)",
		"labels.z in (a, b); labels.z in (b, c); labels.z in (a, c)": "meet labels.z in (a, b) and labels.z in (b, c) and labels.z in (a, c)",
	} {
		request := prototest.Parse[messages.ApplyRequest](t, service("s", "placement {}", `shell: "true"`))
		placement := request.Services[0].Spec.Placement
		for text := range strings.SplitSeq(constraints, ";") {
			placement.Constraints = append(placement.Constraints, constraint(t, text))
		}
		expectError(t, constraints, validate.ApplyRequest(request), want)
	}
}

func TestGangValidation(t *testing.T) {
	const static = `ports {name: "p" number: 80}`
	for _, test := range []struct{ spec, template, want string }{
		{`count: 1024`, static, ""},
		{`mode: MODE_JOB count: 4 concurrency: 4`, "", ""},
		{`count: 1 placement {node: "n" conflicts: "s"}`, static, ""},
		{`count: 2 placement {node: "n"}`, `ports {name: "p"}`, ""},
		{`count: 1025`, "", "gang: has 1025 slots"},
		{`mode: MODE_GLOBAL`, "", "gang: cannot be set with global"},
		{`mode: MODE_JOB count: 4 concurrency: 3`, "", "concurrency: "},
		{`mode: MODE_JOB max_failures: 1`, "", "max_failures: "},
		{`count: 2 placement {node: "n" conflicts: "*"}`, "", "a gang of 2 that conflicts with itself"},
		{`count: 2 placement {node: "n"}`, static, "a gang of 2 with a static port"},
	} {
		checkApply(t, service("s", "gang: true "+test.spec, `shell: "true" `+test.template), test.want)
	}
}
