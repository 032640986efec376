package cli

import (
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
)

// printResult prints one result, in the format that -o asks for.
func (a *app) printResult(result interface{ Describe(*console.Stream) }) error {
	if a.json {
		return console.JSON(a.Out, result)
	}
	result.Describe(a.Out)
	return nil
}

// printList prints a listing, in the format that -o asks for.
func printList[T any](a *app, columns []view.Column[T], rows []T) error {
	if a.json {
		return console.JSON(a.Out, rows)
	}
	view.Table(a.Out, view.Scoped(columns, a.allNamespaces), rows)
	return nil
}

// printLines prints the next part of a listing that has no end, one element on each line.
func printLines[T interface{ Line() []console.Span }](a *app, elements []T) error {
	if a.json {
		return console.NewJSONList[T](a.Out, true).Add(elements)
	}
	for _, element := range elements {
		a.Out.Line(element.Line()...)
	}
	return a.Out.Failure()
}

// confirm prints what a call has done, unless it failed. It returns the call's error.
func (a *app) confirm(err error, format string, args ...any) error {
	if err == nil {
		a.Out.Linef(format, args...)
	}
	return err
}

// newLogger returns the logger of a daemon that runs in this process.
func (a *app) newLogger(level hclog.Level) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Level: level, Output: a.Err.Escaping()})
}

// switchToJSONLogs returns a logger that writes JSON. From then on, every other line on standard error is
// written in the same way, whatever the level.
func (a *app) switchToJSONLogs(level hclog.Level) hclog.Logger {
	newLogger := func(level hclog.Level) hclog.Logger {
		return hclog.New(&hclog.LoggerOptions{Level: level, JSONFormat: true, Output: a.Err.EscapingJSON()})
	}
	otherLines := newLogger(hclog.Info)
	a.Err.Redirect = func(spans ...console.Span) {
		var text strings.Builder
		level := hclog.Info
		for _, span := range spans {
			switch span.Style {
			case console.Red:
				level = hclog.Error
			case console.Yellow:
				level = hclog.Warn
			default:
				text.WriteString(span.Text)
			}
		}
		otherLines.Log(level, text.String())
	}
	return newLogger(level)
}
