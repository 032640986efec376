package staging

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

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
	// Other jobs have the same trees alone, and in another order.
	one, other := template.Inputs[0], template.Inputs[1]
	var models []*task
	for _, trees := range [][]*messages.Input{{one}, {one, other}, {other, one}} {
		for _, item := range items {
			k := n.newTask(&messages.TaskTemplate{Inputs: trees}, item...)
			must(t, k.stage())
			models = append(models, k)
		}
	}

	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		model, action := models[random.IntN(len(models))], actions[random.IntN(2)*random.IntN(len(actions))]
		k := n.newTask(model.template, model.record.Inputs...)
		must(t, k.stage())
		expect(t, "what it finds", k.describe(), model.describe())
		k.run("touch done; " + action.script)
		k.tidy()
		files := shell(t, k.dir, "echo $(find * ! -type d | sort)")
		expect(t, "left by "+action.script, files, strings.TrimSpace(action.outputs+" done"))
		if t.Failed() {
			return
		}
	}
}

func TestOldSparesStayOnlyInTheRoomThatTheCacheLeaves(t *testing.T) {
	// That is room for the cache's copy, and one more.
	n := newNode(t, func(c *Config) { c.CacheBytes = 3 << 20 })
	template := n.template("head -c 1100000 /dev/zero >in")
	tasks := []*task{n.newTask(template), n.newTask(template), n.newTask(template)}
	for _, k := range tasks {
		must(t, k.stage())
	}
	ended := time.Now()
	for _, k := range tasks {
		k.tidy()
	}
	for _, step := range []struct {
		now  time.Time
		left int
	}{{ended, 3}, {time.Now().Add(sweepInterval), 1}, {time.Now().Add(spareLife), 0}} {
		n.spares.sweep(step.now)
		left, _ := filepath.Glob(string(n.dir) + "/staging/tmp-*/*")
		expect(t, fmt.Sprint("spares after ", step.now.Sub(ended)), len(left), step.left)
	}
}

func TestASpareThatIsDamagedWhileItWaitsIsNotUsed(t *testing.T) {
	n := newNode(t)
	template := n.template("mkdir -p d/e; seq 100 | tee in d/e/in >d/other")
	model := n.newTask(template)
	must(t, model.stage())
	for _, damage := range []string{"printf X | dd of=$f conv=notrunc", ": >$f", "rm $f"} {
		k := n.newTask(template)
		must(t, k.stage())
		k.tidy()
		count := shell(t, string(n.dir), "for f in $(find staging/tmp-* -type f); do "+damage+" 2>/dev/null; echo; done | wc -l")
		expect(t, "files that were damaged", count, "3")
		next := n.newTask(template)
		must(t, next.stage())
		expect(t, "what a task finds after "+damage, next.describe(), model.describe())
	}
}
