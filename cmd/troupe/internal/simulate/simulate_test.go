package simulate

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/jobfile"
)

// run reads JSON in which quotes are single.
func run(t testing.TB, nodeLines, taskLines []string) (*Result, error) {
	t.Helper()
	text := func(lines []string) *strings.Reader {
		return strings.NewReader(strings.ReplaceAll(strings.Join(lines, "\n"), "'", `"`))
	}
	nodes, err := jobfile.ReadNodes("-", text(nodeLines))
	if err != nil {
		t.Fatal(err)
	}
	tasks, err := jobfile.ReadTasks("-", text(taskLines))
	if err != nil {
		t.Fatal(err)
	}
	return Run(nodes, tasks)
}

func TestWhereTasksGo(t *testing.T) {
	nodes := []string{
		`{'name': 'a', 'resources': {'cpu': 4}, 'labels': {'disk': 'ssd'}}`,
		`{'name': 'b', 'resources': {'cpu': 8}}`,
	}
	task := func(name string, cpu int, placement string) string {
		return fmt.Sprintf(`{'name': '%s', 'resources': {'cpu': %d}, 'placement': {%s}}`, name, cpu, placement)
	}
	long := strings.Repeat("x", 128)
	for name, tc := range map[string]struct {
		tasks []string
		// want has a dash for a task that does not fit.
		want string
	}{
		"the fullest first": {[]string{task("x", 3, ""), task("y", 2, ""), task("z", 1, "")}, "aba"},
		"skipped for good": {[]string{
			task("x", 9, ""), task("y", 8, ""), task("x", 9, ""), task("z", 5, ""), task("z", 4, ""),
		}, "-b--a"},
		"repeats": {[]string{
			task("x", 4, ""), task("x", 4, ""), task("x", 4, ""), task("x", 4, ""),
		}, "abb-"},
		"no CPU": {[]string{
			task("x", 4, ""), task("x", 8, ""), task("y", 0, "'node': 'a'"), `{'name': 'one CPU'}`,
		}, "aba-"},
		"constraints": {[]string{
			task("x", 1, "'constraints': 'labels.disk != ssd'"), task("x", 1, "'node': 'c'"),
		}, "b-"},
		"one on each node": {[]string{
			task("x", 1, "'conflicts': 'x'"), task("x", 2, "'conflicts': 'x'"), task("x", 1, "'conflicts': 'x'"),
		}, "ab-"},
		"conflicts both ways": {[]string{
			task("x", 1, "'conflicts': 'db*'"), task("db1", 1, ""), task("y", 1, "'conflicts': ['x', 'db1']"),
		}, "ab-"},
		"patterns are exact": {[]string{task("x", 1, ""), task("y", 1, "'conflicts': ['*0', 'x?*', '*@*']")}, "aa"},
		"any name matches *": {[]string{task("not a name", 1, ""), task("y", 1, "'conflicts': '*'")}, "ab"},
		"the longest name":   {[]string{task(long, 1, ""), task("y", 1, "'conflicts': '"+long+"'")}, "ab"},
		"avoid": {[]string{
			task("x", 1, ""), task("y", 7, "'avoid': 'x'"), task("z", 1, "'avoid': 'y'"), task("w", 2, "'avoid': 'x'"),
		}, "abaa"},
		"with": {[]string{
			task("y", 1, "'with': 'x'"), task("x", 9, ""), task("x", 1, "'node': 'b'"), task("y", 1, "'with': 'x'"),
		}, "--bb"},
		"with any repeat": {[]string{task("x", 4, ""), task("x", 4, ""), task("y", 1, "'with': 'x'")}, "abb"},
		"spread": {[]string{
			task("x", 1, "'strategy': 'spread'"), task("x", 1, "'strategy': 'spread'"),
		}, "ba"},
	} {
		t.Run(name, func(t *testing.T) {
			result, err := run(t, nodes, tc.tasks)
			if err != nil {
				t.Fatal(err)
			}
			got := ""
			for _, placement := range result.Placements {
				got += (placement.Node + "-")[:1]
			}
			if got != tc.want {
				t.Errorf("got %s, want %s", got, tc.want)
			}
		})
	}
}

func TestRulesThatContradictAnotherTasksAreRefusedAsWritten(t *testing.T) {
	_, err := run(t, []string{`{'name': 'a', 'resources': {'cpu': 4}}`},
		[]string{`{'name': 'db', 'placement': {'conflicts': 'web'}}`, `{'name': 'web', 'placement': {'with': 'db'}}`})
	if err == nil || !strings.HasPrefix(err.Error(), "standard input:2: ") ||
		!strings.HasSuffix(err.Error(), "db conflicts with web") {
		t.Errorf("got %v", err)
	}
}

func randomWork(nodeCount, taskCount int) (nodes, tasks []string) {
	random := rand.New(rand.NewPCG(1, 0))
	for i := range nodeCount {
		nodes = append(nodes,
			fmt.Sprintf(`{'name': 'n%d', 'resources': {'cpu': 64, 'devices': {'gpu': %d}}}`, i, 2<<(i%3)))
	}
	for i := range taskCount {
		gpus := []string{"0", "0.2", "0.3", "0.45", "0.8", "1", "1", "2"}[random.IntN(8)]
		tasks = append(tasks, fmt.Sprintf(`{'name': 't%d', 'resources': {'cpu': %d, 'devices': {'gpu': %s}}}`, i,
			1+random.IntN(12), gpus))
	}
	return nodes, tasks
}

func TestLaterTasksChangeNothing(t *testing.T) {
	nodes, tasks := randomWork(30, 300)
	all, err := run(t, nodes, tasks)
	if err != nil {
		t.Fatal(err)
	}
	some, err := run(t, nodes, tasks[:120])
	if err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(some.Placements, all.Placements[:120]) {
		t.Error("the first tasks were placed differently")
	}
}

func BenchmarkRun(b *testing.B) {
	nodes, different := randomWork(1200, 10_000)
	for name, tasks := range map[string][]string{
		"different": different, "alike": slices.Repeat([]string{`{'name': 'web'}`}, 10_000),
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if _, err := run(b, nodes, tasks); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
