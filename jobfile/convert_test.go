package jobfile

import (
	"flag"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/troupe/troupe/messages"
)

var rewriteConversions = flag.Bool("rewrite-conversions", false, "write what testdata/foreign converts to, for review")

func numberIn(t *testing.T, text string) int {
	number, err := strconv.Atoi(text)
	if err != nil {
		t.Fatal(err)
	}
	return number
}

// roundTrip checks that what the files convert to has the specs that they have themselves.
func roundTrip(t *testing.T, options Options, paths ...string) {
	t.Helper()
	text, _, err := Convert(paths, options)
	if err != nil {
		t.Fatal(err)
	}
	kept := filepath.Join(filepath.Dir(paths[0]), "kept.yaml")
	save(t, kept, text)
	specs := func(options Options, paths ...string) map[string]*messages.ServiceDeclaration {
		request, _, err := Read(paths, options)
		if err != nil {
			t.Fatalf("%v\n%s", err, text)
		}
		byName := map[string]*messages.ServiceDeclaration{}
		for _, service := range request.Services {
			service.Source, byName[service.Spec.Namespace+"/"+service.Spec.Name] = "", service
		}
		return byName
	}
	if diff := cmp.Diff(specs(options, paths...), specs(Options{}, kept), protocmp.Transform()); diff != "" {
		t.Errorf("%s converts to other specs:\n%s", paths, diff)
	}
}

// withTrailingSpaces spares the lines of a heredoc, whose spaces are its text.
func withTrailingSpaces(text string) string {
	var out strings.Builder
	inside := false
	for line := range strings.Lines(text) {
		inside = inside && strings.TrimSpace(line) != "EOT"
		if inside {
			out.WriteString(line)
		} else {
			out.WriteString(strings.Replace(line, "\n", " \t\n", 1))
		}
		inside = inside || strings.Contains(line, "<<-EOT")
	}
	return out.String()
}

// Each archive has the files to convert in its comment, and ends with what that prints.
func TestConversions(t *testing.T) {
	archives, err := filepath.Glob("testdata/foreign/*.txtar")
	if err != nil || len(archives) == 0 {
		t.Fatal("no archives: ", err)
	}
	for _, name := range archives {
		archive, err := txtar.ParseFile(name)
		if err != nil {
			t.Fatal(err)
		}
		want := &archive.Files[len(archive.Files)-1]
		got := convertArchive(t, archive, func(text string) string { return text })
		if *rewriteConversions {
			want.Data = []byte(got)
			save(t, name, string(txtar.Format(archive)))
		}
		if diff := cmp.Diff(string(want.Data), got); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
		if diff := cmp.Diff(got, convertArchive(t, archive, asWindowsSaves)); diff != "" {
			t.Errorf("%s, as UTF-16 with CRLF:\n%s", name, diff)
		}
		if diff := cmp.Diff(got, convertArchive(t, archive, withTrailingSpaces)); diff != "" {
			t.Errorf("%s, with spaces at the ends of lines:\n%s", name, diff)
		}
	}
}

func convertArchive(t *testing.T, archive *txtar.Archive, encode func(string) string) string {
	dir := filepath.Join(t.TempDir(), "shop")
	for _, file := range archive.Files {
		save(t, filepath.Join(dir, file.Name), encode(string(file.Data)))
	}
	var out strings.Builder
	for line := range strings.Lines(string(archive.Comment)) {
		options, paths := Options{Vars: map[string]string{}}, []string{}
		for word := range strings.FieldsSeq(line) {
			if state, ok := strings.CutPrefix(word, "--state="); ok {
				options.State = State(state)
			} else if name, value, ok := strings.Cut(word, "="); ok {
				options.Vars[name] = value
			} else if word == "--strict" {
				options.Strict = true
			} else {
				paths = append(paths, filepath.Join(dir, word))
			}
		}
		out.WriteString("$ " + line)
		text, warnings, err := Convert(paths, options)
		if err != nil {
			out.WriteString(err.Error() + "\n")
			continue
		}
		for _, warning := range warnings {
			out.WriteString("warning: " + warning.Error() + "\n")
		}
		out.WriteString(text)
		roundTrip(t, options, paths...)
	}
	return strings.ReplaceAll(out.String(), dir+"/", "")
}

func TestAStackSuppliesItsSecretsApartFromItsSpecs(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "shop")
	save(t, filepath.Join(dir, "key"), "sesame\r\n")
	save(t, filepath.Join(dir, "compose.yaml"), `services:
  a: {image: a, secrets: [key, token], deploy: {mode: global}}
  b: {image: b, secrets: [key], deploy: {mode: global}}
secrets: {key: {file: key}, token: {environment: TOKEN}}
`)
	var stored []string
	request, _, err := Read([]string{filepath.Join(dir, "compose.yaml")}, Options{
		Vars: map[string]string{"TOKEN": "swordfish"}, Strict: true,
		Secret: func(s *messages.SetSecretRequest) {
			stored = append(stored, s.Namespace+"/"+s.Name+"="+string(s.Value))
		},
	})
	if diff := cmp.Diff([]string{"shop/key=sesame\r\n", "shop/token=swordfish"}, stored); err != nil || diff != "" {
		t.Fatal(err, diff)
	}
	if specs := request.String(); strings.Contains(specs, "sesame") || strings.Contains(specs, "swordfish") {
		t.Errorf("a value is in %s", specs)
	}
}

// FuzzConversion checks that what a unit or a Nomad job converts to has its specs.
func FuzzConversion(f *testing.F) {
	for _, name := range []string{"fleet", "nomad"} {
		archive, err := txtar.ParseFile("testdata/foreign/" + name + ".txtar")
		if err != nil {
			f.Fatal(err)
		}
		for _, file := range archive.Files[:len(archive.Files)-1] {
			f.Add(string(file.Data), filepath.Ext(file.Name))
		}
	}
	f.Fuzz(func(t *testing.T, text, extension string) {
		if strings.Contains(text, "file") || strings.Contains(strings.ToLower(text), "unit=") {
			t.Skip("it could name any file of this machine")
		}
		if extension != ".service" && extension != ".timer" {
			extension = ".nomad"
		}
		dir, options := t.TempDir(), Options{Vars: map[string]string{"tag": "1"}}
		path := filepath.Join(dir, "a@1"+extension)
		save(t, filepath.Join(dir, "a@.service"), "[Service]\nExecStart=/bin/true\n")
		save(t, path, text)
		if _, _, err := Convert([]string{path}, options); err == nil {
			roundTrip(t, options, path)
		} else if !strings.HasPrefix(err.Error(), dir) {
			t.Errorf("the refusal names no file: %v", err)
		}
	})
}
