package blobstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/blob/replica"
	"github.com/troupe/troupe/internal/filetree"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/scheduler/collect"
)

const (
	// A round comes after roundInterval, or after retryInterval if the last was not complete or the disk is low.
	roundInterval = 5 * time.Minute
	retryInterval = time.Minute
	// minPause spaces out the rounds that Wake asks for.
	minPause = time.Second
	// These are longer, since a round reads every manifest and a bucket charges for each request.
	bucketInterval      = 3 * time.Hour
	bucketRetryInterval = 15 * time.Minute
	// maxFailures is how many trees a round tries one by one, when the stores do not answer for them.
	maxFailures = 8
	treesAtOnce = 1024
)

var errNoView = errors.New("the registry cannot be confirmed")

// Wake starts a round of upkeep soon, as when the servers have changed.
func (s *Store) Wake() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Maintain makes rounds of upkeep until ctx ends.
func (s *Store) Maintain(ctx context.Context) {
	var bucketDue time.Time
	var warned string
	for {
		withBucket := s.client != nil && s.leads() && time.Now().After(bucketDue)
		err := s.round(ctx, withBucket)
		if withBucket && err == nil {
			bucketDue = time.Now().Add(bucketInterval)
		} else if withBucket {
			bucketDue = time.Now().Add(bucketRetryInterval)
		}
		// A server without a quorum says so elsewhere.
		if err != nil && ctx.Err() == nil && !errors.Is(err, errNoView) && err.Error() != warned {
			warned = err.Error()
			s.config.Logger.Warn("the upkeep of stored files is not complete", "reason", err)
		}
		pause := roundInterval
		if err != nil || s.disk.Low() {
			pause = retryInterval
		}
		select {
		case <-time.After(pause):
		case <-s.wake:
		case <-ctx.Done():
		}
		if !retry.Sleep(ctx, minPause) {
			return
		}
	}
}

// leads decides only who looks after a bucket. It would do no harm if two servers did.
func (s *Store) leads() bool { return s.config.Registry.Snapshot().Meta().GetWriter() == s.config.Key }

// withOwnBudget bounds the memory of work that no caller pays for.
func withOwnBudget(ctx context.Context) context.Context {
	return blob.WithBudget(ctx, semaphore.NewWeighted(2*blob.MaxSize))
}

// round deletes this server's garbage, and then fetches the blobs that it should have and lacks.
func (s *Store) round(ctx context.Context, withBucket bool) error {
	ctx = withOwnBudget(ctx)
	if s.damaged.Swap(false) {
		// Damage seldom comes alone, and a blob that is known to be lost can be mended.
		if err := s.disk.Scrub(ctx); err != nil {
			return err
		}
	}
	at := s.config.Disk.Now()
	snapshot, err := s.config.Registry.CurrentSnapshot(ctx)
	if err != nil {
		return errNoView
	}
	group := s.group(snapshot, "")
	var backend blob.Backend = s.disk
	wait := collect.Wait
	switch {
	case s.client != nil:
		backend = s.bucketStore(snapshot)
		if err := s.moveToBucket(ctx, backend); err != nil || !withBucket {
			return err
		}
	case s.disk.Low():
		wait = collect.ShortWait
	}

	view := collect.ViewOf(snapshot, at)
	needed, unreadable := neededBlobs(ctx, group, view.Trees)
	if unreadable != nil {
		unreadable = fmt.Errorf("no files are deleted while a list of files cannot be read: %w", unreadable)
	}
	verdicts := make(map[collect.Verdict][]blob.ID)
	err = backend.List(ctx, func(entry blob.Entry) {
		_, isNeeded := needed[entry.ID]
		delete(needed, entry.ID)
		if verdict := view.Decide(entry, isNeeded, wait); verdict != collect.Keep {
			verdicts[verdict] = append(verdicts[verdict], entry.ID)
		}
	})
	if err != nil {
		return err
	}
	damaged, err := backend.Missing(ctx, verdicts[collect.Unmark])
	for _, id := range damaged {
		needed[id] = 0
	}
	if err == nil && unreadable == nil {
		err = errors.Join(
			backend.Delete(ctx, verdicts[collect.Delete], view.Cutoff(wait)),
			backend.Mark(ctx, verdicts[collect.Mark]),
		)
	}
	return errors.Join(err, s.catchUp(ctx, group, needed), unreadable)
}

// neededBlobs returns the blobs of some trees, each with a number that rises in the order of the files. After an error
// it has all that it could find.
func neededBlobs(ctx context.Context, store blob.Store, trees []blob.ID) (needed map[blob.ID]int, first error) {
	needed = make(map[blob.ID]int)
	add := func(id blob.ID) {
		if _, known := needed[id]; !known {
			needed[id] = len(needed)
		}
	}
	failures := 0
	for batch := range slices.Chunk(trees, treesAtOnce) {
		if filetree.Blobs(ctx, store, batch, add) == nil {
			continue
		}
		for _, tree := range batch {
			err := filetree.Blobs(ctx, store, []blob.ID{tree}, add)
			first = cmp.Or(first, err)
			if err != nil && !errors.Is(err, blob.ErrGone) && !errors.Is(err, filetree.ErrUnfit) {
				failures++
			}
			if failures == maxFailures {
				return needed, err
			}
		}
	}
	return needed, first
}

func (s *Store) catchUp(ctx context.Context, group replica.Group, lacking map[blob.ID]int) error {
	if len(lacking) == 0 {
		return nil
	}
	// Blobs that were sent together lie together, and a server that has one has the next.
	ids := slices.SortedFunc(maps.Keys(lacking), func(a, b blob.ID) int { return cmp.Compare(lacking[a], lacking[b]) })
	notFound, err := group.CatchUp(ctx, ids)
	switch {
	case err != nil:
		return fmt.Errorf("copy files from the other servers: %w", err)
	case len(notFound) > 0:
		return fmt.Errorf("no copy was found of %s, such as %s; if every server is up, they are lost: %s",
			units.Count(len(notFound), "blob"), notFound[0], remedy)
	}
	s.config.Logger.Info("caught up with the stored files", "blobs", len(ids))
	return nil
}

// moveToBucket empties the disk of a server that has been given a bucket.
func (s *Store) moveToBucket(ctx context.Context, bucket blob.Store) error {
	if s.disk.Empty() {
		return nil
	}
	ids, err := list(ctx, s.disk)
	if err != nil {
		return err
	}
	route := replica.Group{
		Voters:  []replica.Member{{Name: "the bucket", Store: bucket}},
		Sources: []replica.Member{{Name: "the disk", Store: s.disk}},
	}
	left, err := route.CatchUp(ctx, ids)
	if err != nil {
		return fmt.Errorf("move files to the bucket: %w", err)
	}
	moved := blob.Without(ids, left)
	if err := s.disk.Mark(ctx, moved); err != nil {
		return err
	}
	s.config.Logger.Info("moved the stored files from the disk to the bucket", "blobs", len(moved))
	return s.disk.Delete(ctx, moved, s.config.Disk.Now().Add(time.Second))
}

func list(ctx context.Context, backend blob.Backend) (ids []blob.ID, _ error) {
	err := backend.List(ctx, func(entry blob.Entry) { ids = append(ids, entry.ID) })
	return ids, err
}
