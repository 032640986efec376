package blobstore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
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
	// handOverWait leaves enough of a request's time for the removal itself.
	handOverWait = 5 * time.Second
)

// HandOver is called before another server is removed. It returns nil once the rest have all the blobs that that one
// has, or if it does not answer: then nothing can be had from it anyway. If copying takes long it goes on in the
// background, and the error is retryable.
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
	leaving := servers[i]
	done := s.handOvers.DoChan(key, func() (any, error) {
		copies := s.connect(leaving.Address)
		if !worthAsking(s.ctx, copies, snapshot) {
			return nil, s.ctx.Err()
		}
		return nil, takeOver(withOwnBudget(s.ctx), copies, s.group(snapshot, key))
	})
	select {
	case result := <-done:
		if result.Err == nil {
			return nil
		}
		return messages.Failf(messages.FailureCode_FAILURE_CODE_CONFLICT,
			"%s has files that the other servers must have first: %v; mend that, or stop it to remove it without them",
			leaving.Name, result.Err)
	case <-time.After(handOverWait):
		return messages.Failf(messages.FailureCode_FAILURE_CODE_OVERLOADED,
			"the other servers are still copying the files of %s: try again when they have them", leaving.Name)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// takeOver brings every blob of a server into a store, whether or not anything refers to it yet.
func takeOver(ctx context.Context, leaving peer, rest blob.Store) error {
	ids, err := leaving.List(ctx)
	if err != nil {
		return err
	}
	for batch := range slices.Chunk(ids, blob.BatchSize) {
		missing, err := rest.Missing(ctx, batch)
		if err == nil {
			err = blob.CopyAll(ctx, leaving, missing, rest.Put)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// worthAsking reports whether a server is up, and of a release that stores blobs. One that is up and refuses, as when
// it is starting, holds up its removal only in a cluster that has files.
func worthAsking(ctx context.Context, server peer, snapshot *registry.Snapshot) bool {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	_, err := server.Missing(ctx, []blob.ID{{}})
	_, refused := errors.AsType[*messages.Failure](err)
	return err == nil || refused && len(collect.ViewOf(snapshot, time.Time{}).Trees) > 0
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
