package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/daemon"
	"github.com/troupe/troupe/internal/atomicfile"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/supervisor"
)

func (a *app) backupCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the whole state of the cluster in one file.",
		Long: `Save the whole state of the cluster, as it is at one moment, in a file that troupe restore reads. A
FILE of - is standard output. An earlier file is replaced only by a backup that is whole and sound.

The file holds the key of the cluster's authority: whoever reads it can do all that an admin can.
Secrets are encrypted in it. Their key is pki/secrets.key in each server's data directory: keep a copy apart.

It leaves out the files that were sent, the outputs that were stored, and what tasks have printed.`,
		Example: "  troupe backup troupe.backup\n  troupe backup - | age -R keys.txt >troupe.backup.age",
		Args:    arguments("a file, or - for standard output", 1, 1),
		PreRunE: func(_ *cobra.Command, args []string) error { return exit.Usage.Wrap(a.checkBackupTarget(args[0])) },
	}
	a.timeoutFlag(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		download := &backupDownload{client: client}
		var err error
		if args[0] == "-" {
			err = download.print(ctx, a.Out)
		} else {
			err = download.save(ctx, args[0])
		}
		if err != nil {
			return err
		}
		if secrets, _ := download.backup.Secrets(nil); secrets > 0 {
			a.Err.Linef("to restore its secrets you will need pki/secrets.key from a server's data directory: " +
				"keep a copy, apart from the backup")
		}
		a.noteLeftOut(download.backup)
		if args[0] != "-" {
			a.Out.Linef("saved %s in %s; keep it secret, as it holds the cluster's key",
				units.Bytes(download.size), args[0])
		}
		return nil
	})
}

// backupDownload checks a backup as it arrives, since one with the state of actors may not fit in memory.
type backupDownload struct {
	client *api.Client
	// These are set once it has arrived.
	backup *supervisor.Backup
	size   int64
}

func (d *backupDownload) save(ctx context.Context, path string) error {
	var downloadErr error
	err := atomicfile.WriteWith(path, func(file io.Writer) error {
		downloadErr = d.copyTo(ctx, file)
		return downloadErr
	})
	if err != nil && downloadErr == nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return cmp.Or(downloadErr, err)
}

// print writes nothing of a backup that is not sound, unless it is large.
func (d *backupDownload) print(ctx context.Context, out io.Writer) error {
	const heldBack = 16 << 20
	buffer := bufio.NewWriterSize(out, heldBack)
	if err := d.copyTo(ctx, buffer); err != nil {
		return err
	}
	return buffer.Flush()
}

func (d *backupDownload) copyTo(ctx context.Context, out io.Writer) error {
	arrived, toCheck := io.Pipe()
	checked := make(chan error)
	go func() {
		var err error
		d.backup, err = supervisor.CheckBackup(arrived)
		if err != nil {
			err = exit.Failed.Errorf("the backup that arrived is not sound, so none was saved: %w", err)
		}
		arrived.CloseWithError(err)
		checked <- err
	}()
	err := d.client.Backup(ctx, io.MultiWriter(toCheck, out, d))
	toCheck.CloseWithError(err)
	return cmp.Or(err, <-checked)
}

// Write counts the bytes.
func (d *backupDownload) Write(data []byte) (int, error) {
	d.size += int64(len(data))
	return len(data), nil
}

// noteLeftOut says what the backup refers to and does not hold.
func (a *app) noteLeftOut(backup *supervisor.Backup) {
	switch {
	case backup.HasFiles():
		a.Err.Linef("it leaves out what tasks have printed, which is on their nodes, and the inputs and outputs, " +
			"which are in blobs/ in the servers' data directories, or in their bucket")
	case backup.HasServices():
		a.Err.Linef("it leaves out what tasks have printed, which is on their nodes")
	}
}

func (a *app) checkBackupTarget(path string) error {
	if path == "-" {
		if a.Out.Terminal() {
			return errors.New("a backup is not for a terminal: name a file, or redirect the output")
		}
		return nil
	}
	// The rename would put a file in the place of a link or a device, and not write through it.
	if info, err := os.Lstat(path); path == "" || err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%q is not a plain file: name one, or - for standard output", path)
	}
	if info, err := os.Stat(filepath.Dir(path)); err != nil || !info.IsDir() {
		return fmt.Errorf("there is no directory %s to hold the backup", filepath.Dir(path))
	}
	return nil
}

func (a *app) restoreCommand() *cobra.Command {
	var (
		dataDir, actorState string
		etcd                daemon.Etcd
		secrets             daemon.SecretsKey
	)
	command := &cobra.Command{
		Use:   "restore FILE --data-dir DIR",
		Short: "Rebuild a cluster from a backup.",
		Long: `Make a new server's data directory from a backup, for a cluster that has lost its quorum for good.
Stop the old servers first. What happened after the backup is forgotten. The agents and the tokens
that it knows keep working. If it has secrets, their key is needed as well.`,
		Example: "  troupe restore cluster.backup --data-dir /var/lib/troupe",
		Args:    arguments("a backup file", 1, 1),
		RunE: func(command *cobra.Command, args []string) error {
			if dataDir == "" {
				return exit.Usage.Errorf("restore needs --data-dir, with a new or empty directory")
			}
			graceful, _, release := catchSignals(command.Context())
			defer release()
			actorState = cmp.Or(actorState, os.Getenv("TROUPE_ACTOR_STATE"))
			logger := a.newLogger(hclog.Warn)
			backup, err := daemon.Restore(graceful, args[0], dataDir, secrets, etcd, actorState, logger)
			if err != nil {
				return err
			}
			a.Out.Linef("restored the backup of %s", backup.Taken.Local().Format(time.DateTime))
			if backup.Actors > 0 && !backup.KeptDatabase {
				a.Out.Linef("restored the state of %s", units.Count(backup.Actors, "actor"))
			}
			a.Err.Linef("now run: troupe server --data-dir %s --listen HOST:PORT", units.ShellWord(dataDir))
			a.Err.Linef("at the address of one of the old servers, where running agents will find it; " +
				"then join new servers to it")
			a.noteActorState(backup, actorState != "")
			if backup.HasFiles() {
				a.Err.Linef("the backup holds no inputs or outputs: first copy blobs/ from an old server's data " +
					"directory into this one, or give the same --blobs; otherwise apply again, which sends the inputs")
			}
			return nil
		},
	}
	flags := command.Flags()
	flags.Var(textFlag(&dataDir, "DIR"), "data-dir", "new or empty directory for the server")
	flags.Var(textFlag(&secrets.File, "FILE"), "secrets-key", "copy of pki/secrets.key from a server's data directory")
	flags.BoolVar(&secrets.Lost, "without-secrets", false,
		"go on without that key; tasks wait until their secrets are set again")
	addOutsideEtcdFlags(flags, &etcd)
	addEtcdQuotaFlag(flags, &etcd)
	addActorStateFlag(flags, &actorState)
	return command
}

// noteActorState says where the state of actors is after a restore, unless that is the cluster's own store as before.
func (a *app) noteActorState(restored *daemon.Restored, inDatabase bool) {
	switch {
	case restored.KeptDatabase:
		a.Err.Linef("the backup was taken from that database, which keeps what it has: " +
			"give every server the same --actor-state")
	case inDatabase:
		a.Err.Linef("the state of actors is in that database: give every server the same --actor-state")
	case restored.ActorDatabase() != "":
		a.Err.Linef("the state of actors was in PostgreSQL, and is now in the cluster's own store as it was at the " +
			"backup; to go on with that database, restore into another directory with its --actor-state")
	}
}
