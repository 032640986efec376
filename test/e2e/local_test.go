package e2e

import (
	"bufio"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// stubbornFile is a service that will not stop when asked.
const stubbornFile = `troupe: 1
services:
  stubborn:
    stop: {grace: 1h}
    command: |
      trap '' TERM
      echo "$$ $PPID" >>pids
      exec sleep 600
`

func (w *world) temporaries() []os.DirEntry {
	entries, err := os.ReadDir(w.path("tmp"))
	w.must(err)
	return entries
}

// expectNothingLeft gives only the keeper, which may still be on its way out, time to go.
func (w *world) expectNothingLeft(tasks []int) {
	if slices.ContainsFunc(tasks, alive) || len(w.temporaries()) > 0 || len(w.files("home")) > 0 {
		w.t.Fatalf("something is left of the tasks %v, or in %v, or in the home directory", tasks, w.temporaries())
	}
	w.awaitDeaths(w.pids())
}

func TestSignalStopsLocalRun(t *testing.T) {
	t.Parallel()
	for _, request := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		t.Run(request.String(), func(t *testing.T) {
			if signal.Ignored(request) && request == syscall.SIGHUP {
				t.Skip("the tests run under nohup, which troupe honours")
			}
			w := newWorld(t)
			w.write("web.yaml", webFile)
			run := w.start("run", "--local", "web.yaml")
			w.awaitLines("pids", 2)
			run.signal(request).exits(130).prints("web/0 | goodbye", "web/1 | goodbye").says("stopped the tasks")
			pids := w.pids()
			w.expectNothingLeft([]int{pids[0], pids[1], pids[3], pids[4]})
		})
	}
}

func TestInterruptedLocalRunNamesItsFailures(t *testing.T) {
	w := newWorld(t)
	w.write("task.sh",
		`if [ "$TROUPE_SLOT" = 0 ]; then echo broken; exit 7; fi; echo "$$ $PPID" >>pids; exec sleep 600`)
	run := w.start("run", "--local", "--name", "pair", "--completions", "2", "--concurrency", "1", "--",
		"sh", "task.sh")
	w.awaitLines("pids", 1)
	run.signal(syscall.SIGINT).exits(130).says("pair: 1 of 2 slots failed so far", "slot 0: exit code 7",
		"    | broken")
}

func TestSecondInterruptKillsLocalRun(t *testing.T) {
	w := newWorld(t)
	w.write("stubborn.yaml", stubbornFile)
	run := w.start("run", "--local", "stubborn.yaml")
	w.awaitLines("pids", 1)
	run.signal(syscall.SIGINT).says("Ctrl-C again").signal(syscall.SIGINT).exits(130)
	w.expectNothingLeft(w.pids()[:1])
}

func TestKilledLocalRunLeavesNothing(t *testing.T) {
	w := newWorld(t)
	w.write("web.yaml", webFile)
	run := w.start("run", "--local", "web.yaml")
	w.awaitLines("pids", 2)
	run.signal(syscall.SIGKILL).wait()
	w.awaitDeaths(w.pids())
	w.expectNothingLeft(nil)
}

func TestClosedPipeStopsLocalRun(t *testing.T) {
	w := newWorld(t)
	reader, writer, err := os.Pipe()
	w.must(err)
	run := w.command("run", "--local", "--", "sh", "-c",
		`echo "$$ $PPID" >pids; for i in $(seq 6000); do echo more; sleep 0.1; done`)
	run.cmd.Stdout = writer
	run.start()
	w.must(writer.Close())
	if line, err := bufio.NewReader(reader).ReadString('\n'); line != "more\n" {
		t.Fatalf("read %q, %v\n%s", line, err, run)
	}
	w.must(reader.Close())
	run.exits(130)
	w.expectNothingLeft(w.pids()[:1])
}

func TestLocalRunResumes(t *testing.T) {
	t.Parallel()
	// Slot 2 is cut short by an interrupt, and so runs again. After a kill it is adopted.
	for request, want := range map[syscall.Signal]string{syscall.SIGINT: "0 1 2 2 3", syscall.SIGKILL: "0 1 2 3"} {
		t.Run(request.String(), func(t *testing.T) {
			w := newWorld(t)
			w.write("task.sh", `echo "$TROUPE_SLOT" >>runs
if [ "$TROUPE_SLOT" = 2 ]; then for i in $(seq 1200); do [ -e gate ] && break; sleep 0.1; done; fi
echo "done with $TROUPE_SLOT"
`)
			args := []string{
				"run", "--local", "--data-dir", "data", "--completions", "4", "--concurrency", "1", "--",
				"sh", "task.sh",
			}
			first := w.start(args...).prints("done with 1")
			w.awaitLines("runs", 3)
			first.signal(request).wait()
			w.write("gate", "")

			second := w.run(0, args...).prints("done with 3").says("succeeded: 4 of 4 slots")
			if strings.Contains(second.stdout.String(), "done with 1") {
				t.Errorf("old output was replayed:\n%s", second)
			}
			w.run(0, args...).says("was not run again", "troupe rerun")
			if got := strings.Join(slices.Sorted(slices.Values(w.lines("runs"))), " "); got != want {
				t.Errorf("the slots that ran are %s, want %s", got, want)
			}
		})
	}
}

func TestOutputPassesByteForByte(t *testing.T) {
	w := newWorld(t)
	data := "plain\n\x1b[31mred\x00\xff\r\n\n" + strings.Repeat("long ", 100_000) + "\nlast\n"
	w.write("data", data)
	if run := w.run(0, "run", "--local", "--", "cat", "data"); run.stdout.String() != data {
		t.Errorf("the output has %d bytes, and differs from the %d written", len(run.stdout.String()), len(data))
	}
	w.expectNothingLeft(nil)
}
