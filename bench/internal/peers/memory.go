//go:build linux

package peers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/troupe/troupe/bench/internal/lab"
)

const settleTime = 5 * time.Second

// node is a server and an agent whose memory can be told apart.
type node struct {
	cluster
	lab    *lab.Lab
	server *lab.Process
	submit lab.Submit
}

// startNode gives the agent its own copy of the binary, as on a machine of its own. PSS would
// otherwise charge it and the server half each for the pages that they share.
func startNode(ctx context.Context, l *lab.Lab, c cluster) (n *node, err error) {
	program := filepath.Join(l.Dir, filepath.Base(c.Program()))
	if err := copyProgram(c.Program(), program); err != nil {
		return nil, err
	}
	n = &node{cluster: c, lab: l}
	n.server, n.submit, err = startPair(ctx, c, program)
	return n, err
}

func copyProgram(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o700)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

// footprint is what the agent and its helpers take, without the tasks themselves.
type footprint struct{ kib, threads, files int64 }

// run starts some work, waits until the given number of tasks are sleeping in total, and returns the footprint once it
// has settled.
func (n *node) run(ctx context.Context, work lab.Work, asleep int) (footprint, error) {
	if err := launch(ctx, n, n.submit, work); err != nil {
		return footprint{}, err
	}
	if err := rest(ctx, n.lab, settleTime); err != nil {
		return footprint{}, err
	}
	return n.footprint(asleep)
}

func (n *node) footprint(asleep int) (total footprint, err error) {
	descendants, err := lab.Descendants()
	if err != nil {
		return total, err
	}
	found := 0
	for _, process := range descendants {
		switch {
		case process.Ended || process.PID == n.server.Process.Pid || process.Program == shouter:
		case process.Program == sleeper:
			found++
		default:
			kib, kibErr := pss(process.PID)
			threads, threadsErr := lab.ProcField(process.PID, "status", "Threads")
			files, filesErr := os.ReadDir(fmt.Sprintf("/proc/%d/fd", process.PID))
			if err := errors.Join(kibErr, threadsErr, filesErr); err != nil {
				return total, err
			}
			total = footprint{total.kib + kib, total.threads + threads, total.files + int64(len(files))}
		}
	}
	if found != asleep {
		return total, fmt.Errorf("%d tasks are asleep, not %d", found, asleep)
	}
	return total, n.server.Alive()
}

func pss(pid int) (kib int64, err error) { return lab.ProcField(pid, "smaps_rollup", "Pss") }

// checkThreads allows for the threads that the Go runtimes of agent and keeper add under any load.
func checkThreads(before, after footprint, tasks int) error {
	if after.threads-before.threads > int64(2*runtime.NumCPU()+16) {
		return fmt.Errorf("threads grow with tasks: %d more took them from %d to %d", tasks, before.threads,
			after.threads)
	}
	return nil
}

func taskMemory(ctx context.Context, l *lab.Lab, c cluster) ([]float64, error) {
	// Nomad has two processes for each task, and 500 tasks would take some 25 GiB.
	tasks := l.Size(20, 2)
	_, ours := c.(*troupe)
	if ours {
		tasks = l.Size(500, 50)
	}
	n, err := startNode(ctx, l, c)
	if err != nil {
		return nil, err
	}
	// The first task brings in what all of them share, such as the keeper.
	before, err := n.run(ctx, sleepers("first", 1), 1)
	if err != nil {
		return nil, err
	}
	after, err := n.run(ctx, sleepers("others", tasks), 1+tasks)
	if err != nil {
		return nil, err
	}
	l.Logf("  %d more tasks: from %d KiB and %d threads to %d and %d", tasks, before.kib, before.threads, after.kib,
		after.threads)
	if ours {
		err = checkThreads(before, after, tasks)
	}
	return []float64{float64(after.kib-before.kib) / float64(tasks)}, err
}

func idleMemory(ctx context.Context, l *lab.Lab, c cluster) ([]float64, error) {
	n, err := startNode(ctx, l, c)
	if err != nil {
		return nil, err
	}
	// One task shows that the pair works, and leaves the keeper running.
	agent, err := n.run(ctx, lab.Work{Name: "once", Argv: []string{shortProgram}, Count: 1, Job: true}, 0)
	if err != nil {
		return nil, err
	}
	server, err := pss(n.server.Process.Pid)
	return []float64{float64(server) / 1024, float64(agent.kib) / 1024}, err
}
