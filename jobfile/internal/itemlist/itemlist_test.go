package itemlist

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/item"
	"github.com/troupe/troupe/internal/validate"
)

func read(text string, options Options) (List, error) {
	return Read("-", strings.NewReader(text), options)
}

var header = Options{Header: true}

func TestRowsAreKeptExactlyAndOtherLinesAreTrimmed(t *testing.T) {
	for text, want := range map[string][]string{
		"\t0.1\tadam\r\n a \nx\t\ty\t\n": {"\t0.1\tadam", "a", "x\t\ty\t"},
		"0.1\tadam\n\tadam\n\t\n0.2\t\n": {"0.1\tadam", "\tadam", "0.2\t"},
		"\tone\n\ttwo\n":                 {"one", "two"},
		" a\n a\n":                       {"a"},
	} {
		if list, err := read(text, Options{}); err != nil || !slices.Equal(list.Items, want) {
			t.Errorf("%q gives %q, %v", text, list.Items, err)
		}
	}
}

func TestZeroEndedItemsAreAnyBytes(t *testing.T) {
	want := []string{" lead", "lead", "trail ", "two\nlines\r", "\xff\xfe", "\x1b[1m", "\ufeff"}
	for _, end := range []string{"", "\x00"} {
		list, err := read(strings.Join(want, "\x00")+end, Options{Zero: true})
		var got []string
		for _, stored := range list.Items {
			got = append(got, item.Value(list.Format, stored))
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("it gives %q, %v", got, err)
		}
	}
}

func TestATableReadsTheSameHoweverItWasSaved(t *testing.T) {
	const want = `["LR" "OPT" "NOTE"] ["0.1,adam," ",sgd,\"a, \"\"b\"\"\""]`
	for name, text := range map[string]string{
		"clean":       "lr,opt,note\n0.1,adam,\n,sgd,\"a, \"\"b\"\"\"\n",
		"tabs":        "lr\topt\tnote\n0.1\tadam\t\n\tsgd\ta, \"b\"",
		"semicolons":  "\ufeffLR;Opt;Note\r\n0.1;adam;\r\n;sgd;\"a, \"\"b\"\"\"\r\n",
		"declared":    "sep=:\nlr:opt:note\n0.1:adam:\n:sgd:a, \"b\"\n",
		"typed":       "\n lr, opt , note\n\n0.1 , adam,\n , sgd, \"a, \"\"b\"\"\"\n\n",
		"padded":      "lr,opt,note,,\n0.1,adam,,,\n,,,,\n,sgd,\"a, \"\"b\"\"\",,\n,,,,\n",
		"title":       "Sweep\nlr,opt,note\n0.1,adam,\n,sgd,\"a, \"\"b\"\"\"\n",
		"two titles":  "Sweep,,\nJanuary,,\nlr,opt,note\n0.1,adam,\n,sgd,\"a, \"\"b\"\"\"\n",
		"title comma": "Sweep, January\n\nlr;opt;note\n0.1;adam;\n;sgd;a, \"b\"\n",
		"comment":     "# made by x, y, z\nlr,opt,note\n0.1,adam,\n,sgd,\"a, \"\"b\"\"\"\n",
	} {
		list, err := read(text, header)
		if got := fmt.Sprintf("%q %q", list.Format.GetColumns(), list.Items); err != nil || got != want {
			t.Errorf("%s: it gives %s, %v", name, got, err)
		}
	}
}

func TestColumns(t *testing.T) {
	for text, want := range map[string]string{
		"file\na b.txt\n\"c, d\"\n":                `["FILE"] ["a b.txt" "c, d"]`,
		"file,\na,\nb,\n":                          `["FILE"] ["a" "b"]`,
		",Learning rate,size (MB),2026\n0,1,2,3\n": `["1" "LEARNING_RATE" "SIZE_MB" "2026"] ["0,1,2,3"]`,
		"a,b\n\" x \",\"one\ntwo\"\n":              `["A" "B"] [" x ,\"one\ntwo\""]`,
		"a,b\n5\" disk,1\n":                        `["A" "B"] ["\"5\"\" disk\",1"]`,
		"a,b\n":                                    `["A" "B"] []`,
		"#id,path\na,x\nb,y\n":                     `["ID" "PATH"] ["a,x" "b,y"]`,
		"##v4\n#CHROM\tPOS\nchr1\t5\nchr2\t6\n":    `["CHROM" "POS"] ["chr1,5" "chr2,6"]`,
		"#by x, y, z\na,b\nv,w\n":                  `["A" "B"] ["v,w"]`,
		"a,b\nx,\ny,z\nv,w\n":                      `["A" "B"] ["x," "y,z" "v,w"]`,
	} {
		list, err := read(text, header)
		if got := fmt.Sprintf("%q %q", list.Format.GetColumns(), list.Items); err != nil || got != want {
			t.Errorf("%q gives %s, %v", text, got, err)
		}
	}
}

func TestADelimiterSettlesWhatIsAmbiguous(t *testing.T) {
	for _, c := range []struct{ text, delimiter, want string }{
		{"a,b;c\n1,2;3\n", ";", `["A_B" "C"] ["\"1,2\",3"]`},
		{"a,b;c\n1,2;3\n", "comma", `["A" "B_C"] ["1,2;3"]`},
		{"name\nSmith, John\nDoe, Jane\n", `\t`, `["NAME"] ["Smith, John" "Doe, Jane"]`},
		{"People\nlast,first\nDoe,Jane\n", ",", `["LAST" "FIRST"] ["Doe,Jane"]`},
	} {
		if _, err := read(c.text, header); !strings.Contains(fmt.Sprint(err), "--delimiter") {
			t.Errorf("%q without a delimiter gives %v", c.text, err)
		}
		delimiter, _ := ParseDelimiter(c.delimiter)
		list, err := read(c.text, Options{Header: true, Delimiter: delimiter})
		if got := fmt.Sprintf("%q %q", list.Format.GetColumns(), list.Items); err != nil || got != c.want {
			t.Errorf("%q gives %s, %v", c.text, got, err)
		}
	}
	for _, text := range []string{"", ",,", `"`, "\n"} {
		if _, err := ParseDelimiter(text); err == nil {
			t.Errorf("%q is taken for a delimiter", text)
		}
	}
}

func TestARefusalNamesTheLineAndTheCause(t *testing.T) {
	late := "a,b\n" + strings.Repeat("1,2\n", 2*sampleRows)
	for _, c := range []struct {
		text    string
		options Options
		want    string
	}{
		{"a\nb\n a\n", Options{}, `:3: " a" differs from the earlier "a" only in the spaces around it`},
		{"a \na\n", Options{}, "give -0"},
		{"a\x00b\x00", Options{}, "give -0"},
		{"a\xff\n", Options{}, "give -0"},
		{"a\nb\n", Options{Zero: true}, "has lines and no zero byte"},
		{"", header, "is empty, so it has no header"},
		{"a,b\n1,2\n3\n", header, ":3: has 1 value, but the header on line 1 has 2 columns"},
		{"a,b\nx,1,2\ny,3,4\n", header, ":2: has 3 values, but the header on line 1 names 2 columns"},
		{late + "1,2,3\n", header, ":102: has 3 values"},
		{"a,b\n1,\"open\n2,3\n", header, ":2: value 2 begins with a quote, and does not end with one"},
		{"0.1,adam\n0.2,sgd\n", header, `:1: "0.1" is no name for a column`},
		{"a b,A-B\n1,2\n", header, `"a b" and "A-B" would both be TROUPE_ITEM_A_B`},
	} {
		if _, err := read(c.text, c.options); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%.40q gives %v, and should say %s", c.text, err, c.want)
		}
	}
}

func TestWhatAProgramMayMisreadDrawsAWarning(t *testing.T) {
	for text, want := range map[string]string{
		"lr;n\n0.1;1\n0,2;2\n0,3;3\n": `[standard input:3: tasks get "0,2" as it is written`,
		"a,n\nx,\"1,200.5\"\n":        `[standard input:2: tasks get "1,200.5" as it is written`,
		"a,n\nx,1\nTotal,1\n":         "[standard input:3: looks like a row of totals",
		"# id,path\na,x\nb,y\n":       "[standard input:2: is taken for the header",
		"name\nDoe, Jane\nFlat, 3\n":  "[standard input:2: is taken for the header",
		"# a comment\na,n\nx,1\n":     "[]",
		"Title,\na,n\nx,1\n":          "[]",
		"Title\n\na,n\nx,1\n":         "[]",
		"a,n\nsum,1\nx,\"1,2,3\"\n":   "[]",
	} {
		if list, err := read(text, header); err != nil || !strings.HasPrefix(fmt.Sprint(list.Warnings), want) {
			t.Errorf("%q gives %v, %v", text, list.Warnings, err)
		}
	}
}

func FuzzTable(f *testing.F) {
	for _, text := range []string{"a,b\n1,\"2\n3\"\n", "sep=;\nT\n\na;b\n;1\n", "a\tb\n\"\t\"\t\n", "\ufeff\n\"a\" ,b"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		list, err := read(text, header)
		if err != nil {
			return
		}
		if problem := validate.Rows(list.Format, list.Items); problem != nil {
			t.Fatalf("a server refuses %q: %v", list.Items, problem)
		}
	})
}
