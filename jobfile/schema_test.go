package jobfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"
)

// shape has the parts of a JSON Schema that lead to keys and words.
type shape struct {
	Description  string
	Ref          string `json:"$ref"`
	Enum         []string
	Required     []string
	Items        *shape
	AllOf, AnyOf []shape
	Definitions  map[string]shape
	Keys         map[string]shape `json:"properties"`
	OtherKeys    *shape           `json:"additionalProperties"`
}

var published = sync.OnceValue(func() (s shape) {
	text := bytes.ReplaceAll(must(Schema()), []byte(`"additionalProperties": false`), []byte(`"closed": true`))
	if err := json.Unmarshal(text, &s); err != nil {
		panic(err)
	}
	return s
})

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// validator returns what checks each document of a file.
func validator(t *testing.T) func(text string) error {
	compiler := jsonschema.NewCompiler()
	err := compiler.AddResource("troupe.json",
		must(jsonschema.UnmarshalJSON(bytes.NewReader(must(Schema())))))
	if err != nil {
		t.Fatal(err)
	}
	schema := must(compiler.Compile("troupe.json"))
	return func(text string) error {
		for documents := yaml.NewDecoder(strings.NewReader(text)); ; {
			var document any
			if err := documents.Decode(&document); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				t.Fatalf("%s\n%v", text, err)
			}
			err := schema.Validate(
				must(jsonschema.UnmarshalJSON(bytes.NewReader(must(json.Marshal(document))))))
			if err != nil {
				return err
			}
		}
	}
}

func readError(text string) error {
	_, _, err := Read([]string{"-"}, Options{
		Stdin: strings.NewReader(text), Vars: map[string]string{"n": "2", "word": "stop"},
	})
	return err
}

// alternatives follows references and choices to the shapes that say something themselves.
func alternatives(s shape) []shape {
	if s.Ref != "" {
		return alternatives(published().Definitions[path.Base(s.Ref)])
	}
	all := []shape{s}
	for _, part := range slices.Concat(s.AllOf, s.AnyOf) {
		all = append(all, alternatives(part)...)
	}
	return all
}

var (
	keysHere  = regexp.MustCompile(`the keys here are (.*)|must be \{(secret): NAME\}`)
	wordsHere = regexp.MustCompile(`must be ((?:[a-z-]+, )*[a-z-]+ or [a-z-]+), not "unheard"`)
)

// named returns the words that the reader's complaint about a file lists.
func named(list *regexp.Regexp, file string) []string {
	match := list.FindStringSubmatch(fmt.Sprint(readError(file)))
	if match == nil {
		return nil
	}
	return strings.Split(strings.Replace(strings.Join(match[1:], ""), " or ", ", ", 1), ", ")
}

// At each place that the schema has, the reader is given a key and a word that nobody knows. It
// answers with those that it takes there.
func TestKeysAndWordsAreThoseOfTheReader(t *testing.T) {
	places := 0
	var visit func(s shape, around string)
	visit = func(s shape, around string) {
		places++
		at := func(value string) string { return strings.Replace(around, "HERE", value, 1) }
		var names, words []string
		var items []shape
		company := ""
		for _, option := range alternatives(s) {
			words = append(words, option.Enum...)
			if option.Items != nil {
				items = append(items, *option.Items)
			}
			if option.OtherKeys != nil {
				visit(*option.OtherKeys, at("{some: HERE}"))
			}
			// Without these, the reader does not look at the other keys.
			if len(option.Required) > 0 && slices.Contains([]string{"troupe", "secret"}, option.Required[0]) {
				company = option.Required[0] + ": 1, "
			}
			for _, name := range slices.Sorted(maps.Keys(option.Keys)) {
				names = append(names, name)
				if option.Keys[name].Description == "" {
					t.Errorf("%s has no description", at(name))
				}
				if strings.HasPrefix(company, name) {
					visit(option.Keys[name], at("{"+name+": HERE}"))
				} else {
					visit(option.Keys[name], at("{"+company+name+": HERE}"))
				}
			}
		}
		if len(items) > 0 {
			visit(shape{AnyOf: items}, at("[HERE]"))
		}
		if got := named(keysHere, at("{"+company+"unheard_of_by_anyone: 1}")); !slices.Equal(got, names) {
			t.Errorf("%s: the reader takes the keys %v, and the schema %v", around, got, names)
		}
		// A job's "any" is refused only once it is read. Signals are listed by the validation, in other words.
		got := slices.DeleteFunc(named(wordsHere, at("unheard")), func(word string) bool {
			return word == "true" || word == "false" || word == "any" && strings.Contains(around, "jobs")
		})
		if !slices.Equal(got, words) && !strings.Contains(around, "signal") {
			t.Errorf("%s: the reader takes the words %v, and the schema %v", around, got, words)
		}
		for _, word := range words {
			file := strings.Replace(at(word), "{some: {", "{some: {command: x, ", 1)
			if strings.Contains(around,
				"signal") && readError(file) != nil {
				t.Errorf("%s: %v", file, readError(file))
			}
		}
	}
	visit(published(), "HERE")
	if places < 200 {
		t.Errorf("only %d places were visited", places)
	}
}

var (
	yamlBlock = regexp.MustCompile("(?s)```ya?ml\n(.*?)```")
	marked    = regexp.MustCompile(`(?m)^troupe: 1`)
)

func TestEveryJobFileOfTheRepositoryIsValid(t *testing.T) {
	bySchema := validator(t)
	root := os.DirFS("..")
	files := 0
	check := func(name, text string) {
		files++
		if err := bySchema(text); err != nil {
			t.Errorf("%s:\n%s\n%v", name, text, err)
		}
	}
	for _, pattern := range []string{"examples/*.yaml", "examples/*/*.yaml", "jobfile/testdata/every-key.yaml"} {
		for _, name := range must(fs.Glob(root, pattern)) {
			if text := string(must(fs.ReadFile(root, name))); marked.MatchString(text) {
				check(name, text)
			}
		}
	}
	for _, name := range append(must(fs.Glob(root, "docs/*.md")), "README.md") {
		for _, block := range yamlBlock.FindAllStringSubmatch(string(must(fs.ReadFile(root, name))), -1) {
			if file, ok := completed(block[1]); ok {
				check(name, file)
			}
		}
	}
	if files < 15 {
		t.Errorf("only %d files were found", files)
	}
}

// completed makes a file of a block from the manual that is one, or is a part of one.
func completed(block string) (file string, ok bool) {
	key, _, _ := strings.Cut(block, ":")
	_, top := published().Keys[key]
	_, shared := published().Keys["services"].OtherKeys.Keys[key]
	switch {
	case marked.MatchString(block):
		return block, true
	case top:
		return "troupe: 1\n" + block, true
	}
	return "troupe: 1\nservices:\n  some:\n    <<: {command: x}\n    " +
		strings.ReplaceAll(block, "\n", "\n    "), shared
}

func TestSchemaAndReaderAgree(t *testing.T) {
	check := validator(t)
	job := func(body string) string { return "{troupe: 1, jobs: {a: {command: x, " + body + "}}}" }
	for file, good := range map[string]bool{
		job(`completions: "${var.n}", on_disconnect: "${var.word}"`):                                       true,
		job(`concurrency: "8", completions: 50_000, gang: no, restart: {condition: ON_FAILURE, delay: 0}`): true,
		job(`timeout: 1h 30 minutes, resources: {cpu: 500m, memory: 1.5 GB}, after: , stop: `):             true,
		job(`hooks: {pre_start: [[a, b], {command: c}], stop: d}, sidecars: {b: {command: [c]}}`):          true,
		job(`files: {a/b: {content: x, mode: 0644}}, env: {A: {secret: a}, B: 1.10}`):                      true,
		job(`image: a, volumes: ["a:/a:ro", {source: b, target: /b}], registry_auth: {secret: a}`):         true,
		`{troupe: 1, services: {a: {actor: {kind: k, config: {a: [1]}}}, b: {driver: wasm}}}`:              true,

		`{jobs: {a: {command: x}}}`:                false,
		`{troupe: 2, jobs: {a: {command: x}}}`:     false,
		`{troupe: 1, job: {a: {command: x}}}`:      false,
		`{troupe: 1, jobs: [a]}`:                   false,
		`{troupe: 1, jobs: {a b: {command: x}}}`:   false,
		`{troupe: 1, jobs: {a: {completions: 1}}}`: false,
		`{troupe: 1, pools: {a: {ports: low}}}`:    false,
		job(`concurency: 2`):                       false,
		job(`replicas: 2`):                         false,
		job(`completions: -1`):                     false,
		job(`completions: 1.5`):                    false,
		job(`completions: many`):                   false,
		job(`priority: 101`):                       false,
		job(`timeout: 30`):                         false,
		job(`gang: maybe`):                         false,
		job(`state: paused`):                       false,
		job(`each: a`):                             false,
		job(`env: [A=b]`):                          false,
		job(`env: {A: {value: b}}`):                false,
		job(`restart: {condition: any}`):           false,
		job(`resources: {memory: lots}`):           false,
		job(`stop: {signal: PLEASE}`):              false,
		job(`ports: {a: {publish: "80:80"}}`):      false,
		job(`image: a, volumes: [data]`):           false,
	} {
		bySchema, byReader := check(file), readError(file)
		if (bySchema == nil) != good || (byReader == nil) != good {
			t.Errorf("%s\nschema: %v\nreader: %v", file, bySchema, byReader)
		}
	}
}
