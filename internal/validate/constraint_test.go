package validate_test

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/prototest"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

func constraint(t *testing.T, text string) *messages.Constraint {
	t.Helper()
	parsed, err := validate.ParseConstraint(text)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func TestConstraintsAreReadAndWrittenBack(t *testing.T) {
	for _, test := range []struct{ typed, meaning, written string }{
		{`labels.disk==ssd`, `key: "labels.disk" values: "ssd"`, `labels.disk == ssd`},
		{" node.name\t!=  n1 \n", `key: "node.name" values: "n1" negated: true`, `node.name != n1`},
		{`labels.zone in(a,b)`, `key: "labels.zone" values: ["a", "b"]`, `labels.zone in (a, b)`},
		{`labels.zone not  in ( a , 'b' )`, `key: "labels.zone" values: ["a", "b"] negated: true`,
			`labels.zone not in (a, b)`},
		{`labels.zone in (a)`, `key: "labels.zone" values: "a"`, `labels.zone == a`},
		{`labels.in in (in, not)`, `key: "labels.in" values: ["in", "not"]`, `labels.in in (in, not)`},
		{`labels.example.com/os == 1.10`, `key: "labels.example.com/os" values: "1.10"`,
			`labels.example.com/os == 1.10`},
		{`labels.a == ''`, `key: "labels.a" values: ""`, `labels.a == ""`},
		{`labels.a in ('x, (y)', "it's", '5"', "a==b")`, `key: "labels.a" values: ["x, (y)", "it's", "5\"", "a==b"]`,
			`labels.a in ("x, (y)", "it's", '5"', "a==b")`},
	} {
		got, want := constraint(t, test.typed), prototest.Parse[messages.Constraint](t, test.meaning)
		if !proto.Equal(got, want) || got.Text() != test.written || !proto.Equal(constraint(t, test.written), want) {
			t.Errorf("%q was read as {%v}, and written as %s", test.typed, got, got.Text())
		}
	}
}

func TestMalformedConstraintsAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		// Fleet ignores these three without a word.
		`foo=`:          "is not a constraint",
		`=asdf`:         "is not a constraint",
		`foo=asdf=WHAT`: "is not a constraint",

		``:                               "is not a constraint",
		`labels.foo`:                     "is not a constraint",
		`labels.foo = a`:                 "is not a constraint",
		`== asdf`:                        "is not a constraint",
		`labels.foo in a, b`:             "is not a constraint",
		`labels.foo in (a) or b`:         "is not a constraint",
		`labels.foo ==`:                  "lacks a value",
		`labels.foo === a`:               "needs quotes",
		`labels.foo == asdf==WHAT`:       "needs quotes",
		`labels.foo == two words`:        "needs quotes",
		`labels.foo == "open`:            "needs quotes",
		`labels.a == b && labels.c == d`: "needs quotes",
		`labels.foo in ()`:               "lacks a value",
		`labels.foo in (a,)`:             "lacks a value",
		`labels.foo != a, b`:             "write labels.foo not in (a, b)",
		`foo == a`:                       "write labels.NAME or node.name",
		`labels. == a`:                   "write labels.NAME or node.name",
		`node.labels.foo == a`:           "write labels.NAME or node.name",
	} {
		_, err := validate.ParseConstraint(text)
		expectError(t, text, err, want)
	}
}

func TestWhichNodesAPlacementAdmits(t *testing.T) {
	const (
		x = `name: "x" node {labels {key: "groups" value: "ping"}}`
		y = `name: "y" node {labels [{key: "groups" value: "ping"}, {key: "region" value: "us-east-1"}]}`
		// An admin has changed one of its agent's labels, and taken the other away.
		z = `name: "z" node {labels [{key: "groups" value: "ping"}, {key: "region" value: "us-east-1"}]
			set_labels {key: "groups" value: "pong"} unset_labels: "region"}`
	)
	for _, test := range []struct {
		node        string
		constraints []string
		want        string
	}{
		{"", nil, "xyz"},
		{"", []string{"labels.groups in (ping, pong)"}, "xyz"},
		{"", []string{"labels.region == us-east-1", "labels.groups == pong"}, ""},
		{"", []string{"labels.region == us-east-1", "labels.groups == ping"}, "y"},
		{"", []string{"labels.groups == pong"}, "z"},
		{"", []string{"labels.region != us-east-1"}, "xz"},
		{"", []string{`labels.region == ""`}, ""},
		{"", []string{"node.name not in (x, z)"}, "y"},
		{"x", nil, "x"},
		{"x", []string{"labels.groups == pong"}, ""},
	} {
		placement, got := &messages.Placement{Node: test.node}, ""
		for _, text := range test.constraints {
			placement.Constraints = append(placement.Constraints, constraint(t, text))
		}
		for _, text := range []string{x, y, z} {
			if node := prototest.Parse[plumbing.Provider](t, text); plumbing.MeetsPlacement(placement, node) {
				got += node.Name
			}
		}
		if got != test.want {
			t.Errorf("node %q and %q admit %q, want %q", test.node, test.constraints, got, test.want)
		}
	}
}

func FuzzConstraintSurvivesItsText(f *testing.F) {
	f.Add(`labels.a not in (b, "c d", '"')`)
	f.Add(`node.name=="in (a)"`)
	f.Fuzz(func(t *testing.T, text string) {
		if read, err := validate.ParseConstraint(text); err == nil && !proto.Equal(constraint(t, read.Text()), read) {
			t.Errorf("%q became %s", text, read.Text())
		}
	})
}
