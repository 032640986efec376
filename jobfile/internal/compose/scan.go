package compose

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/loader"
	"go.yaml.in/yaml/v4"

	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/jobfile/internal/source"
)

// maxDepth is deeper than any key of the format.
const maxDepth = 8

var (
	anyVariable = source.Pattern(`\$\{?[A-Za-z_]`)
	// wordKey matches the keys whose values are words of the format, which may be typed in any case.
	wordKey = source.Pattern(`^services\.[^.]+\.(restart|pull_policy|deploy\.mode|` +
		`deploy\.\w+\.(condition|order|failure_action)|depends_on\.[^.]+\.condition)$`)
)

// fileScan is what is learnt of one file before the library reads it.
type fileScan struct {
	*stack
	file string
	// secondary is set if another file includes or extends it. The positions of that file's keys are preferred.
	secondary bool
	// named has the files that this one includes or extends.
	named []string
}

// scan notes where the keys of a file are, and returns it with quotes around each value that must stay as typed.
func (s *stack) scan(file foreign.File) []byte {
	v := &fileScan{stack: s, file: file.Name}
	text := v.read(file.Text)
	v.readNamed(map[string]bool{})
	return text
}

func (v *fileScan) line(line int) source.Position { return source.Position{File: v.file, Line: line} }

func (v *fileScan) read(content string) (prepared []byte) {
	decoder := yaml.NewDecoder(strings.NewReader(content))
	for {
		var root yaml.Node
		err := decoder.Decode(&root)
		if errors.Is(err, io.EOF) {
			return prepared
		}
		var text []byte
		if err == nil {
			v.index(&root, nil)
			text, err = yaml.Marshal(&root)
		}
		if err != nil {
			hint := ""
			if strings.Contains(content, "\n\t") {
				hint = ": indent with spaces, not tabs"
			}
			v.Refuse(v.line(lineIn(err.Error())), "is not YAML (%v)%s", err, hint)
			return nil
		}
		prepared = slices.Concat(prepared, []byte("---\n"), text)
	}
}

// readNamed scans the files that the library opens by itself. It reads them as they are, without added quotes.
func (v *fileScan) readNamed(seen map[string]bool) {
	for _, path := range v.named {
		path = source.Resolve(filepath.Dir(v.file), path)
		if seen[path] || !isFile(path) {
			continue
		}
		seen[path] = true
		text, err := foreign.ReadText(path)
		if err != nil {
			v.Refuse(v.line(0), "%v", err)
		}
		other := &fileScan{stack: v.stack, file: path, secondary: true}
		other.read(text)
		other.readNamed(seen)
	}
}

func (v *fileScan) index(n *yaml.Node, path []string) {
	switch {
	case len(path) > maxDepth:
	case n.Kind == yaml.ScalarNode:
		if n.Tag == "!!null" {
			// Written out again inside braces, a null with no text would become an empty string.
			n.Value = cmp.Or(n.Value, "null")
		}
		if _, seen := v.texts[n.Value]; !seen && anyVariable().MatchString(n.Value) {
			v.texts[n.Value] = v.line(n.Line)
		}
		key := strings.Join(path, ".")
		if key == "include" || key == "include.path" || strings.HasSuffix(key, ".extends.file") {
			v.named = append(v.named, n.Value)
		}
	case n.Kind == yaml.MappingNode:
		for pair := range slices.Chunk(n.Content, 2) {
			inner := append(slices.Clip(path), pair[0].Value)
			key := strings.Join(inner, ".")
			if !v.secondary || v.keys[key].File == "" {
				v.keys[key] = v.line(pair[0].Line)
			}
			hasText := pair[0].Value == "environment" || pair[0].Value == "labels"
			if hasText && len(path) > 0 && !slices.Equal(path, []string{"services"}) {
				v.keepText(pair[1], "", map[*yaml.Node]bool{})
			}
			if key == "name" && !v.secondary && v.Namespace == "" {
				v.checkName(pair[1])
			} else if wordKey().MatchString(key) && !strings.Contains(pair[1].Value, "$") {
				pair[1].Value = strings.ToLower(pair[1].Value)
			}
			v.index(pair[1], inner)
		}
	default:
		for _, child := range n.Content {
			v.index(child, path)
		}
	}
}

func (v *fileScan) checkName(n *yaml.Node) {
	if !strings.Contains(n.Value, "$") && loader.NormalizeProjectName(n.Value) != strings.ToLower(n.Value) {
		v.Refuse(v.line(n.Line), "name %q cannot be a namespace: use letters, digits, - and _, or give one with -n",
			n.Value)
	}
}

// assignment is a value as it was typed, and as the library spells it.
type assignment struct {
	typed, spelled string
	at             source.Position
}

// keepText puts quotes around the values under a key, and notes each.
func (v *fileScan) keepText(n *yaml.Node, key string, seen map[*yaml.Node]bool) {
	n = cmp.Or(n.Alias, n)
	if n.Kind == yaml.ScalarNode {
		v.keepScalar(n, key)
	} else if !seen[n] {
		seen[n] = true
		for i, child := range n.Content {
			if n.Kind != yaml.MappingNode {
				v.keepText(child, "", seen)
			} else if i%2 == 0 {
				v.keepText(child, "", seen)
				v.keepText(n.Content[i+1], child.Value, seen)
			}
		}
	}
}

func (v *fileScan) keepScalar(n *yaml.Node, key string) {
	a := assignment{typed: n.Value, spelled: n.Value, at: v.line(n.Line)}
	var value any
	tag := n.ShortTag()
	switch {
	case !slices.Contains([]string{"!!int", "!!float", "!!bool", "!!timestamp"}, tag):
	case !v.secondary:
		n.Tag, n.Style = "!!str", yaml.DoubleQuotedStyle
	case tag == "!!timestamp" || n.Decode(&value) != nil:
		v.askForQuotes(a)
	default:
		a.spelled = fmt.Sprint(value)
	}
	if name, text, listed := strings.Cut(n.Value, "="); key == "" && listed {
		key, a.typed, a.spelled = name, text, text
	}
	if key != "" {
		v.assignments[key] = append(v.assignments[key], a)
	}
}

// asTyped undoes the library's spelling of a value, such as 1.1 for 1.10, in a file that it opened by itself.
func (s *stack) asTyped(name, value string) string {
	all := s.assignments[name]
	i := slices.IndexFunc(all, func(a assignment) bool { return a.spelled == value && a.typed != value })
	if i < 0 {
		return value
	}
	// It cannot be told from another value that may be spelled the same.
	if slices.ContainsFunc(all, func(a assignment) bool {
		return a.typed != all[i].typed && (a.spelled == value || strings.Contains(a.typed, "$"))
	}) {
		s.askForQuotes(all[i])
	}
	return all[i].typed
}

func (s *stack) askForQuotes(a assignment) {
	s.Refuse(a.at, "%s would not stay as it is typed in a file that is included or extended: put quotes around it",
		a.typed)
}
