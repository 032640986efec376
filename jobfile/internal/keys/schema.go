package keys

import (
	"encoding/json"
	"strings"
	"unicode"

	"github.com/troupe/troupe/jobfile/internal/source"
)

// shape is a JSON Schema of draft 7, which is the one that editors know best.
type shape struct {
	Dialect     string           `json:"$schema,omitempty"`
	Title       string           `json:"title,omitempty"`
	Description string           `json:"description,omitempty"`
	Ref         string           `json:"$ref,omitempty"`
	Type        []string         `json:"type,omitempty"`
	Enum        []string         `json:"enum,omitempty"`
	Pattern     string           `json:"pattern,omitempty"`
	Minimum     *int             `json:"minimum,omitempty"`
	Maximum     *int             `json:"maximum,omitempty"`
	Items       *shape           `json:"items,omitempty"`
	Required    []string         `json:"required,omitempty"`
	Names       *shape           `json:"propertyNames,omitempty"`
	Keys        map[string]shape `json:"properties,omitempty"`
	PatternKeys map[string]shape `json:"patternProperties,omitempty"`
	// OtherKeys is the shape of the keys that are not listed, or false if there may be none.
	OtherKeys   any              `json:"additionalProperties,omitempty"`
	AllOf       []shape          `json:"allOf,omitempty"`
	AnyOf       []shape          `json:"anyOf,omitempty"`
	Definitions map[string]shape `json:"definitions,omitempty"`
	// descriptors are what Keys was made from.
	descriptors []descriptor
}

// Schema returns the JSON Schema of a job file. It accepts whatever the reader does, and finds unknown keys and values
// of the wrong kind. Rules that span keys or files are left to the reader.
func Schema() ([]byte, error) {
	text, err := json.MarshalIndent(documentSchema(), "", "  ")
	return append(text, '\n'), err
}

func documentSchema() shape {
	const number = `\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?`
	signals := []string{"TERM", "INT", "QUIT", "HUP", "KILL", "USR1", "USR2", "WINCH", "ABRT", "ALRM"}
	published := `([0-9]+|` + anyCase("auto", "true") + `)(/(` + anyCase("tcp", "udp") + `))?`
	zero := shape{Type: []string{"integer"}, Minimum: new(0), Maximum: new(0)}

	s := closedMap(documentKeys(&Document{}))
	s.Dialect = "http://json-schema.org/draft-07/schema#"
	s.Title = "Troupe job file"
	s.PatternKeys = map[string]shape{"^x-": {Description: "Ignored: a place for YAML anchors."}}
	s.Definitions = map[string]shape{
		// YAML may take a word for a number or a boolean, and the reader goes by what was typed.
		"word":        types("string", "number", "boolean"),
		"text":        types("string", "number", "boolean", "null"),
		"name":        pattern(`[A-Za-z0-9_][A-Za-z0-9_.@-]{0,127}`, "number", "boolean"),
		"boolean":     pattern(anyCase("true", "false", "yes", "no", "on", "off"), "boolean"),
		"time":        either(pattern(`(`+number+`\s*[A-Za-zµμ]+\s*)+|0`), zero),
		"amount":      pattern(number+`\s*[A-Za-z]*`, "number").within(0, noLimit),
		"publication": pattern(published, "integer", "boolean").within(0, maxPort),
		"signal":      either(shape{Enum: signals}, pattern("("+anyCase("sig")+")?("+anyCase(signals...)+")")),
		"command":     either(ref("word"), array(ref("text"))),
		"hook":        either(hookStep.schema(), array(hookStep.schema())),
	}
	return s
}

func serviceSchema(job bool) shape {
	s := closedMap(serviceKeys(NewService("", "", job))).notNull()
	for _, name := range []string{"command", "image", "actor", "driver"} {
		s.AnyOf = append(s.AnyOf, shape{Required: []string{name}})
	}
	return s
}

var markup = source.Pattern(`\[([^\[\]]+)\]\([^)]+\)|` + "`")

// closedMap is a map with fixed keys. As for every map, a key with nothing under it is an empty one.
func closedMap(keys []descriptor) shape {
	s := shape{Type: []string{"object", "null"}, Keys: map[string]shape{}, OtherKeys: false, descriptors: keys}
	for _, d := range keys {
		if d.refusal != "" {
			continue
		}
		value := d.schema()
		if value.Ref != "" {
			// In draft 7, whatever stands beside a reference is ignored.
			value = shape{AllOf: []shape{value}}
		}
		value.Description = markup().ReplaceAllString(d.doc, "$1")
		s.Keys[d.name] = value
		if d.isRequired {
			s = s.notNull()
			s.Required = append(s.Required, d.name)
		}
	}
	return s
}

// openMap is a map whose keys the user chooses. Any key will do if names is nil.
func openMap(value shape, names *shape) shape {
	return shape{Type: []string{"object", "null"}, OtherKeys: value, Names: names}
}

// defined is the schema of a kind whose shape is among the definitions.
func defined(name string) func() shape { return func() shape { return ref(name) } }

// self lets a shape that is made only once be the schema of a kind.
func (s shape) self() shape { return s }

func (s shape) notNull() shape {
	s.Type = []string{"object"}
	return s
}

func (s shape) within(least, most int) shape {
	s.Minimum = &least
	if most != noLimit {
		s.Maximum = &most
	}
	return s
}

func ref(name string) shape { return shape{Ref: "#/definitions/" + name} }

func types(names ...string) shape { return shape{Type: names} }

func either(shapes ...shape) shape { return shape{AnyOf: shapes} }

func array(item shape) shape { return shape{Type: []string{"array"}, Items: &item} }

// pattern is text that matches, or that has a variable which may make it match, or a value of some other types.
func pattern(expression string, others ...string) shape {
	return shape{Type: append(others, "string"), Pattern: `^\s*(` + expression + `)\s*$|\$\{var\.`}
}

func integer(least, most int) func() shape {
	return func() shape { return pattern(`\+?[0-9][0-9_.eE+]*`, "integer").within(least, most) }
}

// enum offers words, and takes them in any case.
func enum(words ...string) shape { return either(shape{Enum: words}, pattern(anyCase(words...))) }

// anyCase is an expression for some words. The patterns of JSON Schema have no flag for that.
func anyCase(words ...string) string {
	var expression strings.Builder
	for _, r := range strings.Join(words, "|") {
		switch {
		case r == '-':
			expression.WriteString("[-_]")
		case unicode.IsLetter(r):
			expression.WriteString("[" + string(unicode.ToLower(r)) + string(unicode.ToUpper(r)) + "]")
		default:
			expression.WriteRune(r)
		}
	}
	return expression.String()
}
