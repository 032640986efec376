// Package replica makes one blob store of the stores of several servers.
//
// Any server takes any call. Blobs never change, so the servers need agree on nothing but who they are: a blob is
// stored once a majority has it, and any one copy will do for reading.
package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/blob"
)

const (
	// Once a majority has answered, the others get as long again as that took, and at least minLinger.
	minLinger = 50 * time.Millisecond
	// mendTime is how long Missing spends on copying blobs that too few servers have.
	mendTime = 20 * time.Second
)

// Member is the store of one server.
type Member struct {
	// Name is what an error calls it, as in "the server a".
	Name string
	blob.Store
}

// Group is a blob.Store, as one server sees it at one moment.
type Group struct {
	// Voters are the stores of which a majority must have a blob. The first is the nearest, and Get mends it.
	Voters []Member
	// Sources are further stores that may have a copy. They are only read.
	Sources []Member
}

func (g Group) majority() int { return len(g.Voters)/2 + 1 }

// answer is what one voter made of a call.
type answer struct {
	voter   int
	missing []blob.ID
	err     error
}

// poll calls every voter at once, and returns once all calls have ended. When a majority has answered, it gives the
// others a little longer. They may catch up later.
func (g Group) poll(ctx context.Context, call func(context.Context, Member) ([]blob.ID, error)) ([]answer, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	began := time.Now()
	answers := make(chan answer)
	for i, voter := range g.Voters {
		go func() {
			missing, err := call(ctx, voter)
			answers <- answer{i, missing, err}
		}()
	}
	var good []answer
	failures := make([]error, len(g.Voters))
	for range g.Voters {
		a := <-answers
		if failures[a.voter] = a.err; a.err != nil {
			continue
		}
		if good = append(good, a); len(good) == g.majority() {
			linger := time.AfterFunc(max(time.Since(began), minLinger), cancel)
			defer linger.Stop()
		}
	}
	if len(good) < g.majority() {
		return nil, g.noMajority(failures)
	}
	return good, nil
}

// noMajority returns an error that is blob.ErrFull only if the voters that are not full are too few.
func (g Group) noMajority(failures []error) error {
	if len(g.Voters) == 1 {
		return fmt.Errorf("%s: %w", g.Voters[0].Name, failures[0])
	}
	var reasons []string
	notFull := len(g.Voters)
	for i, err := range failures {
		if errors.Is(err, blob.ErrFull) {
			notFull--
		}
		if err != nil {
			reasons = append(reasons, g.Voters[i].Name+": "+strings.TrimPrefix(err.Error(), blob.ErrFull.Error()+": "))
		}
	}
	text := fmt.Sprintf("files must reach %d of the %d servers; %s",
		g.majority(), len(g.Voters), strings.Join(reasons, "; "))
	if notFull < g.majority() {
		return fmt.Errorf("%w: %s", blob.ErrFull, text)
	}
	return errors.New(text)
}

// Put implements blob.Store.
func (g Group) Put(ctx context.Context, blobs []blob.Blob) error {
	_, err := g.poll(ctx, func(ctx context.Context, voter Member) ([]blob.ID, error) {
		return nil, voter.Put(ctx, blobs)
	})
	return err
}

// Missing implements blob.Store. It copies blobs that only some servers have, which saves the caller from sending
// them, and returns those that it could not bring to a majority in time.
func (g Group) Missing(ctx context.Context, ids []blob.ID) ([]blob.ID, error) {
	answers, err := g.poll(ctx, func(ctx context.Context, voter Member) ([]blob.ID, error) {
		return voter.Missing(ctx, ids)
	})
	if err != nil {
		return nil, err
	}
	lacking := make(map[blob.ID]int)
	for _, a := range answers {
		for _, id := range unique(a.missing) {
			lacking[id]++
		}
	}
	missing := slices.DeleteFunc(slices.Clone(ids), func(id blob.ID) bool {
		return len(answers)-lacking[id] >= g.majority()
	})

	// Whatever goes wrong from here on leaves a blob missing, and the caller then meets the error in Put.
	ctx, cancel := context.WithTimeout(ctx, mendTime)
	defer cancel()
	for _, a := range answers {
		missing = g.spread(ctx, g.Voters[a.voter], missing, a.missing)
	}
	for _, source := range g.Sources {
		if len(missing) == 0 {
			break
		}
		asking, cancel := context.WithTimeout(ctx, sourceTimeout)
		absent, err := source.Missing(asking, missing)
		cancel()
		if err == nil {
			missing = g.spread(ctx, source, missing, absent)
		}
	}
	return missing, nil
}

// sourceTimeout keeps a source that is down from holding up every upload for long.
const sourceTimeout = time.Second

// spread puts those of the blobs that are not absent from a member, and returns all that it did not put.
func (g Group) spread(ctx context.Context, from Member, ids, absent []blob.ID) []blob.ID {
	if len(ids) == 0 {
		return nil
	}
	held := blob.Without(ids, absent)
	if len(held) == 0 {
		return ids
	}
	copied, _ := blob.Copy(ctx, from, held, g.Put)
	return blob.Without(ids, held[:copied])
}

func unique(ids []blob.ID) []blob.ID {
	return slices.Compact(slices.SortedFunc(slices.Values(ids), blob.ID.Compare))
}
