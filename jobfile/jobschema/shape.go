// Package jobschema describes the job file as a JSON Schema, for editors.
//
// It takes whatever package jobfile takes, and finds unknown keys and values of the wrong kind. Rules
// that span keys or files are left to the reader.
package jobschema

import (
	"bytes"
	"encoding/json"
	"strings"
	"unicode"
)

// shape is a schema of draft 7, which is the one that editors know best.
type shape struct {
	Dialect     string   `json:"$schema,omitempty"`
	Title       string   `json:"title,omitempty"`
	Description string   `json:"description,omitempty"`
	Ref         string   `json:"$ref,omitempty"`
	Type        []string `json:"type,omitempty"`
	Enum        []string `json:"enum,omitempty"`
	Pattern     string   `json:"pattern,omitempty"`
	Minimum     *int     `json:"minimum,omitempty"`
	Maximum     *int     `json:"maximum,omitempty"`
	Items       *shape   `json:"items,omitempty"`
	Required    []string `json:"required,omitempty"`
	Names       *shape   `json:"propertyNames,omitempty"`
	Keys        keys     `json:"properties,omitempty"`
	PatternKeys keys     `json:"patternProperties,omitempty"`
	OtherKeys   *others  `json:"additionalProperties,omitempty"`
	AllOf       []shape  `json:"allOf,omitempty"`
	AnyOf       []shape  `json:"anyOf,omitempty"`
	Definitions keys     `json:"definitions,omitempty"`
}

type keys map[string]shape

// others is the shape of the keys that are not listed. Without one, there may be none.
type others struct{ shape *shape }

func (o others) MarshalJSON() ([]byte, error) {
	if o.shape == nil {
		return []byte("false"), nil
	}
	return json.Marshal(o.shape)
}

// Text returns the schema.
func Text() ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(jobFile())
	return text.Bytes(), err
}

// means adds a description.
func (s shape) means(description string) shape {
	if s.Ref != "" {
		// In draft 7, whatever stands beside a reference is ignored.
		s = shape{AllOf: []shape{s}}
	}
	s.Description = description
	return s
}

func (s shape) needs(names ...string) shape {
	s.Required, s.Type = names, []string{"object"}
	return s
}

func ref(name string) shape { return shape{Ref: "#/definitions/" + name} }

func kinds(names ...string) shape { return shape{Type: names} }

func either(shapes ...shape) shape { return shape{AnyOf: shapes} }

// record is a map with fixed keys. As for every map, a key with nothing under it is an empty one.
func record(k keys) shape {
	return shape{Type: []string{"object", "null"}, Keys: k, OtherKeys: &others{}}
}

func mapOf(value shape) shape {
	return shape{Type: []string{"object", "null"}, OtherKeys: &others{&value}}
}

func byName(value shape) shape {
	s, names := mapOf(value), ref("name")
	s.Names = &names
	return s
}

func array(item shape) shape { return shape{Type: []string{"array"}, Items: &item} }

// listOf also takes a single value for a list of one, and nothing for a list of none.
func listOf(item shape) shape { return either(array(item), item, kinds("null")) }

// spelled is a value of some kinds. If it is text, it has a form, or a variable that may give it that form.
func spelled(form string, types ...string) shape {
	return shape{Type: append(types, "string"), Pattern: `^\s*(` + form + `)\s*$|\$\{var\.`}
}

// count is a whole number. A most of zero is no limit.
func count(least, most int) shape {
	s := spelled(`\+?[0-9][0-9_.eE+]*`, "integer")
	s.Minimum = &least
	if most > 0 {
		s.Maximum = &most
	}
	return s
}

// choice offers words, and takes them in any case.
func choice(words ...string) shape { return either(shape{Enum: words}, spelled(anyCase(words...))) }

// anyCase is a pattern for some words. The patterns of JSON Schema have no flag for that.
func anyCase(words ...string) string {
	var pattern strings.Builder
	for _, r := range strings.Join(words, "|") {
		switch {
		case r == '-':
			pattern.WriteString("[-_]")
		case unicode.IsLetter(r):
			pattern.WriteString("[" + string(unicode.ToLower(r)) + string(unicode.ToUpper(r)) + "]")
		default:
			pattern.WriteRune(r)
		}
	}
	return pattern.String()
}
