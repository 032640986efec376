package daemon

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/registrar/storage/postgres"
)

// A cluster keeps the state of its actors in its own store, or in one PostgreSQL database. No actor may start on an
// empty copy of its state, so such a database gets a random ID. A server remembers that ID in daemon.json, and gives it
// in its record. The registry refuses a server whose ID is not that of the others.

// databaseTimeout bounds each question that a starting server has for its database.
const databaseTimeout = 10 * time.Second

// actorDatabase is what a server remembers of its database.
type actorDatabase struct {
	ID string `json:"id"`
	// Place names it for people.
	Place string `json:"place"`
	// InUse is set before any state is stored in it. Until then the server may still be given another, or none.
	InUse bool `json:"in_use,omitempty"`
}

const moveByRestore = "to move the state, use `troupe backup` and `troupe restore`"

// chooseDatabase prepares the connections to the database that the config names, if any. It opens none.
func (s *server) chooseDatabase(before actorDatabase) (err error) {
	switch {
	case s.config.ActorState == "" && before.InUse:
		return fmt.Errorf("this cluster keeps the state of actors in %s: "+
			"give --actor-state or TROUPE_ACTOR_STATE its URL; %s", before.Place, moveByRestore)
	case s.config.ActorState == "":
		return nil
	}
	s.database, err = postgres.New(s.config.ActorState)
	if err != nil {
		return fmt.Errorf("--actor-state: %w", err)
	}
	s.onClose(s.database.Close)
	return nil
}

// identifyDatabase settles the ID in the server's record. Only a database that is new to the server must answer.
func (s *server) identifyDatabase(ctx context.Context) error {
	if s.database == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, databaseTimeout)
	defer cancel()
	before := s.state.get()
	known := before.ActorDatabase
	found, err := s.database.ID(ctx)
	joining := !before.Member && s.config.Join != ""
	switch {
	case errors.Is(err, postgres.ErrUnfit):
		return exit.Usage.Errorf("--actor-state: %w", err)
	case err != nil && !known.InUse:
		return fmt.Errorf("--actor-state: %w", err)
	case err != nil:
		s.log.Warn("actors that have state will wait for their database", "error", err)
		found = known.ID
	case known.InUse && found != known.ID:
		return exit.Usage.Errorf("--actor-state: %s does not have the state of this cluster's actors, "+
			"which was last in %s; %s", s.database, known.Place, moveByRestore)
	case joining && found == "":
		return exit.Usage.Errorf("--actor-state: %s has the state of no cluster: "+
			"give the --actor-state of the other servers, or none if they have none", s.database)
	case found == "":
		found = rand.Text()
	case !joining && found != known.ID:
		return errOtherClusters(s.database)
	}
	s.databaseID = found
	return nil
}

func errOtherClusters(database *postgres.Store) error {
	return exit.Usage.Errorf("--actor-state: %s has the state of another cluster: give an empty one", database)
}

// checkNoStateIsLeft refuses a database for a cluster whose own store has state.
func (s *server) checkNoStateIsLeft(ctx context.Context) error {
	if before := s.state.get(); s.database == nil || before.ActorDatabase.InUse || !before.Registered {
		return nil
	}
	var stored []actorstate.Service
	err := s.await(ctx, noQuorum, func(ctx context.Context) (err error) {
		stored, err = actorstate.Of(s.storage).Services(ctx)
		return err
	})
	if slices.ContainsFunc(stored, func(service actorstate.Service) bool { return service.Actors > 0 }) {
		return exit.Usage.Errorf("--actor-state: this cluster has the state of actors in its own store: "+
			"start without the flag; %s", moveByRestore)
	}
	return err
}

// useDatabase lets actors reach the database, once the registry has accepted it. It makes the tables of a new one.
func (s *server) useDatabase(ctx context.Context) error {
	if s.database == nil {
		return s.state.update(func(now *state) { now.ActorDatabase = actorDatabase{} })
	}
	// A leader of an earlier release accepts any record.
	if failure := s.actors.Snapshot().CheckActorDatabase(s.record()); failure != nil {
		return exit.Usage.Wrap(failure)
	}
	if !s.state.get().ActorDatabase.InUse {
		if err := s.createTables(ctx); err != nil {
			return fmt.Errorf("--actor-state: %w", err)
		}
	}
	if err := s.state.update(func(now *state) { now.ActorDatabase = s.databaseInUse() }); err != nil {
		return err
	}
	s.database.Use(s.databaseID)
	return nil
}

// createTables stores the ID first, so that a start which is cut short can tell that the tables are its own.
func (s *server) createTables(ctx context.Context) error {
	err := s.state.update(func(now *state) {
		now.ActorDatabase = actorDatabase{ID: s.databaseID, Place: s.database.String()}
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, databaseTimeout)
	defer cancel()
	return s.database.Create(ctx, s.databaseID)
}

// databaseInUse is what a server stores once its cluster may have state in its database.
func (s *server) databaseInUse() actorDatabase {
	if s.database == nil {
		return actorDatabase{}
	}
	return actorDatabase{ID: s.databaseID, Place: s.database.String(), InUse: true}
}
