package staging

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe/troupe/messages"
)

// describe returns the name, mode and content of all that a task's directory holds.
func (k *task) describe() string {
	var text strings.Builder
	must(k.t, filepath.Walk(k.dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		content, _ := os.ReadFile(path) // a directory has none
		target, _ := os.Readlink(path)
		fmt.Fprintf(&text, "%s %s %q %q\n", path[len(k.dir):], info.Mode(), content, target)
		return nil
	}))
	return text.String()
}

func TestEveryTaskFindsWhatTheFirstFoundWhateverTheOthersHaveDone(t *testing.T) {
	actions := []struct{ script, outputs string }{
		{"true", ""},
		{"cat a/b/c/in a/link", ""},
		{"echo more >>a/b/c/in", "a/b/c/in"},
		{"echo 9 >a/d/in", "a/d/in"},
		{"echo new >a/b/c/empty", "a/b/c/empty"},
		{"touch a/b/new", "a/b/new"},
		{"chmod 700 a/b", ""},
		{"chmod 600 a/d/in; chmod 644 a/d/in", ""},
		{"rm a/link", ""},
		{"rm -r a/b/c", ""},
		{"rmdir a/hollow", ""},
		{"mv a/d/in a/d/moved", "a/d/moved"},
		{"rm a/b/c/empty; touch a/b/c/other", "a/b/c/other"},
	}
	n := newNode(t)
	template := n.template(`mkdir -p a/b/c a/d a/hollow a/shut; ln -s d/in a/link; : >a/b/c/empty
		for d in . a a/b/c a/d a/shut; do echo $d >$d/in; done; chmod 555 a/shut`)
	template.Inputs = append(template.Inputs, &messages.Input{Path: "a", Tree: n.send("mkdir -p a/e; echo e >a/e/in")})
	items := [][]*messages.TaskInput{
		nil,
		{{Tree: n.send("mkdir -p a/d; echo a/d >a/d/in")}},
		{{Tree: n.send("mkdir -p a/b; echo item >a/b/item")}},
		{{Tree: n.send("mkdir -p a/shut; echo item >a/shut/item; chmod 555 a/shut")}},
	}
	var first []string
	for _, item := range items {
		k := n.newTask(template, item...)
		must(t, k.stage())
		first = append(first, k.describe())
	}

	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		item, action := random.IntN(len(items)), actions[random.IntN(2)*random.IntN(len(actions))]
		k := n.newTask(template, items[item]...)
		must(t, k.stage())
		expect(t, "what it finds", k.describe(), first[item])
		k.run("touch done; " + action.script)
		k.tidy()
		files := shell(t, k.dir, "echo $(find * ! -type d | sort)")
		expect(t, "left by "+action.script, files, strings.TrimSpace(action.outputs+" done"))
		if t.Failed() {
			return
		}
	}
}
