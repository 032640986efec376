package supervisor

import (
	"context"
	"io"
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/seal"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage"
)

// Backup writes the registry, with every write that was acknowledged before the call, as one file.
// The authority is kept in it as it is given. The cluster carries on meanwhile.
func (s *Server) Backup(ctx context.Context, out io.Writer, authority []byte) error {
	snapshot, err := s.CurrentSnapshot(ctx)
	if err != nil {
		return err
	}
	return registrar.WriteBackup(out, snapshot, authority, s.now())
}

// Backup is a backup that has been read and found whole.
type Backup struct {
	Version   uint64
	Taken     time.Time
	Authority []byte

	snapshot *registry.Snapshot
}

// ReadBackup reads what Server.Backup wrote, or refuses it.
func ReadBackup(in io.Reader) (*Backup, error) {
	header, snapshot, err := registrar.ReadBackup(in)
	if err != nil {
		return nil, err
	}
	return &Backup{
		Version: header.Version, Taken: time.Unix(0, header.TakenAt), Authority: header.Authority, snapshot: snapshot,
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

// Restore fills an empty store, whole or not at all. A server that starts on it has the backup's
// services, nodes and tokens and no other servers. Its versions and IDs are of a new epoch, so agents
// that went on after the backup take none of them for what they have seen.
func (b *Backup) Restore(ctx context.Context, store storage.Storage) error {
	return registrar.Restore(ctx, store, b.snapshot, kit.RealRuntime().Now())
}
