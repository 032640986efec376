package cli

import (
	"errors"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
)

// parseLogFormat reports whether the format is JSON.
func parseLogFormat(text string) (bool, error) {
	if text != "text" && text != "json" {
		return false, errors.New("it is text or json")
	}
	return text == "json", nil
}

// logInJSON returns a logger that writes JSON, and has all else that is said on standard error written
// in the same way, whatever the level.
func (a *app) logInJSON(level hclog.Level) hclog.Logger {
	logger := func(level hclog.Level) hclog.Logger {
		return hclog.New(&hclog.LoggerOptions{Level: level, JSONFormat: true, Output: a.Err.EscapingJSON()})
	}
	remarks := logger(hclog.Info)
	a.Err.Divert = func(spans ...console.Span) {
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
		remarks.Log(level, text.String())
	}
	return logger(level)
}
