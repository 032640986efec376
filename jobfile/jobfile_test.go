package jobfile

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

const byteOrderMark = "\ufeff"

// The limits that the manual gives.
const (
	maxItems      = 1_000_000
	maxItemBytes  = 16 << 10
	maxSeparators = 2_000_000
)

func load(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func save(t *testing.T, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func mustRead(t testing.TB, text string, options Options) (*messages.ApplyRequest, string) {
	t.Helper()
	options.Stdin = strings.NewReader(text)
	request, warnings, err := Read([]string{"-"}, options)
	if err != nil {
		t.Fatal(err)
	}
	return request, fmt.Sprint(warnings)
}

func same[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

func inUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

// encodings returns the ways in which editors and shells write the same text.
func encodings(text string) map[string]string {
	return map[string]string{
		"clean":           text,
		"byte-order mark": byteOrderMark + text,
		"CRLF":            strings.ReplaceAll(text, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(text, "\n", "\r"),
		"trailing spaces": strings.ReplaceAll(text, "\n", " \t\n"),
		"blank lines":     "\n" + strings.ReplaceAll(text, "\n", "\n\n \n"),
		"no last newline": strings.TrimSuffix(text, "\n"),
		"UTF-16LE":        inUTF16(byteOrderMark+strings.ReplaceAll(text, "\n", "\r\n"), binary.LittleEndian),
		"UTF-16BE":        inUTF16(byteOrderMark+text, binary.BigEndian),
	}
}

func TestEveryKeyHoweverTheFileWasSaved(t *testing.T) {
	want := &messages.ApplyRequest{}
	if err := prototext.Unmarshal([]byte(load(t, "testdata/every-key.txtpb")), want); err != nil {
		t.Fatal(err)
	}
	for _, service := range want.Services {
		service.Source = "standard input"
		service.Spec.Template.SourceDir, _ = os.Getwd()
	}
	for name, text := range encodings(load(t, "testdata/every-key.yaml")) {
		t.Run(name, func(t *testing.T) {
			got, warnings := mustRead(t, text, Options{Vars: map[string]string{"tag": "1.40"}})
			same(t, got, want)
			same(t, warnings, "[]")
			same(t, UnknownPools(got), []string{"seats"})
		})
	}
}

func TestSpellingsThatMeanTheSame(t *testing.T) {
	want, _ := mustRead(t, `{troupe: 1, jobs: {a: {command: [x/y, 😀, 1.10], completions: 10, global: false,
  claims: [p], restart: {condition: on-failure}}}}`, Options{})
	for _, text := range []string{
		"{\n\t\"troupe\": 1, \"jobs\": {\"a\": {\"command\": [\"x\\/y\", \"\\ud83d\\ude00\", 1.10], " +
			"\"completions\": 10.0," +
			`"env": null, "claims": ["p"], "restart": {"condition": "on-failure"}}}}`,
		"%YAML 1.2\n---\n# nothing\n---\ntroupe: '1'\nservices:\njobs:\n  a:\n    command:\t[x/y, 😀, !!str 1.10]\n   " +
			" completions: ' 010'\n" +
			"    global: No\n    claims: p\n    restart: {condition: ON_FAILURE}\n...\n",
		"troupe: 1\nx-a: &a {completions: 1e+01, claims: [p]}\nx-b: &b {completions: 2, restart: {condition: " +
			"on-failure}}\n" +
			"jobs: {a: {command: [x/y, 😀, 1.10], <<: [*a, *b]}}",
	} {
		got, _ := mustRead(t, text, Options{})
		same(t, got, want)
	}
}

func TestVariablesAreOnlyText(t *testing.T) {
	vars := map[string]string{"v": "a: [b], ${var.n} #c\n", "n": "4", "null": "null", "merge": "<<", "spare": "x"}
	got, warnings := mustRead(t, `
troupe: 1
jobs:
  job-${var.n}:
    command: ${var.null}
    completions: ${var.n}
    env:
      ${var.merge}: ${var.v}$$ ${other} $var.n`, Options{Vars: vars})
	spec := got.Services[0].Spec
	same(t, fmt.Sprint(spec.Name, " ", spec.GetCount(), " ", spec.Template.Shell), "job-4 4 null")
	same(t, spec.Template.Env, map[string]string{"<<": vars["v"] + "$$ ${other} $var.n"})
	same(t, warnings, `[standard input:8: job "job-4": env.<<: $other stays as text, since env expands only `+
		"${TROUPE_…} and ${var.…}: write the value out, pass it with --var, or set it in a string command "+
		"--var spare is not used: no file has ${var.spare}]")
}

func TestSeveralFilesAreOneRequest(t *testing.T) {
	t.Chdir(t.TempDir())
	root, _ := os.Getwd()
	save(t, "one.yaml", "troupe: 1\njobs: {a: {command: x}}\nnamespace: first\n---\ntroupe: 1\njobs: {b: {command: x}}")
	save(t, "sub/two.yaml", "troupe: 1\njobs:\n  a: {command: x, each: {file: items.txt}}")
	save(t, "sub/items.txt", "p\nq\np\nq\n")
	paths := []string{"one.yaml", "sub/two.yaml"}

	request, warnings, err := Read(paths, Options{})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, s := range request.Services {
		got = append(got,
			strings.ReplaceAll(fmt.Sprintf("%s/%s %s %s %s", s.Spec.Namespace, s.Spec.Name, s.Source,
				s.Spec.Template.SourceDir, s.Items), root, "ROOT"))
	}
	same(t, got, []string{
		"first/a ROOT/one.yaml ROOT []", "/b ROOT/one.yaml ROOT []", "/a ROOT/sub/two.yaml ROOT/sub [p q]",
	})
	same(t, fmt.Sprint(warnings), `[sub/items.txt:3: dropped 2 repeated items, beginning with "p"]`)

	_, _, err = Read(paths, Options{Namespace: "both"})
	same(t, fmt.Sprint(err),
		`sub/two.yaml:3: job "a": the name is already declared at one.yaml:2: rename or remove one of them`)
	_, _, err = Read([]string{"gone.yaml"}, Options{})
	same(t, fmt.Sprint(err), "gone.yaml: cannot be read: no such file or directory")
	_, _, err = Read([]string{"sub"}, Options{})
	same(t, fmt.Sprint(err), "sub: cannot be read: is a directory")
}

func TestAJobHasNothingOfTheOneBeforeIt(t *testing.T) {
	const (
		first = `a: {image: x, pull: always, schedule: "@daily", timezone: UTC, global: true, env: {A: b}, priority: 9}`
		items = `b: {command: x, each: [p, p]}`
		last  = `c: {image: y, schedule: "@hourly"}`
	)
	all, warnings := mustRead(t, "{troupe: 1, jobs: {"+first+", "+items+", "+last+"}}", Options{})
	same(t, strings.Count(warnings, "repeated item"), 1)
	for i, job := range []string{first, items, last} {
		alone, _ := mustRead(t, "{troupe: 1, jobs: {"+job+"}}", Options{})
		got, want := all.Services[i], alone.Services[0]
		if !proto.Equal(got.Spec, want.Spec) || !slices.Equal(got.Items, want.Items) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func itemsIn(text string) (items []string, warnings []error, _ error) {
	list, err := ReadItems("-", strings.NewReader(text), ListOptions{})
	return list.Items, list.Warnings, err
}

func TestItems(t *testing.T) {
	for name, text := range encodings("007\nmy file, 1\n#2\nZürich 😀\n") {
		items, warnings, err := itemsIn(text)
		want := []string{
			"007", "my file, 1", "#2", "Zürich 😀",
		}
		if err != nil || warnings != nil || !slices.Equal(items, want) {
			t.Errorf("%s: got %q, %v, %v", name, items, warnings, err)
		}
	}
	for text, want := range map[string]string{
		"\n":                                 "standard input: has no items",
		"a\nZ\xfcrich\n":                     "standard input:2: this line is not valid UTF-8",
		"\x1b[32ma\x1b[0m":                   "standard input:1: has a terminal's colour codes",
		inUTF16("a\nb", binary.LittleEndian): "with no byte-order mark: save it as UTF-8, as with iconv -f UTF-16LE",
		inUTF16("a\nb", binary.BigEndian):    "with no byte-order mark: save it as UTF-8, as with iconv -f UTF-16BE",
		"PK\x03\x04\x14\x00":                 "standard input: is an archive or a spreadsheet",
		"ab\x00cd\x00":                       "standard input:1: has a NUL byte",
		inUTF16(byteOrderMark+"a\nb", binary.BigEndian) + "\xd8\x3d": "standard input:2: this line is not valid",
		"a\n\n" + strings.Repeat("x", maxItemBytes+1):                "standard input:3: an item has 16385 bytes",
	} {
		_, warnings, err := itemsIn(text)
		if !strings.Contains(fmt.Sprint(warnings, err), want) {
			t.Errorf("got %v and %v, want %s", warnings, err, want)
		}
	}
}

func TestAReplacementCharacterThatWasTypedIsKept(t *testing.T) {
	items, _, err := itemsIn("a\ufffdb\n")
	same(t, fmt.Sprint(items, err), "[a\ufffdb] <nil>")
}

func TestItemLimitsAreThoseOfTheServer(t *testing.T) {
	request, _ := mustRead(t, "{troupe: 1, jobs: {a: {command: x, each: [a]}}}", Options{})
	for _, over := range []int{0, 1} {
		for _, items := range [][]string{
			{strings.Repeat("x", maxItemBytes+over)}, slices.Repeat([]string{"x"}, maxItems+over),
		} {
			request.Services[0].Items = items
			same(t, validate.ApplyRequest(request) != nil, over > 0)
			var list strings.Builder
			for i, item := range items {
				// Each is made different, at the same length or more.
				fmt.Fprintf(&list, "%s%d\n", item[1:], i)
			}
			_, _, err := itemsIn(list.String())
			same(t, err != nil, over > 0)
		}
	}
}

func longLists() (items []string, files map[string]string) {
	for i := range 50_000 {
		items = append(items, fmt.Sprintf("scenes/%070d.exr", i))
	}
	array, _ := json.Marshal(items)
	return items, map[string]string{
		"block": "troupe: 1\njobs:\n  a:\n    command: x\n    each:\n    - " + strings.Join(items, "\n    - "),
		"flow":  "troupe: 1\njobs: {a: {command: x, each: [" + strings.Join(items, ", ") + "]}}",
		"json":  `{"troupe": 1, "jobs": {"a": {"command": "x", "each": ` + string(array) + "}}}",
	}
}

func TestLongLists(t *testing.T) {
	items, files := longLists()
	for style, text := range files {
		if got, _ := mustRead(t, text, Options{}); !slices.Equal(got.Services[0].Items, items) {
			t.Errorf("%s: the items differ", style)
		}
	}
}

func BenchmarkLongLists(b *testing.B) {
	_, files := longLists()
	for style, text := range files {
		b.Run(style, func(b *testing.B) {
			for b.Loop() {
				mustRead(b, text, Options{})
			}
		})
	}
}

func FuzzRead(f *testing.F) {
	for _, text := range encodings(load(f, "testdata/every-key.yaml")) {
		f.Add(text)
	}
	for _, refusal := range refusals(f) {
		f.Add(refusal.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "file") {
			t.Skip("it could name any file of this machine")
		}
		request, _, err := Read([]string{"-"}, Options{
			Stdin: strings.NewReader(text), Vars: map[string]string{"tag": "1"},
		})
		if err != nil {
			if !strings.HasPrefix(err.Error(), "standard input:") || strings.Contains(err.Error(), "\n") {
				t.Fatalf("the message is not one line that names the file: %q", err)
			}
		} else if _, err := proto.Marshal(request); err != nil {
			t.Fatal(err)
		}
	})
}

func TestTheManualsFirstExampleIsValid(t *testing.T) {
	page := load(t, "../docs/job-file.md")
	_, example, _ := strings.Cut(page, "```yaml\n")
	example, _, _ = strings.Cut(example, "```")
	mustRead(t, example, Options{})
}

func BenchmarkManyJobs(b *testing.B) {
	var text strings.Builder
	text.WriteString("troupe: 1\njobs:\n")
	for i := range 10_000 {
		fmt.Fprintf(&text, "  j%d: {command: x, resources: {cpu: 1}, env: {A: b}, restart: {delay: 1s}}\n", i)
	}
	for b.Loop() {
		mustRead(b, text.String(), Options{})
	}
}
