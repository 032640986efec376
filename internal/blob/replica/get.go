package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/blob"
)

// lookAhead is the most blobs that one call fetches from another server.
const lookAhead = 1024

// Get implements blob.Store. Its error is blob.ErrGone only if every member has said so.
func (g Group) Get(ctx context.Context, ids []blob.ID, use func(blob.Blob) error) error {
	near := g.Voters[0]
	var useErr error
	deliver := func(b blob.Blob) error {
		if useErr = use(b); useErr == nil {
			ids = ids[1:]
		}
		return useErr
	}
	mendAndDeliver := func(ctx context.Context, batch []blob.Blob) error {
		_ = near.Put(ctx, batch) // The caller gets its blobs even if this server is full.
		for _, b := range batch {
			if err := deliver(b); err != nil {
				return err
			}
		}
		return nil
	}
	others := g.others()
	for len(ids) > 0 {
		nearErr := near.Get(ctx, ids, deliver)
		if nearErr == nil || useErr != nil || ctx.Err() != nil {
			return nearErr
		}
		run := ids[:min(len(ids), lookAhead)]
		if errors.Is(nearErr, blob.ErrGone) && len(others.members) > 0 {
			run = absentRun(ctx, near, run)
		}
		copied, failures := others.fetch(ctx, run, mendAndDeliver)
		switch {
		case useErr != nil:
			return useErr
		case ctx.Err() != nil:
			return ctx.Err()
		case copied > 0:
			continue
		case !errors.Is(nearErr, blob.ErrGone):
			failures = slices.Insert(failures, 0, fmt.Sprintf("%s: %v", near.Name, nearErr))
		case len(failures) == 0:
			return blob.Gone(ids[0])
		}
		return fmt.Errorf("no copy of blob %s can be read now; %s", ids[0], strings.Join(failures, "; "))
	}
	return nil
}

// absentRun returns the first of the blobs, which a member lacks, and those directly after it that it lacks too.
func absentRun(ctx context.Context, member Member, ids []blob.ID) []blob.ID {
	absent, _ := member.Missing(ctx, ids[1:]) // After an error, the run is one blob.
	length := 1
	for length <= len(absent) && absent[length-1] == ids[length] {
		length++
	}
	return ids[:length]
}

// CatchUp copies blobs to the first voter from wherever they are. It returns those of which it found no copy.
func (g Group) CatchUp(ctx context.Context, ids []blob.ID) (notFound []blob.ID, _ error) {
	near := g.Voters[0]
	var putErr error
	put := func(ctx context.Context, batch []blob.Blob) error {
		putErr = near.Put(ctx, batch)
		return putErr
	}
	others := g.others()
	for batch := range slices.Chunk(ids, lookAhead) {
		absent, err := near.Missing(ctx, batch)
		for err == nil && len(absent) > 0 {
			copied, _ := others.fetch(ctx, absent, put)
			if copied == 0 {
				notFound = append(notFound, absent[0])
				copied++
			}
			absent = absent[copied:]
			err = errors.Join(putErr, ctx.Err())
		}
		if err != nil {
			return nil, err
		}
	}
	return notFound, nil
}

// fetcher gets blobs from other members during one call. It asks none again that has failed to answer.
type fetcher struct {
	members  []Member
	failures []string
}

func (g Group) others() *fetcher { return &fetcher{members: slices.Concat(g.Voters[1:], g.Sources)} }

// fetch passes to put the first blob, and as many after it as the same member has. If it finds none, it returns what
// went wrong with the members that did not say that they lack it.
func (f *fetcher) fetch(
	ctx context.Context, ids []blob.ID, put func(context.Context, []blob.Blob) error,
) (copied int, failures []string) {
	var putErr error
	for i := 0; i < len(f.members) && copied == 0 && putErr == nil; {
		member := f.members[i]
		var err error
		copied, err = blob.Copy(ctx, member, ids, func(ctx context.Context, batch []blob.Blob) error {
			putErr = put(ctx, batch)
			return putErr
		})
		if err == nil || copied > 0 || errors.Is(err, blob.ErrGone) {
			i++
			continue
		}
		f.failures = append(f.failures, fmt.Sprintf("%s: %v", member.Name, err))
		f.members = slices.Delete(f.members, i, i+1)
	}
	return copied, slices.Clone(f.failures)
}
