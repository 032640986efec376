package tree

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"
	"go.yaml.in/yaml/v4/plugin/loaderlimits"

	"github.com/troupe/troupe/jobfile/internal/source"
)

const (
	maxDepth = 32
	// maxSeparators bounds the parser's memory, which is some hundreds of bytes for each value.
	maxSeparators = 2_000_000
)

var (
	errTooDeep = fmt.Errorf("lists and maps are nested more than %d deep", maxDepth)
	// The parser takes only this directive for 1.1, though it reads both versions alike.
	versionDirective = source.Pattern(`\A%YAML 1\.2\b`)

	pastingSigns = []struct {
		pattern func() *regexp.Regexp
		problem string
	}{
		{source.Pattern(`(?m)^ *(?:[\w.-]+:|-)?\x{a0}`),
			"has a no-break space (U+00A0) where YAML needs an ordinary one: replace it"},
		{source.Pattern(`\A\s*\x60{3}`), "begins with a Markdown fence: remove that line, and the one that closes it"},
		{source.Pattern(`\A\s*(?:\{\s*)?/[/*]`),
			"has a comment in the style of JavaScript: remove it, or begin it with #"},
	}
)

// Parse returns the documents of a file, without those that are empty.
func Parse(file, text string, vars *Variables) ([]Field, error) {
	if separators(text) > maxSeparators {
		return nil, fmt.Errorf("%s: has more than %d values, going by its lines and punctuation: "+
			"move long lists to files of their own, with each: {file: items.txt}", file, maxSeparators)
	}
	if json.Valid([]byte(text)) {
		// JSON is nearly YAML, but writes some characters in ways that YAML refuses.
		return parseJSON(source.Position{File: file, Line: 1}, text, vars)
	}
	roots, err := parseYAML(file, text)
	if err != nil {
		return nil, err
	}
	return resolveAll(file, vars, roots...)
}

func resolveAll(file string, vars *Variables, roots ...*yaml.Node) (documents []Field, _ error) {
	r := &resolver{file: file, variables: vars, anchors: map[*yaml.Node]anchor{}}
	for _, root := range roots {
		document, err := r.resolve(root)
		if err != nil {
			return nil, err
		}
		if !document.Null {
			documents = append(documents, Field{Node: document, At: source.Position{File: file, Line: document.Line}})
		}
	}
	return documents, nil
}

// separators counts what can begin a value. One line can begin many, as in "- - [[a]]".
func separators(text string) int {
	marks := 0
	for _, mark := range []string{"[", "{", "- ", "? ", ": ", "-\t", "?\t", ":\t"} {
		marks += strings.Count(text, mark)
	}
	return strings.Count(text, ",") + max(marks, strings.Count(text, "\n"))
}

func parseYAML(file, text string) ([]*yaml.Node, error) {
	if i := strings.IndexFunc(text, unprintable); i >= 0 {
		return nil, source.LineAt(file, text, i).Errorf(
			"has the control character %+.1q: remove it, or write it as an escape between double quotes", text[i:])
	}
	text = versionDirective().ReplaceAllLiteralString(text, "%YAML 1.1")
	limits := loaderlimits.New(loaderlimits.DepthFunc(func(depth int, _ *yaml.DepthContext) error {
		if depth > maxDepth {
			return errTooDeep
		}
		return nil
	}))
	loader, err := yaml.NewLoader(strings.NewReader(text), yaml.WithPlugin(limits))
	if err != nil {
		return nil, err
	}
	var roots []*yaml.Node
	for {
		var document yaml.Node
		switch err := loader.Load(&document); {
		case errors.Is(err, io.EOF):
			return roots, nil
		case err != nil:
			return nil, explainSyntax(file, text, err)
		}
		roots = append(roots, document.Content...)
	}
}

// unprintable also counts the separators that YAML takes for line breaks and editors do not.
func unprintable(r rune) bool {
	return unicode.IsControl(r) && r != '\n' && r != '\t' || strings.ContainsRune("\u2028\u2029\ufffe\uffff", r)
}

// explainSyntax puts the parser's error in the terms of someone who edits the file.
func explainSyntax(file, text string, err error) error {
	fault, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return source.Position{File: file}.Errorf("is not valid YAML or JSON: %w", err)
	}
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	at := source.Position{File: file, Line: min(max(fault.Mark.Line, 1), len(lines))}
	opened := source.Position{File: file, Line: min(max(fault.ContextMark.Line, 1), len(lines))}
	line := lines[at.Line-1]
	indentation := line[:len(line)-len(strings.TrimLeft(line, " \t"))]
	says := func(part string) bool { return strings.Contains(fault.Message, part) }
	inFlow := says("',' or")

	switch {
	case says(errTooDeep.Error()):
		return at.Errorf("%w", errTooDeep)
	case strings.Contains(fault.ContextMsg, "quoted scalar") && (says("end of stream") || says("document indicator")):
		return opened.Errorf("a quote that opens here is never closed")
	case says("escape") || says("hexdecimal") || says("hexadecimal"):
		return at.Errorf(
			"a backslash between double quotes begins an escape, and this is not one: double it, or use single quotes")
	case says("unknown anchor"):
		return at.Errorf("%s: define it above with &, or put quotes around text that begins with *", fault.Message)
	case strings.HasPrefix(line[len(indentation):], "//"):
		return at.Errorf("has a comment that begins with //: remove it, or begin it with #")
	case inFlow && strings.Contains(line, "${"):
		return at.Errorf(`%s: inside [...] or {...}, put quotes around a value with ${...} in it`, fault.Message)
	case inFlow:
		return at.Errorf("%s: add the comma, or close the bracket that opens on line %d", fault.Message, opened.Line)
	case strings.Contains(indentation, "\t"):
		return at.Errorf("is indented with a tab, which YAML forbids: use spaces")
	case says("mapping values are not allowed"):
		return at.Errorf(
			`unexpected ": ": put quotes around a value that contains it, or line this key up with its neighbours`)
	case says("could not find expected ':'"):
		return opened.Errorf(`expected "key: value", with a space after the colon`)
	}
	return at.Errorf("is not valid YAML or JSON (%s): "+
		"check the indentation, and put quotes around a whole value that begins with punctuation", fault.Message)
}

// BlamePasting replaces an error with its likely cause, if the text shows signs of having been copied from a web page
// or a chat. YAML takes those signs for part of a key or a value, and fails only later.
func BlamePasting(file, text string, err error) error {
	if err == nil {
		return nil
	}
	for _, sign := range pastingSigns {
		if found := sign.pattern().FindStringIndex(text); found != nil {
			return source.LineAt(file, text, found[1]).Errorf("%s", sign.problem)
		}
	}
	return err
}
