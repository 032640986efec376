//go:build system

package system

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/troupe/troupe/test/internal/lab"
)

// tutorialBlock is a block of code, with the name of its file if the text before it ends in one.
var tutorialBlock = regexp.MustCompile("(?s)(?:`(\\S+)`:\n\n)?```(\\w+)\n(.*?)```")

// One shell runs the blocks of commands. A block of text is what the one before it prints.
func TestTheTutorialOfActors(t *testing.T) {
	l := lab.New(t)
	checkout, err := filepath.Abs("../..")
	l.Must(err)
	page, err := os.ReadFile(filepath.Join(checkout, "docs", "actors-tutorial.md"))
	l.Must(err)
	l.Env = append(l.Env, offlineGo(l)...)
	// Troupe comes from the checkout. In a workspace with it, what the other tests have compiled is used again.
	local := strings.NewReplacer(
		"go get ", "go mod edit -replace github.com/troupe/troupe='"+checkout+"'\ngo get ",
		"go build -o bin/", "go work init . '"+checkout+"'\ngo build -o bin/",
	)

	shell := l.Machine("laptop").Command("sh", "-e")
	input, err := shell.Cmd.StdinPipe()
	l.Must(err)
	shell.Start()
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(l.Lines("bank/a.log"), l.Lines("bank/b.log"), l.Lines("bank/c.log"))
		}
	})
	run := func(commands string) string {
		before := len(shell.Stdout.String())
		end := fmt.Sprintf("end of the commands at %d\n", before)
		_, err := fmt.Fprintf(input, "{\n%s\n} </dev/null\necho %s", commands, end)
		l.Must(err)
		return strings.TrimSuffix(shell.Prints(end).Stdout.String()[before:], end)
	}

	run("mkdir bank && cd bank")
	printed, compared := "", 0
	for _, block := range tutorialBlock.FindAllStringSubmatch(string(page), -1) {
		switch file, language, text := block[1], block[2], block[3]; language {
		case "sh":
			printed = run(local.Replace(text))
		case "text":
			compared++
			if printed != text {
				t.Fatalf("the tutorial shows:\n%s\nand the commands print:\n%s", text, printed)
			}
		default:
			l.Write("bank/"+file, text)
			example, err := os.ReadFile(filepath.Join(checkout, "examples", "bank", file))
			if err != nil || string(example) != text {
				t.Errorf("the tutorial's %s is not that of examples/bank: %v", file, err)
			}
		}
	}
	if compared == 0 {
		t.Error("the tutorial shows no output")
	}
	// The tutorial's own go.mod has all that the program needs.
	run("GOWORK=off go list -deps .")
}

// offlineGo returns the variables with which a machine's go command uses this one's caches, and nothing else.
func offlineGo(l *lab.Lab) []string {
	env := []string{"GOPROXY=off", "GOSUMDB=off", "GOTOOLCHAIN=local", "CGO_ENABLED=0"}
	for _, name := range []string{"GOCACHE", "GOMODCACHE", "GOFLAGS"} {
		value, err := exec.Command("go", "env", name).Output()
		l.Must(err)
		env = append(env, name+"="+strings.TrimSpace(string(value)))
	}
	return env
}
