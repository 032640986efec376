package supervisor

import (
	"context"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/actorstate/kvstate"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/memory"
)

// No actor may start on an empty copy of its state. So the registry records the ActorState that a host gives its
// servers, and one that has another does not lead. Daemons check their database themselves, before they start.

const (
	listStateTimeout = 10 * time.Second
	moveByRestore    = "to move the state, restore a backup with Backup.Restore or Backup.RestoreTo"
)

// actorStoreName is what the registry records of a store. It is empty for the storage's own.
func actorStoreName(store storage.Storage, state actorstate.Store) string {
	if database, ok := state.(interface{ Instance() string }); ok {
		return database.Instance()
	}
	if _, ofStorage := state.(*kvstate.Store); ofStorage && state != actorstate.Of(store) {
		return "another storage"
	}
	return ""
}

// forgetsState reports whether a host has asked for a registry that may outlast the state of its actors.
func forgetsState(config ServerConfig) bool {
	state, ofStorage := config.ActorState.(*kvstate.Store)
	_, inMemory := config.Storage.(*memory.Store)
	return config.actorStore != "" && ofStorage && state.Volatile() && !inMemory
}

// checkActorStore refuses any store but the one that is recorded, if one is.
func checkActorStore(snapshot *registry.Snapshot, given string) *messages.Failure {
	switch recorded := snapshot.Meta().GetActorStore(); {
	case recorded == "" || recorded == given:
		return nil
	case given == "":
		return wrongActorStore("this cluster keeps actors' state outside its Storage: set the ActorState that it had")
	}
	return wrongActorStore("the ActorState is not the store that has the state of this cluster's actors")
}

func wrongActorStore(text string) *messages.Failure {
	return messages.Failf(messages.FailureCode_FAILURE_CODE_UNREADABLE, "%s; %s", text, moveByRestore)
}

// snapshotForState is CurrentSnapshot for a request that goes on to use the store. A follower may have the wrong one.
func (s *Server) snapshotForState(ctx context.Context) (*registry.Snapshot, error) {
	snapshot, err := s.CurrentSnapshot(ctx)
	if err != nil {
		return nil, err
	}
	if failure := checkActorStore(snapshot, s.actorStore); failure != nil {
		return nil, failure
	}
	return snapshot, nil
}

// settleActorStore has the leader serve once the registry records its store, or else gives up the lead.
func (l *leader) settleActorStore(c *kit.Context) {
	settled := func(failure *messages.Failure) {
		if failure != nil {
			c.Log().Warn("cannot lead", "error", failure)
			c.Send(c.Parent(), &plumbing.Aborted{Failure: failure})
			return
		}
		l.serve(c)
	}
	snapshot, given := l.handle.Snapshot(), l.config.actorStore
	if failure := checkActorStore(snapshot, given); failure != nil || snapshot.Meta().GetActorStore() == given {
		settled(failure)
		return
	}
	own := actorstate.Of(l.config.Storage)
	list := func(ctx context.Context) ([]actorstate.Service, error) {
		if own == nil {
			return nil, nil
		}
		return own.Services(ctx)
	}
	kit.Go(c, "list actor state", listStateTimeout, list, func(stored []actorstate.Service, err error) {
		switch {
		case err != nil:
			settled(storeFailure("read", err))
		case slices.ContainsFunc(stored, func(service actorstate.Service) bool { return service.Actors > 0 }):
			settled(wrongActorStore("this cluster has the state of actors in its Storage: leave out the ActorState"))
		default:
			record := &plumbing.Operation{Kind: &plumbing.Operation_RecordActorStore{RecordActorStore: given}}
			l.registry.Submit(c, record, func(outcome *plumbing.Outcome) { settled(outcome.Failure) })
		}
	})
}
