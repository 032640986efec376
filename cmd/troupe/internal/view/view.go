// Package view holds the shapes in which the command line shows the cluster. Each is both a JSON
// object, whose fields scripts rely on, and a row of a table or a description for people. [LogPrinter] prints
// the output of tasks.
package view

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// Map converts a list. The result is never nil, so that JSON shows an empty one as [].
func Map[From, To any](list []From, convert func(From) To) []To {
	converted := make([]To, len(list))
	for i, element := range list {
		converted[i] = convert(element)
	}
	return converted
}

// Column is one column of a table of Ts.
type Column[T any] struct {
	Title string
	Cell  func(T) console.Span
}

// Table prints a list.
func Table[T any](out *console.Stream, columns []Column[T], list []T) {
	titles := Map(columns, func(column Column[T]) string { return column.Title })
	out.Table(titles, Map(list, func(element T) []console.Span {
		return Map(columns, func(column Column[T]) console.Span { return column.Cell(element) })
	}))
}

// Scoped leaves out the column of namespaces, if there is one, unless the listing is of them all.
func Scoped[T any](columns []Column[T], allNamespaces bool) []Column[T] {
	if !allNamespaces && columns[0].Title == "NAMESPACE" {
		return columns[1:]
	}
	return columns
}

// onlyIfAny leaves out a column that no row needs, to keep the usual table narrow.
func onlyIfAny[T any](columns []Column[T], title string, list []T, uses func(T) bool) []Column[T] {
	if slices.ContainsFunc(list, uses) {
		return columns
	}
	return slices.DeleteFunc(columns, func(column Column[T]) bool { return column.Title == title })
}

// maxRows bounds a list that is only a part of an explanation. Its JSON has them all.
const maxRows = 20

// heading begins a part of an explanation.
func heading(out *console.Stream, title string) {
	out.Line()
	out.Line(console.Bold.Text(title))
}

// Name is a service's name, with its namespace unless that is the default.
func Name(namespace, name string) string {
	if namespace == "" || namespace == messages.DefaultNamespace {
		return name
	}
	return namespace + "/" + name
}

// NameArgs is what names a service on a command line.
func NameArgs(namespace, name string) string {
	if namespace == "" || namespace == messages.DefaultNamespace {
		return name
	}
	return name + " -n " + namespace
}

// maxSeries bounds how many things a sentence lists.
const maxSeries = 8

// JoinWords lists words as a sentence does, such as "a, b and c", and counts those that are too many.
func JoinWords(words []string) string {
	if len(words) > maxSeries {
		words = append(slices.Clone(words[:maxSeries-1]), fmt.Sprintf("%d more", len(words)-maxSeries+1))
	}
	if last := len(words) - 1; last > 0 {
		return strings.Join(words[:last], ", ") + " and " + words[last]
	}
	return strings.Join(words, "")
}

// styledState colours the word for a state.
func styledState(word string) console.Span {
	switch word {
	case "running", "succeeded", "ready", "healthy", "scheduled":
		return console.Green.Text(word)
	case "failed", "lost", "unreachable", "unhealthy":
		return console.Red.Text(word)
	case "stopped":
		return console.Faint.Text(word)
	}
	return console.Yellow.Text(word)
}

// enumWord turns the name of an enum's value, such as MODE_GLOBAL_JOB, into "global-job".
func enumWord(value fmt.Stringer, prefix string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimPrefix(value.String(), prefix)), "_", "-")
}

// optionalEnumWord is enumWord for an enum that may be unset.
func optionalEnumWord(value fmt.Stringer, prefix string) string {
	return strings.TrimPrefix(enumWord(value, prefix), "unspecified")
}

// id writes an ID as a string, since its top bits would not survive in a reader's floating point.
func id(n uint64) string { return strconv.FormatUint(n, 10) }

func optionalTime(at *timestamppb.Timestamp) *time.Time {
	if at == nil {
		return nil
	}
	return new(at.AsTime())
}

func localTime(at *time.Time) string {
	if at == nil {
		return ""
	}
	return at.Local().Format(time.DateTime)
}

// elapsed is the time from a start to an end, or to now if there is no end yet.
func elapsed(from, to *time.Time) string {
	switch {
	case from == nil:
		return ""
	case to == nil:
		return units.Duration(max(time.Since(*from), 0))
	}
	return units.Duration(max(to.Sub(*from), 0))
}

func plain(text string) console.Span { return console.Plain.Text(text) }

func number[N uint32 | uint64](n N) console.Span { return plain(strconv.FormatUint(uint64(n), 10)) }

func pairs[V any](values map[string]V) string {
	pair := func(key string) string { return fmt.Sprint(key, "=", values[key]) }
	return strings.Join(Map(slices.Sorted(maps.Keys(values)), pair), ",")
}
