// Package results fetches the results of jobs into a directory, as DIR/JOB/SLOT.
//
// A slot's directory is filled under a hidden name and then renamed, so it is whole or absent. Its task.json lists
// what was written, by which a later fetch tells its own files from the user's. Nothing else is kept between fetches:
// one that is repeated finds which slots are there already.
package results

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/progress"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/messagesconnect"
)

const (
	// gatherTime lets the results of a running job gather, so that they share their calls.
	gatherTime = 200 * time.Millisecond
	// retryTime is the pause after an error while a job is still running.
	retryTime = 5 * time.Second
	// parallelJobs is how many jobs' results are on their way at once.
	parallelJobs = 2
)

// Client is what a Fetcher needs of the API.
type Client interface {
	messagesconnect.TroupeServiceClient
	Blobs() blob.Store
}

// Fetcher fetches results for one command.
type Fetcher struct {
	// LastChance is for a cluster that ends with the command. What Follow cannot write to the directory then goes to a
	// temporary one.
	LastChance bool

	client Client
	out    *console.Console
	dir    string
	quiet  bool
	turns  chan struct{}

	// slots counts those that are to be fetched, and done those that have been dealt with.
	slots, done atomic.Int64
	// bytes counts what has been written, and foreseen that and what the batches under way have left.
	bytes, foreseen atomic.Int64
	// busySlots and busyBytes are the size of the batches under way.
	busySlots, busyBytes atomic.Int64

	jobs []*job
}

// NewFetcher returns a Fetcher that writes into dir. If it is quiet it shows no progress.
func NewFetcher(client Client, out *console.Console, dir string, quiet bool) *Fetcher {
	return &Fetcher{client: client, out: out, dir: dir, quiet: quiet, turns: make(chan struct{}, parallelJobs)}
}

// Selection is one slot, by its number or by its item as that is stored. The zero value is all slots.
type Selection struct {
	Slot *uint32
	Item string
}

func (s Selection) all() bool { return s.Slot == nil && s.Item == "" }

// Fetch fetches the slots of a job that have finished. It fetches what it can, and then fails unless every selected
// slot has succeeded and is whole in the directory.
func (f *Fetcher) Fetch(ctx context.Context, status *messages.ServiceStatus, only Selection) error {
	j := f.newJob(ctx, status)
	stop := f.showProgress()
	var err error
	if only.all() {
		err = j.catchUp(ctx)
	} else {
		err = j.fetchOne(ctx, only)
	}
	stop()
	if err != nil {
		return err
	}
	j.finish(ctx, only.all())
	return errors.Join(j.problemsError(), j.failedError(), j.unfinishedError(only))
}

// Follow fetches the results of jobs as their slots finish. Once ended is closed, it fetches the rest and returns.
func (f *Fetcher) Follow(ctx context.Context, jobs []*messages.ServiceStatus, ended <-chan struct{}) error {
	errs := make([]error, len(jobs))
	var following sync.WaitGroup
	for i, status := range jobs {
		j := f.newJob(ctx, status)
		f.jobs = append(f.jobs, j)
		following.Go(func() { errs[i] = j.follow(ctx, ended) })
	}
	// Until then the status lines are the jobs'.
	<-ended
	defer f.showProgress()()
	following.Wait()
	return errors.Join(errs...)
}

// Unfinished is for a run that has succeeded. It fails if a job lacked results all the same when Follow returned,
// as it does if someone has just run it again.
func (f *Fetcher) Unfinished() error {
	return errors.Join(view.Map(f.jobs, func(j *job) error { return j.unfinishedError(Selection{}) })...)
}

func (f *Fetcher) showProgress() (stop func()) {
	if f.quiet {
		return func() {}
	}
	began, before := time.Now(), f.bytes.Load()
	return progress.Show(f.out, "fetching", func() (float64, string) {
		slots, done, bytes := f.slots.Load(), f.done.Load(), f.bytes.Load()
		busy := 0.0
		if size := f.busyBytes.Load(); size > 0 {
			busy = float64(f.busySlots.Load()) * (1 - float64(f.foreseen.Load()-bytes)/float64(size))
		}
		return (float64(done) + busy) / float64(max(slots, 1)),
			fmt.Sprintf("%d/%d slots, %s, %s", done, slots, units.Bytes(bytes), progress.Rate(bytes-before, began))
	})
}

// follow is Follow for one job.
func (j *job) follow(ctx context.Context, ended <-chan struct{}) error {
	running, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		<-ended
		cancel()
	}()
	for warned := false; running.Err() == nil && (!j.last.GetEnded() || j.last.More); {
		pause := gatherTime
		page, err := j.client.ListResults(running, j.nextRequest(true))
		if running.Err() != nil {
			break
		}
		if err == nil {
			err = j.fetchPage(ctx, page)
			if err != nil && !warned && ctx.Err() == nil {
				warned = true
				j.out.Err.Warn("the results of " + j.name + " are held up: " + exit.Message(err))
			}
		}
		// The run itself reports a cluster that is away, and a job that has gone.
		if err != nil {
			pause = retryTime
		} else if page.More {
			continue
		}
		select {
		case <-time.After(pause):
		case <-running.Done():
		}
	}
	<-running.Done()

	err := j.fetchRest(ctx)
	if err == nil {
		j.finish(ctx, true)
		err = j.problemsError()
	}
	if err != nil && j.LastChance && ctx.Err() == nil {
		j.rescue(ctx)
	}
	return err
}

// fetchRest begins with the slots that could not be had earlier, which may be there by now.
func (j *job) fetchRest(ctx context.Context) error {
	var again []*messages.SlotResult
	for _, slot := range slices.Sorted(maps.Keys(j.problems)) {
		again = append(again, j.problems[slot].result)
	}
	if err := j.fetchResults(ctx, again); err != nil {
		return err
	}
	return j.catchUp(ctx)
}

// rescue fetches the slots that are not in the job's directory into a temporary one, and says where that is.
func (j *job) rescue(ctx context.Context) {
	wanted := j.dir
	wanted.removePartial(ctx)
	temporary, err := os.MkdirTemp("", "troupe-results-")
	if err == nil {
		j.dir = directory{path: filepath.Join(temporary, j.status.Name)}
		err = j.fetchRest(ctx)
		j.dir.removePartial(ctx)
		j.out.Err.Linef("%s: the results that are not in %s were kept in %s", j.name, wanted.path, j.dir.path)
	}
	if err != nil {
		j.out.Err.Warn("some results of " + j.name + " are lost: " + exit.Message(err))
	}
}
