package jobfile

import (
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var corpus = flag.String("corpus", "", "a folder of files to convert, under compose/, fleet/ and nomad/")

var (
	missingVariable = regexp.MustCompile(`--var (\w+)=VALUE`)
	missingFile     = regexp.MustCompile(`(/\S+): cannot be read: no such file|needs the file (/\S+), which is missing`)
	located         = regexp.MustCompile(`^\S+:\d+: `)
)

// causes has, for each refusal that may be true, what the line that it names must have for it to be so.
var causes = map[string]string{
	"not well formed": `\$\{[^}]*($|\$\{)`, "Levant": `\[\[`, "artifact is not": `artifact`,
	"parameterized is not": `parameterized`,
	"privileged is not":    `privileged`, "the driver": `driver`, "network_mode": `network_mode`,
	"vault is not":            `vault`,
	"Troupe has no value for": `=|\{`, "the template": `template`, "cap_add is not": `cap_add`,
	"this constraint":    `constraint`,
	"unit needs systemd": ``,
}

// convertSupplied converts a file, given each variable and file that it is said to lack.
func convertSupplied(t *testing.T, path string) (options Options, err error) {
	options.Vars = map[string]string{}
	for range 10 {
		if _, _, err = Convert([]string{path}, options); err == nil {
			break
		}
		for _, match := range missingVariable.FindAllStringSubmatch(err.Error(), -1) {
			options.Vars[match[1]] = "1"
		}
		for _, match := range missingFile.FindAllStringSubmatch(err.Error(), -1) {
			if name := match[1] + match[2]; strings.HasPrefix(name, filepath.Dir(filepath.Dir(path))) {
				save(t, name, "A=1\n")
			}
		}
	}
	return options, err
}

func expectTrueCauses(t *testing.T, text string, err error) {
	lines := strings.Split(text, "\n")
	for fault := range strings.Lines(err.Error()) {
		line := ""
		if place := located.FindString(fault); place != "" {
			line = lines[numberIn(t, strings.Split(place, ":")[1])-1]
		}
		shown := false
		for cause, evidence := range causes {
			shown = shown || strings.Contains(fault, cause) && regexp.MustCompile(evidence).MatchString(line)
		}
		if !shown {
			t.Errorf("the line %q does not bear out the refusal %s", line, fault)
		}
	}
}

func TestCorpus(t *testing.T) {
	if *corpus == "" {
		t.Skip("run by make test-corpus")
	}
	for format, percent := range map[Format]int{formatCompose: 90, formatFleet: 90, formatNomad: 0} {
		total, converted := 0, 0
		err := filepath.WalkDir(filepath.Join(*corpus, string(format)),
			func(original string, entry fs.DirEntry, err error) error {
				if err != nil || entry.IsDir() {
					return err
				}
				data, err := os.ReadFile(original)
				if err != nil {
					return err
				}
				total++
				if got := detectFormat(original, string(data), false); got != format {
					t.Errorf("%s is taken for %s", original, got)
				}
				path := filepath.Join(t.TempDir(), "project", strings.Replace(entry.Name(), "@.", "@1.", 1))
				save(t, path, string(data))
				if options, err := convertSupplied(t, path); err != nil {
					t.Logf("refused %s:\n%s", original, strings.ReplaceAll(err.Error(), path, ""))
					expectTrueCauses(t, string(data), err)
				} else {
					converted++
					roundTrip(t, options, path)
				}
				return nil
			})
		t.Logf("%s: %d of %d convert", format, converted, total)
		if err != nil || total == 0 || converted*100 < total*percent {
			t.Errorf("%s: at least %d%% must convert (%v)", format, percent, err)
		}
	}
}
