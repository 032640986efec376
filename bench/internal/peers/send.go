//go:build linux

package peers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/troupe/troupe/bench/internal/lab"
	"github.com/troupe/troupe/messages"
)

const (
	// The files that are sent are one large one, and small ones of up to smallBytes in directories of a hundred.
	sendBytes, sendFiles, smallBytes = 1 << 30, 10_000, 8 << 10
	sendNodes                        = 2

	// sumScript prints one line that stands for all the files and their names.
	sumScript = "find data -type f | LC_ALL=C sort | xargs cksum | cksum"
	// tarScript is what a user would do with ssh, less ssh.
	tarScript = `tar c data | tar x -C "$1/a" & first=$!; tar c data | tar x -C "$1/b" && wait $first`
)

// sending is the files of the benchmark, in the directory "data".
type sending struct {
	dir string
	// sum is what sumScript prints for them.
	sum string
}

// sendRows times a job that gets the files on each of two nodes, and then another that gets the same files.
func sendRows(name string, largeBytes, smallFiles int) func(context.Context, *lab.Lab) ([]lab.Row, error) {
	return func(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
		s := &sending{dir: l.Dir}
		if err := s.write(ctx, l.Size(largeBytes, largeBytes>>10), l.Size(smallFiles, smallFiles/100)); err != nil {
			return nil, err
		}
		var unchanged []float64
		troupe := func(ctx context.Context, _ int) (took float64, err error) {
			err = l.InSublab(func(l *lab.Lab) error {
				times, err := s.troupe(ctx, l)
				took, unchanged = times[0], append(unchanged, times[1])
				return err
			})
			return took, err
		}
		tar := func(ctx context.Context, _ int) (took float64, err error) {
			err = l.InSublab(func(l *lab.Lab) error {
				took, err = s.tar(ctx, l)
				return err
			})
			return took, err
		}
		rows, err := inTurns(ctx, l, name, troupe, tar)
		if err != nil {
			return nil, err
		}
		return append(rows, column{name + "_unchanged", "ms", median}.row(l, unchanged, nil)), nil
	}
}

func (s *sending) write(ctx context.Context, largeBytes, smallFiles int) (err error) {
	noise := rand.NewChaCha8([32]byte{})
	write := func(name string, size int) error {
		path := filepath.Join(s.dir, "data", name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		file, err := os.Create(path)
		if err != nil {
			return err
		}
		_, err = io.CopyN(file, noise, int64(size))
		return errors.Join(err, file.Close())
	}
	err = write("large", largeBytes)
	for i := 0; i < smallFiles && err == nil; i++ {
		err = write(fmt.Sprintf("%02d/%05d", i/100, i), 1+int(noise.Uint64()%smallBytes))
	}
	if err == nil {
		s.sum, err = sumOf(ctx, s.dir)
	}
	return err
}

// levelMemory lets each side start with the machine in the same state. Neither pays for writing out what the other left
// in memory. And neither gains from memory that was freed a moment ago: a virtual machine gives that back to its host
// within seconds, and takes several times as long to fill it afterwards.
func levelMemory(ctx context.Context, l *lab.Lab) error {
	syscall.Sync()
	return rest(ctx, l, 10*time.Second)
}

func sumOf(ctx context.Context, dir string) (string, error) {
	command := exec.CommandContext(ctx, "sh", "-c", sumScript)
	command.Dir = dir
	sum, err := command.Output()
	return string(sum), err
}

func (s *sending) tar(ctx context.Context, l *lab.Lab) (float64, error) {
	nodes := []string{filepath.Join(l.Dir, "a"), filepath.Join(l.Dir, "b")}
	if err := errors.Join(os.Mkdir(nodes[0], 0o755), os.Mkdir(nodes[1], 0o755)); err != nil {
		return 0, err
	}
	command := exec.CommandContext(ctx, "sh", "-c", tarScript, "sh", l.Dir)
	command.Dir = s.dir
	if err := levelMemory(ctx, l); err != nil {
		return 0, err
	}
	took, err := timeCommand(command, io.Discard)
	if err != nil {
		return 0, err
	}
	for _, node := range nodes {
		if sum, err := sumOf(ctx, node); err != nil || sum != s.sum {
			return 0, errors.Join(err, errors.New("tar's copy differs"))
		}
	}
	return took, nil
}

// troupe returns the times of the first job and of the second. The cluster and the client's cache are new.
func (s *sending) troupe(ctx context.Context, l *lab.Lab) (times [2]float64, err error) {
	t := &troupe{lab: l}
	if err := t.startNodes(ctx, sendNodes); err != nil {
		return times, err
	}
	run := func(job, script string, stdout io.Writer) (float64, error) {
		const format = "troupe: 1\njobs:\n  %s: {global: true, inputs: [data], command: %q}\n"
		command := exec.CommandContext(ctx, l.Troupe, "run", t.configFlag(), "--no-prefix", "-")
		command.Dir, command.Stdin = s.dir, strings.NewReader(fmt.Sprintf(format, job, script))
		command.Env = append(os.Environ(), "XDG_CACHE_HOME="+filepath.Join(l.Dir, "cache"))
		syscall.Sync()
		return timeCommand(command, stdout)
	}
	if err := levelMemory(ctx, l); err != nil {
		return times, err
	}
	for i, job := range []string{"first", "second"} {
		times[i], err = run(job, "test -f data/large", io.Discard)
		if err != nil {
			return times, err
		}
	}
	var sums strings.Builder
	if _, err := run("check", sumScript, &sums); err != nil {
		return times, err
	}
	if sums.String() != strings.Repeat(s.sum, sendNodes) {
		return times, fmt.Errorf("the nodes' files have the sums %q, and not %q", &sums, s.sum)
	}
	return times, nil
}

// startNodes starts a server and several agents, and waits for those to be ready.
func (t *troupe) startNodes(ctx context.Context, count int) error {
	if _, err := t.StartServers(ctx, 1); err != nil {
		return err
	}
	token, err := t.servers[0].JoinToken(ctx, messages.Role_ROLE_AGENT)
	for i := 0; i < count && err == nil; i++ {
		name := fmt.Sprint("agent", i)
		command := exec.Command(t.Program(), "agent", "--name", name, "--data-dir", filepath.Join(t.lab.Dir, name))
		command.Env = append(os.Environ(), "TROUPE_JOIN="+token)
		_, err = t.lab.Start(name, command)
	}
	if err != nil {
		return err
	}
	return lab.Until(ctx, pollTime, "the agents", func() (bool, error) {
		listing, err := t.servers[0].ListNodes(ctx, &messages.ListNodesRequest{})
		ready := slices.DeleteFunc(listing.GetNodes(), func(node *messages.NodeInfo) bool {
			return node.State != messages.NodeState_NODE_STATE_READY
		})
		return len(ready) == count, err
	})
}
