package validate_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestRelationsBetweenServices(t *testing.T) {
	placed := func(name, placement string) string {
		return service(name, "placement {"+placement+"}", `shell: "true"`)
	}
	listening := func(name, placement string, port int) string {
		return service(name, "placement {"+placement+"}",
			fmt.Sprintf(`shell: "true" ports {name: "p" number: %d}`, port))
	}
	var chain strings.Builder
	for i := range 257 {
		chain.WriteString(placed(fmt.Sprint("s", i), fmt.Sprintf(`with: "s%d"`, i+1)))
	}
	const zone = ` constraints {key: "labels.zone" values: %q}`

	for _, test := range []struct{ request, want string }{
		{placed("a", `with: ["b", "c"]`) + placed("b", `with: "d"`) + placed("c", `with: "d"`) + placed("d", ""), ""},
		{placed("a", `with: "b" conflicts: "a"`) + placed("b", `conflicts: "b"`), ""},
		{placed("a", `with: "b"`) + service("b", `namespace: "other" placement {with: "a"}`, `shell: "true"`), ""},
		{listening("a", `with: "b"`, 0) + listening("b", "", 0), ""},
		{listening("a", `with: "b"`, 80) + listening("b", "", 81), ""},

		{placed("a", `with: "a"`), "placement.with: a → a is a cycle"},
		{placed("a", `with: "b"`) + placed("b", `with: "c"`) + placed("c", `with: "b"`),
			`service "b": placement.with: b → c → b is a cycle`},
		{placed("a", `replaces: "b"`) + placed("b", `replaces: "a"`), "placement.replaces: a → b → a is a cycle"},
		{placed("a", `with: "b"`) + service("b", `after: "a"`, `shell: "true"`), "each is after the next or with it"},

		{placed("a", `with: "b"`) + placed("b", `conflicts: "a*"`), "must share a node, but b conflicts with a"},
		{placed("a", `with: ["b", "c"]`) + placed("b", "") + placed("c", `replaces: "b"`),
			"must share a node, but c replaces b"},
		{placed("a", `with: "b" conflicts: "c"`) + placed("b", `with: "c"`) + placed("c", ""), "a conflicts with c"},
		{listening("a", `with: "b"`, 80) + listening("b", "", 80), "the same static port"},
		{placed("a", `with: "b" node: "n1"`) + placed("b", `node: "n2"`),
			"none can meet node.name == n1 and node.name == n2"},
		{placed("a", `with: "b"`+fmt.Sprintf(zone, "x")) + placed("b", fmt.Sprintf(zone, "y")),
			"labels.zone == x and labels.zone == y"},
		{chain.String(), "more services on one node than the limit"},
	} {
		checkApply(t, test.request, test.want)
	}
}
