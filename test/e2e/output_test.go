package e2e

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
)

var (
	outputTasks = flag.Int("output-tasks", 300, "how many tasks print a line of 20 KB")
	outputLines = flag.Int("output-lines", 5_000_000, "how many lines one task prints; 226000000 are over 2 GiB")
)

// numbers returns the lines of seq.
func numbers(count int) string {
	var text strings.Builder
	for n := range count {
		fmt.Fprintln(&text, n+1)
	}
	return text.String()
}

func sortedLines(text string) []string { return slices.Sorted(strings.Lines(text)) }

// startIntoPipe starts troupe with its standard output in a pipe, which nobody reads yet.
func (w *world) startIntoPipe(args ...string) (*process, *os.File) {
	reader, writer, err := os.Pipe()
	w.must(err)
	defer writer.Close()
	p := w.command(args...)
	p.cmd.Stdout = writer
	return p.start(), reader
}

// startInto starts troupe with its standard output in a file. The mode is O_TRUNC for >, and O_APPEND for >>.
func (w *world) startInto(name string, mode int, args ...string) *process {
	file, err := os.OpenFile(w.path(name), os.O_WRONLY|os.O_CREATE|mode, 0o600)
	w.must(err)
	defer file.Close()
	p := w.command(args...)
	p.cmd.Stdout = file
	return p.start()
}

// digest reads to the end, and describes what it has read.
func (w *world) digest(from io.ReadCloser) string {
	defer from.Close()
	hash := sha256.New()
	size, err := io.Copy(hash, from)
	w.must(err)
	return fmt.Sprintf("%d bytes with the hash %x", size, hash.Sum(nil))
}

// expectOutputOf checks that a pipe has exactly what a shell script prints, and that its writer succeeds.
func (w *world) expectOutputOf(script string, p *process, pipe *os.File) {
	got := w.digest(pipe)
	p.exits(0)
	reference := exec.Command("sh", "-c", script)
	output, err := reference.StdoutPipe()
	w.must(err)
	w.must(reference.Start())
	if want := w.digest(output); reference.Wait() != nil || got != want {
		w.fail("got %s, want %s\n%s", got, want, p)
	}
}

// awaitSuccess waits for as long as the job makes progress.
func (c *cluster) awaitSuccess(job string) {
	for seen := (status{Succeeded: -1}); seen.State != "succeeded"; {
		before := seen.Succeeded
		all := awaitLook(c, "progress of "+job, func(all []status) bool {
			return slices.ContainsFunc(all, func(s status) bool {
				return s.Name == job && (s.Succeeded > before || s.State == "succeeded")
			})
		}, "status")
		seen = all[slices.IndexFunc(all, func(s status) bool { return s.Name == job })]
	}
}

func TestAllOutputWaitsForAReaderThatPausesAndOutlastsARestart(t *testing.T) {
	c := newCluster(t)
	c.addAgents("a1", "a2")
	c.write("items", numbers(*outputTasks))
	const wide = `%020000d\n`
	flood := fmt.Sprint("seq ", *outputLines)
	one, onePipe := c.startIntoPipe("run", "--name", "one", "--", "sh", "-c", flood)
	many, manyPipe := c.startIntoPipe("run", "--name", "many", "--each", "items", "-k", "--", "printf", wide, "{}")
	c.awaitSuccess("one")
	c.awaitSuccess("many")
	c.expectOutputOf(flood, one, onePipe)
	c.expectOutputOf(fmt.Sprintf("seq %d | xargs printf '%s'", *outputTasks, wide), many, manyPipe)
	for _, p := range []*process{one, many} {
		t.Logf("%s had at most %d KiB", p.cmd.Args[3], p.cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
	}

	c.kill("s1", "a1", "a2")
	c.restart("s1", "a1", "a2")
	c.awaitNodes("ready", "a1", "a2")
	slot, slotPipe := c.startIntoPipe("logs", "many", "--slot", "17", "--no-prefix")
	c.expectOutputOf(fmt.Sprintf("printf '%s' 18", wide), slot, slotPipe)
	again, againPipe := c.startIntoPipe("logs", "one", "--no-prefix")
	c.expectOutputOf(flood, again, againPipe)
}

// gatedEcho prints each item. Those above 20 wait for the file "open".
func gatedEcho(w *world, flags ...string) []string {
	w.write("items", numbers(40))
	script := `while [ $0 -gt 20 ] && [ ! -e "$1" ]; do sleep 0.05; done; echo $0`
	return slices.Concat([]string{"run", "--name", "echo", "--each", "items", "--concurrency", "4"}, flags,
		[]string{"--", "sh", "-c", script, "{}", w.path("open")})
}

func TestAKilledLocalRunPrintsTheRestWhenItIsRepeated(t *testing.T) {
	for name, test := range map[string]struct {
		format, second string
		mode           int
	}{
		"appended in order": {"--keep-order", "out", os.O_APPEND},
		"appended by line":  {"--line-buffer", "out", os.O_APPEND},
		"written anew":      {"--no-prefix", "out", os.O_TRUNC},
		"to another file":   {"--no-prefix", "rest", os.O_TRUNC},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			args := gatedEcho(w, "--local", "--data-dir", "state", test.format)
			first := w.startInto("out", test.mode, args...)
			w.awaitLines("out", 20)
			first.signal(syscall.SIGKILL).wait()
			// The tasks that it has left end while nobody reads.
			w.write("open", "")
			w.startInto(test.second, test.mode, args...).exits(0)

			got := strings.Join(slices.Concat(w.lines("out"), w.lines("rest")), "\n") + "\n"
			inOrder := got == numbers(40) || test.format != "--keep-order"
			if !slices.Equal(sortedLines(got), sortedLines(numbers(40))) || !inOrder {
				w.fail("got\n%s", got)
			}
		})
	}
}

func TestARunOnAClusterPrintsTheRestAfterAnInterruption(t *testing.T) {
	c := newCluster(t)
	c.addAgents("a1")
	args := gatedEcho(c.world, "-k")
	first := c.start(args...).prints("\n20\n").signal(syscall.SIGINT).exits(130)
	c.write("open", "")
	c.awaitSuccess("echo")
	second := c.run(0, args...).says("left out what an earlier run printed of 20 slots")
	if got := first.stdout.String() + second.stdout.String(); got != numbers(40) {
		c.fail("got\n%s", got)
	}
}

func TestOutputThatWentWithItsNodeIsAnErrorThatNamesIt(t *testing.T) {
	c := newCluster(t)
	c.addAgents("a1")
	args := []string{"run", "--name", "say", "--completions", "3"}
	command := []string{"--", "echo", "hello"}
	c.run(0, slices.Concat(args, []string{"-q"}, command)...)
	c.run(0, "node", "rm", "a1")
	lost := c.run(1, slices.Concat(args, command)...)
	lost.says("say: the output of 3 slots (0-2) is missing: node a1 was removed", "troupe rerun say --slot 0-2")

	c.addAgents("a2")
	c.run(0, "rerun", "say", "--slot", "0-2")
	if got := c.run(0, slices.Concat(args, []string{"--no-prefix"}, command)...).stdout.String(); got != "hello\nhello\nhello\n" {
		c.fail("got %q", got)
	}
}

func TestWithoutAPrefixEachTasksBytesAreExactAndOfItsLastAttempt(t *testing.T) {
	w := newWorld(t)
	w.write("items", "a\nb\nc\n")
	var want []string
	for _, name := range []string{"a", "b", "c"} {
		// A line that is too long to be held, and then much that compresses into every byte there is.
		want = append(want, strings.Repeat(name, 2<<20)+"\n"+numbers(50_000))
		w.write(name, want[len(want)-1])
	}
	local := []string{"run", "--local", "--each", "items", "--concurrency", "3"}
	const failsOnce = `[ -e $0.tried ] || { touch $0.tried; echo junk; exit 1; }; gzip -c $0`
	zipped := w.run(0, append(local, "--no-prefix", "--retries", "1", "--", "sh", "-c", failsOnce, "{}")...)
	zipped.says("of CPU time")

	stream := bytes.NewReader([]byte(zipped.stdout.String()))
	var members []string
	for stream.Len() > 0 {
		member, err := gzip.NewReader(stream)
		w.must(err)
		member.Multistream(false)
		text, err := io.ReadAll(member)
		w.must(err)
		members = append(members, string(text))
	}
	if slices.Sort(members); !slices.Equal(members, want) {
		t.Errorf("the output has %d members, which are not the three files", len(members))
	}

	mixed := w.run(0, append(local, "--line-buffer", "--", "cat", "{}")...).stdout.String()
	if !slices.Equal(sortedLines(mixed), sortedLines(strings.Join(want, ""))) {
		t.Errorf("--line-buffer printed %d bytes, which are not the files' lines", len(mixed))
	}
}
