package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/daemon/internal/datadir"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/registrar/storage/etcd"
	"github.com/troupe/troupe/supervisor"
)

// SecretsKey says where a restore gets the key for secrets, which no backup holds.
type SecretsKey struct {
	File string
	// Lost restores the secrets without it, so that each has to be set again.
	Lost bool
}

// read returns nil if the server is to make a new key.
func (s SecretsKey) read(backup *supervisor.Backup) (key []byte, err error) {
	if s.File != "" {
		if key, err = pki.ReadSecretsKey(s.File); err != nil {
			return nil, err
		}
	}
	all, readable := backup.Secrets(key)
	switch {
	case all == 0 || readable > 0 || s.Lost:
		return key, nil
	case key == nil:
		return nil, fmt.Errorf("it has secrets, and not their key: give --secrets-key a copy of %s/%s from a server's "+
			"data directory, or give --without-secrets and set each of them again", pkiDir, pki.SecretsKeyFile)
	}
	return nil, fmt.Errorf("%s is not the key that its secrets were encrypted with", s.File)
}

// Restored is a backup that has been restored.
type Restored struct {
	*supervisor.Backup
	// KeptDatabase is set if the state of actors was left as it is, in the database that the backup was taken from.
	KeptDatabase bool
}

// Restore makes the data directory of a cluster's only server from a backup file, whole or not at all. The URL
// actorState is as in Config.
func Restore(
	ctx context.Context, file, dataDir string, secrets SecretsKey, store Etcd, actorState string, logger hclog.Logger,
) (*Restored, error) {
	// The state of actors is read from it again as it is restored.
	in, err := os.Open(file)
	if err != nil {
		return nil, exit.Usage.Errorf("cannot restore %s: %w", file, err)
	}
	defer in.Close()
	backup, authority, err := readBackup(in)
	var key []byte
	if err == nil {
		key, err = secrets.read(backup)
	}
	if err != nil {
		return nil, exit.Usage.Errorf("cannot restore %s: %w", file, err)
	}
	if store, err = store.inherit(state{}); err != nil {
		return nil, exit.Usage.Wrap(err)
	}
	dir, err := datadir.Open(dataDir)
	if err != nil {
		return nil, exit.Usage.Wrap(err)
	}
	defer dir.Close()
	stored, err := openState(dir)
	if err != nil {
		return nil, exit.Usage.Wrap(err)
	}
	if before := stored.get(); before.Role != "" && !before.Restoring {
		return nil, exit.Usage.Errorf("%s is not empty: give --data-dir a new or empty directory", dir.Path())
	}

	work := &restoration{backup: backup}
	defer work.close()
	if err := work.openDatabase(ctx, actorState, stored.get().ActorDatabase.ID); err != nil {
		return nil, err
	}
	fill := func() error { return restoreEmbedded(ctx, dir, store.Quota, work, logger) }
	if store.outside() {
		client, empty, err := store.connect(ctx, logger)
		if err != nil {
			return nil, err
		}
		defer client.Close()
		if !empty {
			return nil, exit.Usage.Errorf("the prefix %s of that etcd is not empty: "+
				"give --etcd-prefix another", store.Prefix)
		}
		fill = func() error { return work.fill(ctx, client) }
	}
	if err := dir.Create(); err != nil {
		return nil, exit.Usage.Wrap(err)
	}
	// No server starts from the directory between the first of these steps and the last.
	err = stored.update(func(s *state) { *s = state{Role: Server, Restoring: true, ActorDatabase: work.leftover()} })
	if err == nil {
		err = authority.Save(dir.Path(pkiDir))
	}
	if err == nil && key != nil {
		err = pki.SaveSecretsKey(dir.Path(pkiDir), key)
	}
	if err == nil {
		err = fill()
	}
	if err == nil {
		err = stored.update(func(s *state) {
			*s = state{Role: Server, Member: true, Registered: true, Etcd: store, ActorDatabase: work.record}
		})
	}
	if err != nil {
		discardErr := dir.Discard(etcdDir, pkiDir, stateFileName)
		return nil, errors.Join(fmt.Errorf("nothing was restored: %w", err), work.undo(ctx), discardErr)
	}
	return &Restored{Backup: backup, KeptDatabase: work.keep}, nil
}

func readBackup(in io.Reader) (*supervisor.Backup, *pki.Authority, error) {
	backup, err := supervisor.ReadBackup(in)
	if err != nil {
		return nil, nil, err
	}
	authority, err := pki.ParseAuthority(backup.Authority)
	return backup, authority, err
}

func restoreEmbedded(
	ctx context.Context, dir *datadir.Dir, quota int64, work *restoration, logger hclog.Logger,
) error {
	// A restore that was cut short may have left one.
	if err := os.RemoveAll(dir.Path(etcdDir)); err != nil {
		return err
	}
	store, err := etcd.Start(ctx, etcd.Config{Dir: dir.Path(etcdDir), Quota: quota, Logger: logger.Named("etcd")})
	if err != nil {
		return err
	}
	return errors.Join(work.fill(ctx, store), store.Close())
}
