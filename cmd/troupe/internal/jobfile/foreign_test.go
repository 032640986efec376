package jobfile

import (
	"flag"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/troupe/troupe/messages"
)

var rewriteConversions = flag.Bool("rewrite-conversions", false, "write what testdata/foreign converts to, for review")

func saveAs(t *testing.T, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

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
	saveAs(t, kept, text)
	specs := func(options Options, paths ...string) map[string]*messages.ServiceDeclaration {
		request, _, err := Read(paths, options)
		if err != nil {
			t.Fatalf("%v\n%s", err, text)
		}
		byName := map[string]*messages.ServiceDeclaration{}
		for _, service := range request.Services {
			service.Source, byName[service.Spec.Name] = "", service
		}
		return byName
	}
	if diff := cmp.Diff(specs(options, paths...), specs(Options{}, kept), protocmp.Transform()); diff != "" {
		t.Errorf("%s converts to other specs:\n%s", paths, diff)
	}
}

func asOnWindows(text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(byteOrderMark + strings.ReplaceAll(text, "\n", "\r\n"))) {
		data = append(data, byte(unit), byte(unit>>8))
	}
	return string(data)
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
			saveAs(t, name, string(txtar.Format(archive)))
		}
		if diff := cmp.Diff(string(want.Data), got); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
		if diff := cmp.Diff(got, convertArchive(t, archive, asOnWindows)); diff != "" {
			t.Errorf("%s, as UTF-16 with CRLF:\n%s", name, diff)
		}
	}
}

func convertArchive(t *testing.T, archive *txtar.Archive, save func(string) string) string {
	dir := filepath.Join(t.TempDir(), "shop")
	for _, file := range archive.Files {
		saveAs(t, filepath.Join(dir, file.Name), save(string(file.Data)))
	}
	var out strings.Builder
	for line := range strings.Lines(string(archive.Comment)) {
		options, paths := Options{Vars: map[string]string{}}, []string{}
		for word := range strings.FieldsSeq(line) {
			if name, value, ok := strings.Cut(word, "="); ok {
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
			out.WriteString("warning: " + warning.String() + "\n")
		}
		out.WriteString(text)
		roundTrip(t, options, paths...)
	}
	return strings.ReplaceAll(out.String(), dir+"/", "")
}
