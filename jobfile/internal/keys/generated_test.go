package keys

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const docs = "../../../docs/"

var update = flag.Bool("update", false, "rewrite the schema and the tables of keys in docs/")

func read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(docs + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func checkCurrent(t *testing.T, name, want string) {
	t.Helper()
	if *update {
		if err := os.WriteFile(docs+name, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if read(t, name) != want {
		t.Errorf("docs/%s is out of date: run go generate ./jobfile/...", name)
	}
}

func TestGeneratedSchemaIsCurrent(t *testing.T) {
	text, err := Schema()
	if err != nil {
		t.Fatal(err)
	}
	checkCurrent(t, "troupe.schema.json", string(text))
}

// generatedTable matches a table in the manual. The comment before it names the map whose keys it lists.
var generatedTable = regexp.MustCompile(
	`(?s)<!-- keys of (\S+), generated from jobfile/internal/keys -->\n.*?<!-- end -->`)

// The keys of a map that has no table of its own are listed under their parent, so none can be missing.
func TestGeneratedReferenceIsCurrent(t *testing.T) {
	page := read(t, "job-file.md")
	r := reference{t: t, rows: map[string][]string{}}
	for _, match := range generatedTable.FindAllStringSubmatch(page, -1) {
		r.rows[match[1]] = nil
	}
	// A service refuses the keys of a job, but has their descriptors too.
	r.rows["jobs"] = nil
	r.list("file", "", documentKeys(&Document{}))
	page = generatedTable.ReplaceAllStringFunc(page, func(old string) string {
		comment, _, _ := strings.Cut(old, "\n")
		name := generatedTable.FindStringSubmatch(old)[1]
		if len(r.rows[name]) == 0 {
			t.Errorf("%s has no keys", name)
		}
		header := "Key of `" + name + "`"
		if slices.Contains([]string{"file", "services", "pools"}, name) {
			header = "Key"
		}
		return fmt.Sprintf("%s\n| %s | Default | Meaning |\n|---|---|---|\n%s\n<!-- end -->",
			comment, header, strings.Join(r.rows[name], ""))
	})
	checkCurrent(t, "job-file.md", page)
}

type reference struct {
	t *testing.T
	// rows has those of each table, by the name of its map.
	rows map[string][]string
}

func (r reference) list(table, prefix string, keys []descriptor) {
	for _, d := range keys {
		if d.schema == nil {
			continue
		}
		if !strings.HasSuffix(d.doc, ".") {
			r.t.Errorf("%s%s needs a sentence that describes it", prefix, d.name)
		}
		meaning, value, _ := strings.Cut(d.doc, " Default: ")
		if d.isRequired && prefix == "" {
			value = "required"
		}
		if d.only != "" {
			meaning = strings.ToUpper(d.only[:1]) + d.only[1:] + "s only. " + meaning
		}
		row := fmt.Sprintf("| `%s%s` | %s | %s |\n", prefix, d.name, strings.TrimSuffix(value, "."), meaning)
		r.rows[table] = append(r.rows[table], strings.ReplaceAll(row, "|  |", "| |"))

		inner, path := keysInside(d.schema())
		if _, own := r.rows[d.name]; own && prefix == "" && (table == "file" || table == "services") {
			r.list(d.name, "", inner)
		} else {
			r.list(table, prefix+d.name+path+".", inner)
		}
	}
}

// keysInside finds the map with fixed keys that a value is or has, and the path that leads to it.
func keysInside(s shape) (keys []descriptor, path string) {
	if value, byName := s.OtherKeys.(shape); byName {
		keys, path = keysInside(value)
		return keys, ".NAME" + path
	}
	for _, option := range s.AnyOf {
		keys, path = keysInside(option)
		if keys != nil {
			return keys, path
		}
	}
	return s.descriptors, ""
}
