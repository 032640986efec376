package blobstore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/blob/blobhttp"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/scheduler/collect"
)

// List names the blobs that Own has for the same caller.
func (s *Store) List(ctx context.Context, location string) ([]blob.ID, error) {
	ids, err := list(ctx, s.disk)
	switch {
	case err != nil || s.client == nil || location == s.location:
		return ids, err
	case !s.serving.Load():
		return nil, errStarting
	}
	more, err := list(ctx, s.bucketStore(s.config.Registry.Snapshot()))
	return append(ids, more...), err
}

const (
	// answerTime is how long a server that is to be removed gets to show that it is up.
	answerTime = 2 * time.Second
	// handOverTime leaves enough of a request's time for the removal itself.
	handOverTime = 8 * time.Second
)

// HandOver is called before another server is removed. It returns nil once the rest have all the blobs that that one
// has, or if it does not answer: then nothing can be had from it anyway. If copying takes long, it refuses, and the
// next call goes on from there.
func (s *Store) HandOver(ctx context.Context, key string) error {
	if !s.serving.Load() {
		return errStarting
	}
	snapshot := s.config.Registry.Snapshot()
	servers := snapshot.Servers()
	i := slices.IndexFunc(servers, func(server *plumbing.Server) bool { return server.Key == key && server.Voter })
	if i < 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(withOwnBudget(ctx), handOverTime)
	defer cancel()
	leaving := s.peers.Peer(servers[i].Address, s.location)
	if !answers(ctx, leaving) {
		return nil
	}
	refuse := func(reason error) error {
		s.Wake()
		return messages.Failf(messages.FailureCode_FAILURE_CODE_CONFLICT,
			"%s has files that the other servers need first: %v; try again, or stop it to remove it without them",
			servers[i].Name, reason)
	}
	ids, err := leaving.List(ctx)
	if err != nil {
		return refuse(err)
	}
	rest := s.group(snapshot, key)
	for batch := range slices.Chunk(ids, blob.BatchSize) {
		missing, err := rest.Missing(ctx, batch)
		if err == nil && len(missing) > 0 {
			// This gives the reason, which Missing does not.
			_, err = blob.Copy(ctx, leaving, missing, rest.Put)
		}
		if ctx.Err() != nil {
			err = errors.New("they are still copying")
		}
		if err != nil {
			return refuse(err)
		}
	}
	return nil
}

// answers reports whether a server is up, and of a release that stores blobs.
func answers(ctx context.Context, server *blobhttp.Client) bool {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	_, err := server.Missing(ctx, []blob.ID{{}})
	_, refused := errors.AsType[*messages.Failure](err)
	return err == nil || refused
}

// CheckWhole is called before Serve, by a server that is leaving a bucket. It returns an error unless the server's new
// place has every blob that is needed.
func (s *Store) CheckWhole(ctx context.Context) error {
	ctx = withOwnBudget(ctx)
	snapshot, err := s.config.Registry.CurrentSnapshot(ctx)
	if err != nil {
		return err
	}
	// Another server may have the old bucket still, and then the blobs are copied from there.
	group := s.group(snapshot, "")
	needed, err := neededBlobs(ctx, group, collect.ViewOf(snapshot, time.Time{}).Trees)
	if err != nil {
		return err
	}
	notFound, err := group.CatchUp(ctx, slices.Collect(maps.Keys(needed)))
	if len(notFound) > 0 {
		return fmt.Errorf("it lacks %s, such as %s", units.Count(len(notFound), "blob"), notFound[0])
	}
	return err
}
