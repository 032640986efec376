package item

import (
	"slices"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/troupe/troupe/messages"
)

func TestAnyBytesAreStoredAsTextAndComeBack(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"a", "é", "\xff", "\xc3", "\xf4\x8f", "\U0010FF80", "\U0010FFFF", "\ufffd", "\n"})
	rapid.Check(t, func(t *rapid.T) {
		raw := ""
		for _, piece := range rapid.SliceOf(pieces).Draw(t, "pieces") {
			raw += piece
		}
		stored := Escape(raw)
		if got := Value(&messages.ItemFormat{AnyBytes: true}, stored); got != raw || !utf8.ValidString(stored) {
			t.Fatalf("%q is stored as %q, and comes back as %q", raw, stored, got)
		}
	})
}

func TestTextIsLeftAsItIs(t *testing.T) {
	if got := Escape("naïve \ufffd file"); got != "naïve \ufffd file" {
		t.Errorf("it is stored as %q", got)
	}
	if got := Value(nil, "\U0010FF80"); got != "\U0010FF80" {
		t.Errorf("an item of a list of text comes back as %q", got)
	}
}

func TestARowGivesBackItsValues(t *testing.T) {
	value := rapid.StringOfN(rapid.SampledFrom([]rune("a, \"\n\t;")), 0, 5, -1)
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(value, 1, 4).Draw(t, "values")
		format := &messages.ItemFormat{Columns: make([]string, len(values))}
		if got, ok := Columns(format, Row(values)); !ok || !slices.Equal(got, values) {
			t.Fatalf("%q is stored as %q, and comes back as %q", values, Row(values), got)
		}
	})
}

func TestARowOfAnotherWidthIsNotOfTheFormat(t *testing.T) {
	format := &messages.ItemFormat{Columns: []string{"A", "B"}}
	for _, stored := range []string{"1", "1,2,3", `"1,2"`, `"1,2`, "\"1\",2\n3,4"} {
		if values, ok := Columns(format, stored); ok {
			t.Errorf("%q has the values %q", stored, values)
		}
	}
}
