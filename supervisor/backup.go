package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/seal"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage"
)

// Backup writes the registry and the state of actors, with every write that was acknowledged before the call, as one
// file. The authority is kept in it as it is given. The cluster carries on meanwhile.
func (s *Server) Backup(ctx context.Context, out io.Writer, authority []byte) error {
	snapshot, err := s.snapshotForState(ctx)
	if err != nil {
		return err
	}
	return registrar.WriteBackupWithState(out, snapshot, authority, s.now(), func(visit registrar.StateVisitor) error {
		if s.actorState == nil {
			return nil
		}
		return s.actorState.Export(ctx, visit)
	})
}

// Backup is a backup that has been read and found whole.
type Backup struct {
	Version   uint64
	Taken     time.Time
	Authority []byte
	// Actors is how many actors have state in it.
	Actors int

	snapshot *registry.Snapshot
	// state reads that state again.
	state func(registrar.StateVisitor) error
}

// ReadBackup reads what Server.Backup wrote, or refuses it. It keeps none of the state of actors in memory. A restore
// reads that from in again if in can seek, so a file must stay open until then. Otherwise it is kept in a temporary
// file.
func ReadBackup(in io.Reader) (*Backup, error) {
	if state := rereadState(in); state != nil {
		return readBackup(in, nil, state)
	}
	spool := &stateSpool{}
	backup, err := readBackup(in, spool.add, spool.each)
	if err != nil {
		spool.discard()
	}
	return backup, err
}

// CheckBackup is like ReadBackup, for a backup that is not going to be restored. It keeps nothing on disk.
func CheckBackup(in io.Reader) (*Backup, error) {
	return readBackup(in, nil, func(registrar.StateVisitor) error {
		return errors.New("the backup was only checked: read it with ReadBackup to restore it")
	})
}

func readBackup(in io.Reader, keep registrar.StateVisitor, state func(registrar.StateVisitor) error) (*Backup, error) {
	actors := 0
	header, snapshot, err := registrar.ReadBackupWithState(in, func(chunk *plumbing.StateChunk) error {
		actors += len(chunk.Records)
		if keep == nil {
			return nil
		}
		return keep(chunk)
	})
	if err != nil {
		return nil, err
	}
	return &Backup{
		Version: header.Version, Taken: time.Unix(0, header.TakenAt), Authority: header.Authority, Actors: actors,
		snapshot: snapshot, state: state,
	}, nil
}

// Secrets counts the backup's secrets, and those of them that a ServerConfig.SecretsKey opens. The backup
// holds no such key.
func (b *Backup) Secrets(key []byte) (all, readable int) {
	opener, _ := seal.NewKey(key) // No key opens nothing.
	for secret := range b.snapshot.Secrets() {
		all++
		if _, err := opener.Open(secret); err == nil {
			readable++
		}
	}
	return all, readable
}

// ActorDatabase is for Troupe's own daemons. It returns the ID of the database that had the actors' state, if any.
func (b *Backup) ActorDatabase() string {
	for _, server := range b.snapshot.Servers() {
		return server.ActorDatabase
	}
	return ""
}

// HasServices reports whether the backup has any services or jobs. It holds none of their tasks' output.
func (b *Backup) HasServices() bool {
	for range b.snapshot.Services() {
		return true
	}
	return false
}

// HasFiles reports whether the backup refers to inputs or outputs. It holds none of them.
func (b *Backup) HasFiles() bool {
	for range b.snapshot.Trees() {
		return true
	}
	return false
}

// Restore fills an empty store. A server that starts on it has the backup's services, nodes, tokens and actors' state,
// and no other servers. Its versions and IDs are of a new epoch, so agents that went on after the backup take none of
// them for what they have seen. After an error the store has no registry, and may have some of the actors' state.
func (b *Backup) Restore(ctx context.Context, store storage.Storage) error {
	state := actorstate.Of(store)
	if state == nil && b.Actors > 0 {
		return errors.New("the backup has actors' state, which that storage cannot keep: use RestoreTo")
	}
	return b.restore(ctx, store, state, "")
}

// RestoreTo is like Restore, for a server whose ServerConfig.ActorState is to be state. If that is nil, the actors'
// state is left out, and the server needs the ActorState that the backup was taken from.
func (b *Backup) RestoreTo(ctx context.Context, store storage.Storage, state actorstate.Store) error {
	name := actorStoreName(store, state)
	if state == nil {
		name = b.snapshot.Meta().GetActorStore()
	}
	return b.restore(ctx, store, state, name)
}

// restore has the registry record the name as that of its store of actors' state.
func (b *Backup) restore(ctx context.Context, store storage.Storage, state actorstate.Store, name string) error {
	now := kit.RealRuntime().Now()
	return registrar.RestoreWithState(ctx, store, b.snapshot, now, name, func(lastTask uint64) error {
		if state == nil {
			return nil
		}
		if err := state.Import(ctx, lastTask, b.chunks); err != nil {
			return fmt.Errorf("restore the state of actors: %w", err)
		}
		return nil
	})
}

// chunks is the state of actors as an iterator.
func (b *Backup) chunks(yield func(*plumbing.StateChunk, error) bool) {
	if b.Actors == 0 {
		return
	}
	stopped := errors.New("stopped")
	err := b.state(func(chunk *plumbing.StateChunk) error {
		if !yield(chunk, nil) {
			return stopped
		}
		return nil
	})
	if err != nil && !errors.Is(err, stopped) {
		yield(nil, err)
	}
}
