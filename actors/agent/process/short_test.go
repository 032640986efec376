package process_test

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/seats"
	"github.com/troupe/troupe/messages"
)

func withOneSeat(launch driver.Launch) driver.Launch {
	launch.Seats = &plumbing.SeatLimit{Revision: 1, Count: 1}
	return launch
}

func TestATaskThatGetsNoSeatIsReturnedAndCanBeLaunchedAgain(t *testing.T) {
	n := openNode(t)
	wait, open := n.gate()
	holder := n.run(withOneSeat(job(1, wait)))
	if status := n.run(withOneSeat(job(2, "echo ran"))).next(); !seats.IsReturned(status) {
		t.Fatalf("the second task is %v", status)
	}
	n.equal("what the driver knows", n.known(), "1 held")
	open()
	holder.wantEnd(succeeded, "")
	n.run(withOneSeat(job(2, "echo ran"))).wantEnd(succeeded, "")
	n.equal("its output", n.exact(2), "ran\n")
}

func TestTasksThatShareASeatRunOneAtATime(t *testing.T) {
	n := openNode(t)
	script := fmt.Sprintf("mkdir '%s' && rmdir '%[1]s'", filepath.Join(t.TempDir(), "seat"))
	var callers sync.WaitGroup
	for id := range uint64(12) {
		callers.Go(func() {
			statuses := make(chan *messages.TaskStatus, 2)
			for status := seats.Returned(nil); status.State != succeeded; status = <-statuses {
				if status.State.Ended() {
					t.Errorf("a task is %v", status)
					return
				}
				if !seats.IsReturned(status) {
					continue
				}
				report := func(status *messages.TaskStatus) { statuses <- status }
				if err := n.Run(n.ctx, withOneSeat(job(id+1, script)), report); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	callers.Wait()
}

func TestAJobsTaskFindsItsDirectoryAsNewWhateverTheLastDidToItsOwn(t *testing.T) {
	n := openNode(t)
	for i, deed := range []string{"true", "chmod 755 .", "touch .left", "rmdir $PWD", "true"} {
		id := uint64(i + 1)
		n.run(job(id, "ls -A; ls -ld . | cut -c1-10; basename $(pwd -P); "+deed)).wantEnd(succeeded, "")
		n.equal("what it found", n.exact(id), "drwx------\n"+filepath.Base(n.taskDir(id))+"\n")
		if _, err := os.Stat(n.taskDir(id)); (err == nil) != (deed == "touch .left") {
			t.Errorf("its directory after %q: %v", deed, err)
		}
	}
	n.eventually("no spare directory is left", func() bool {
		spares, _ := filepath.Glob(filepath.Join(n.config.Dir, "spare-*"))
		return len(spares) == 0
	})
}
