//go:build linux

package main

import (
	"strings"
	"testing"

	"github.com/troupe/troupe/bench/internal/lab"
)

func TestChoose(t *testing.T) {
	all := []lab.Benchmark{
		{Name: "a"}, {Name: "x", Extra: true}, {Name: "b", Aliases: []string{"b_memory"}}, {Name: "y", Extra: true},
	}
	for _, test := range []struct {
		only  string
		extra bool
		want  string
	}{
		{"", false, "a b"},
		{"", true, "a b x y"},
		{"y,b,y", false, "y b"},
		{"b_memory,a,b", false, "b a"},
		{"y,a", true, "y a x"},
		{"a,A", false, `there is no benchmark "A": choose from a, b, and the extras x, y`},
	} {
		var got []string
		chosen, err := choose(all, test.only, test.extra)
		for _, benchmark := range chosen {
			got = append(got, benchmark.Name)
		}
		if err != nil {
			got = append(got, err.Error())
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("-only=%s -extra=%v: got %q, want %q", test.only, test.extra, got, test.want)
		}
	}
}

func TestTable(t *testing.T) {
	var got strings.Builder
	err := writeTable(&got, []lab.Row{
		{Name: "rate", Unit: "/s", Troupe: 34512.4, Peer: new(345.0)},
		{Name: "wait", Unit: "ms", Troupe: 4.256, Peer: new(196.0)},
		{Name: "alone", Unit: "s", Troupe: 0.01234},
	})
	if err != nil {
		t.Fatal(err)
	}
	const want = `NAME    UNIT   TROUPE   PEER   RATIO
rate    /s     34512    345    × 100
wait    ms     4.26     196    ÷ 46.1
alone   s      0.0123   -      -
`
	if got.String() != want {
		t.Errorf("got\n%swant\n%s", &got, want)
	}
}
