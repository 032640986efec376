package process_test

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/messages"
)

// BenchmarkShortTasks runs 1,000 short tasks, 32 at a time, in turn with xargs doing the same.
func BenchmarkShortTasks(b *testing.B) {
	const tasks, concurrency = 1000, 32
	program, err := exec.LookPath("true")
	n := openNode(b)
	n.must(err)
	var ours, theirs time.Duration
	for first := uint64(0); b.Loop(); first += tasks {
		xargs := exec.Command("xargs", "-n1", fmt.Sprint("-P", concurrency), program)
		xargs.Stdin, xargs.Env = strings.NewReader(strings.Repeat("x\n", tasks)), []string{}
		start := time.Now()
		n.must(xargs.Run())
		theirs += time.Since(start)

		start = time.Now()
		n.runMany(first, tasks, concurrency, program)
		ours += time.Since(start)
	}
	b.ReportMetric(float64(ours)/float64(b.N), "ns/op")
	b.ReportMetric(float64(ours)/float64(theirs), "x-xargs")
}

// BenchmarkSleepingTasks measures what the keeper grows by for each of 500 tasks that have written a line.
func BenchmarkSleepingTasks(b *testing.B) {
	const tasks = 500
	for b.Loop() {
		n := openNode(b)
		keeper := n.keeper()
		usage := func(field string) float64 {
			status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", keeper.PID))
			if err != nil {
				b.Skip("needs /proc")
			}
			match := regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(status)
			value, err := strconv.ParseFloat(string(match[1]), 64)
			n.must(err)
			return value
		}
		before := usage("RssAnon")
		follower := n.Logs(&messages.LogQuery{Service: service, Follow: true})
		for id := range uint64(tasks) {
			n.run(shell(id, idle))
		}
		n.read(follower, tasks)
		b.ReportMetric(before, "idle-KiB")
		b.ReportMetric((usage("RssAnon")-before)/tasks, "KiB/task")
		b.ReportMetric(usage("Threads"), "threads")
		n.must(n.Shutdown(n.ctx))
	}
}

// BenchmarkOutput stores 100 MB of lines of 100 bytes.
func BenchmarkOutput(b *testing.B) {
	const size = 100_000_000
	n := openNode(b)
	b.SetBytes(size)
	for id := uint64(0); b.Loop(); id++ {
		n.run(shell(id, fmt.Sprintf("yes %099d | head -c %d", 0, size))).wantEnd(succeeded, "")
	}
}

// BenchmarkMergedLogs reads the output of 5,000 tasks.
func BenchmarkMergedLogs(b *testing.B) {
	const tasks, lines = 5000, 20
	n := openNode(b)
	n.runMany(0, tasks, 32, "seq", fmt.Sprint(lines))
	for b.Loop() {
		if got := len(n.read(n.Logs(&messages.LogQuery{Service: service}), -1)); got != tasks*lines {
			b.Fatalf("got %d lines", got)
		}
	}
}
