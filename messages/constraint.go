package messages

import (
	"strings"
)

// Text returns the constraint as a job file spells it.
func (c *Constraint) Text() string {
	values := make([]string, len(c.Values))
	for i, value := range c.Values {
		switch {
		case strings.Contains(value, `"`):
			value = "'" + value + "'"
		case value == "" || strings.ContainsAny(value, " \t\r\n\f=!,()'"):
			value = `"` + value + `"`
		}
		values[i] = value
	}
	switch list := strings.Join(values, ", "); {
	case len(values) == 1 && c.Negated:
		return c.Key + " != " + list
	case len(values) == 1:
		return c.Key + " == " + list
	case c.Negated:
		return c.Key + " not in (" + list + ")"
	default:
		return c.Key + " in (" + list + ")"
	}
}
