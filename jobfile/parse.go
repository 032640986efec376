package jobfile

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
)

const (
	maxDepth = 32
	// maxSeparators bounds the parser's memory, which is some hundreds of bytes for each value.
	maxSeparators = 2_000_000
)

var (
	errTooDeep = fmt.Errorf("lists and maps are nested more than %d deep", maxDepth)
	// The parser takes only this directive for 1.1, though it reads both versions alike.
	versionDirective = regexp.MustCompile(`\A%YAML 1\.2\b`)

	pastingMarks = []struct {
		pattern *regexp.Regexp
		problem string
	}{
		{regexp.MustCompile(`(?m)^ *(?:[\w.-]+:|-)?\x{a0}`), "has a no-break space (U+00A0) where YAML needs an ordinary one: replace it"},
		{regexp.MustCompile(`\A\s*\x60{3}`), "begins with a Markdown fence: remove that line, and the one that closes it"},
		{regexp.MustCompile(`\A\s*(?:\{\s*)?/[/*]`), "has a comment in the style of JavaScript: remove it, or begin it with #"},
	}
)

// parse returns the documents of a file, without those that are empty.
func parse(file, text string, vars *variables) ([]*node, error) {
	if separators(text) > maxSeparators {
		return nil, position{file: file}.errorf(
			"has more than %d values, going by its lines and punctuation: move long lists to files of their own, with each: {file: items.txt}", maxSeparators)
	}
	parseAll := parseYAML
	if json.Valid([]byte(text)) {
		// JSON is nearly YAML, but writes some characters in ways that YAML refuses.
		parseAll = parseJSON
	}
	parsed, err := parseAll(file, text)
	if err != nil {
		return nil, err
	}
	resolver := newResolver(file, vars)
	var documents []*node
	for _, root := range parsed {
		document, err := resolver.resolve(root)
		if err != nil {
			return nil, err
		}
		if !document.null {
			documents = append(documents, document)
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
		return nil, lineAt(file, text, i).errorf("has the control character %+.1q: remove it, or write it as an escape between double quotes", text[i:])
	}
	text = versionDirective.ReplaceAllLiteralString(text, "%YAML 1.1")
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
	return unicode.IsControl(r) && r != '\n' && r != '\t' || r == '\u2028' || r == '\u2029' || r == 0xfffe || r == 0xffff
}

// explainSyntax puts the parser's error in the terms of someone who edits the file.
func explainSyntax(file, text string, err error) error {
	fault, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return position{file: file}.errorf("is not valid YAML or JSON: %w", err)
	}
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	at := position{file, min(max(fault.Mark.Line, 1), len(lines))}
	opened := position{file, min(max(fault.ContextMark.Line, 1), len(lines))}
	line := lines[at.line-1]
	indentation := line[:len(line)-len(strings.TrimLeft(line, " \t"))]
	says := func(part string) bool { return strings.Contains(fault.Message, part) }
	inFlow := says("',' or")

	switch {
	case says(errTooDeep.Error()):
		return at.errorf("%w", errTooDeep)
	case strings.Contains(fault.ContextMsg, "quoted scalar") && (says("end of stream") || says("document indicator")):
		return opened.errorf("a quote that opens here is never closed")
	case says("escape") || says("hexdecimal") || says("hexadecimal"):
		return at.errorf("a backslash between double quotes begins an escape, and this is not one: double it, or use single quotes")
	case says("unknown anchor"):
		return at.errorf("%s: define it above with &, or put quotes around text that begins with *", fault.Message)
	case strings.HasPrefix(line[len(indentation):], "//"):
		return at.errorf("has a comment that begins with //: remove it, or begin it with #")
	case inFlow && strings.Contains(line, "${"):
		return at.errorf(`%s: inside [...] or {...}, put quotes around a value with ${...} in it`, fault.Message)
	case inFlow:
		return at.errorf("%s: add the comma, or close the bracket that opens on line %d", fault.Message, opened.line)
	case strings.Contains(indentation, "\t"):
		return at.errorf("is indented with a tab, which YAML forbids: use spaces")
	case says("mapping values are not allowed"):
		return at.errorf(`unexpected ": ": put quotes around a value that contains it, or line this key up with its neighbours`)
	case says("could not find expected ':'"):
		return opened.errorf(`expected "key: value", with a space after the colon`)
	}
	return at.errorf("is not valid YAML or JSON (%s): check the indentation, and put quotes around a whole value that begins with punctuation", fault.Message)
}

// blamePasting replaces an error with its likely cause, if the text has a mark of where it was
// copied from. YAML takes these for part of a key or a value, and trips over something later.
func blamePasting(file, text string, err error) error {
	for _, mark := range pastingMarks {
		if found := mark.pattern.FindStringIndex(text); found != nil {
			return lineAt(file, text, found[1]).errorf("%s", mark.problem)
		}
	}
	return err
}

// jsonParser builds from valid JSON the tree that the YAML parser would.
type jsonParser struct {
	decoder *json.Decoder
	text    string
	offset  int
	at      position
}

func parseJSON(file, text string) ([]*yaml.Node, error) {
	p := &jsonParser{decoder: json.NewDecoder(strings.NewReader(text)), text: text, at: position{file, 1}}
	p.decoder.UseNumber()
	root, err := p.value(1)
	if err != nil {
		return nil, p.at.errorf("%w", err)
	}
	return []*yaml.Node{root}, nil
}

func (p *jsonParser) value(depth int) (*yaml.Node, error) {
	token, err := p.decoder.Token()
	if err != nil {
		return nil, err
	}
	end := int(p.decoder.InputOffset())
	p.at.line += strings.Count(p.text[p.offset:end], "\n")
	p.offset = end

	value := &yaml.Node{Kind: yaml.ScalarNode, Line: p.at.line}
	switch token := token.(type) {
	case nil:
	case string:
		value.Value, value.Style = token, yaml.DoubleQuotedStyle
	case json.Delim:
		value.Kind = yaml.SequenceNode
		if token == '{' {
			value.Kind = yaml.MappingNode
		}
		return value, p.content(value, depth)
	default:
		value.Value = fmt.Sprint(token)
	}
	return value, nil
}

func (p *jsonParser) content(parent *yaml.Node, depth int) error {
	if depth > maxDepth {
		return errTooDeep
	}
	for p.decoder.More() {
		child, err := p.value(depth + 1)
		if err != nil {
			return err
		}
		parent.Content = append(parent.Content, child)
	}
	_, err := p.decoder.Token()
	return err
}
