package fleet

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/troupe/troupe/jobfile/internal/foreign"
)

func testUnit(text string) *unit {
	u := parse(&foreign.Import{}, foreign.File{Name: "web@1.service", Text: "[Service]\n" + text})
	u.to = foreign.NewWorkload("", "web@1", u.at)
	return u
}

func refusals(u *unit) error {
	_, err := u.Report()
	return err
}

// runScript runs a unit's ExecStart as a node would.
func runScript(t *testing.T, text string) string {
	t.Helper()
	u := testUnit(text)
	prelude := u.environment()
	shell := exec.CommandContext(t.Context(), "/bin/sh", "-c", script(prelude, u.commands("ExecStart")))
	for name, value := range u.to.Env {
		shell.Env = append(shell.Env, name+"="+value)
	}
	out, err := shell.CombinedOutput()
	if err != nil || u.Refused() {
		t.Fatalf("%s: %v %v\n%s", text, err, refusals(u), out)
	}
	return string(out)
}

func TestAShellGivesAProgramTheArgumentsThatSystemdWould(t *testing.T) {
	for arguments, want := range map[string]string{
		`$TWO ${TWO} x${TWO}`:       "[a][*][a *][xa *]",
		`$NONE ${NONE} ""`:          "[][]",
		`";" ';' a;`:                "[;][;][a;]",
		`$QUOTED ${QUOTED}`:         "[a b][$c][%]['a b' $c %]",
		`$$TWO a$TWO $${TWO}`:       "[$TWO][a$TWO][${TWO}]",
		`>out | & $(id) \; *`:       "[>out][|][&][$(id)][;][*]",
		`'it"s' "it's" a" b"c`:      `[it"s][it's][a bc]`,
		`\x41\s\101 a\\b \d %%i %i`: `[A A][a\b][\d][%i][1]`,
	} {
		got := runScript(t,
			"Environment='TWO=a *' \"QUOTED='a b' $c %%\"\nExecStart=/usr/bin/printf [%%s] "+arguments)
		if got != want {
			t.Errorf("%s gives %s, not %s", arguments, got, want)
		}
	}
}

func TestEnvironmentFilesAsPeopleSaveThem(t *testing.T) {
	path := filepath.Join(t.TempDir(), "environment")
	for text, want := range map[string]string{
		"A=1.10\nB=x y":                           "[1.10][x y]",
		"\ufeffA=1.10\r\n\r\nB=\"x y\" \r\n":      "[1.10][x y]",
		"# A=0\n; B=0\n\tA = 1.10\t\nB=x \\\ny\n": "[1.10][x y]",
		"A=$(id) *\nB='a=b'\n":                    "[$(id) *][a=b]",
		`A=a\\b\ ` + "\n" + `B="\"\$\\\d"`:        `[a\b ]["$\\d]`,
		"A='one\n\n two'\nB=\"x\\\ny\nz\"\n":      "[one\n\n two][xy\nz]",
		"A=it's \"so\"\nB='a\\' \"b\"":            `[it's "so"][a\b]`,
		"A=\nB='open\n":                           "[][open]",
		"A=1\nexport B=2\n":                       path + ":2: ignored: not NAME=VALUE in UTF-8\n[1][]",
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := runScript(t, "EnvironmentFile="+path+"\nExecStart=/usr/bin/printf [%%s] ${A} ${B}"); got != want {
			t.Errorf("%q gives %q, not %q", text, got, want)
		}
	}
}

func TestAVariableFromAFileIsSplitAsSystemdWould(t *testing.T) {
	path := filepath.Join(t.TempDir(), "environment")
	for value, want := range map[string]string{
		``:                           "[a b][z]",
		`-x  * $(id);`:               "[a b][-x][*][$(id);][z]",
		`--name='x y' "it's" ''`:     "[a b][--name=x y][it's][][z]",
		`'one\ word "two words" \\'`: `[a b][one word][two words][\][z]`,
	} {
		if err := os.WriteFile(path, []byte("OPTIONS="+value+"\nLAST=z"), 0o600); err != nil {
			t.Fatal(err)
		}
		got := runScript(t, "EnvironmentFile="+path+"\nExecStart=/usr/bin/printf [%%s] 'a b' $OPTIONS ${LAST}")
		if got != want {
			t.Errorf("%s gives %s, not %s", value, got, want)
		}
	}
}

// FuzzWords checks that any value can be split, and that its words read back from a file that quotes and continues
// them.
func FuzzWords(f *testing.F) {
	for _, value := range []string{`a 'b c' "d\"e" \x41\s\u00e9`, `"" x"y z" %i%% \`, "'open \t", `\400 \xff # ;`} {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		words := testUnit("").words(option{value: value})
		var quoted []string
		for _, word := range words {
			quoted = append(quoted, strconv.Quote(strings.ReplaceAll(word, "%", "%%")))
		}
		u := testUnit("Key=" + strings.Join(quoted, " \\\n# a comment\n"))
		var again []string
		for _, o := range u.each("Service", "Key") {
			again = append(again, o.value)
		}
		if u.Refused() || !slices.Equal(again, words) {
			t.Errorf("%q reads back as %q: %v", words, again, refusals(u))
		}
	})
}
