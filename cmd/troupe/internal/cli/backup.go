package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/supervisor"
)

func (a *app) backup() *cobra.Command {
	command := &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the whole state of the cluster in one file.",
		Long: `Save the whole state of the cluster, as it is at one moment, in a file that troupe restore reads. A
FILE of - is standard output. An earlier file is replaced only by a backup that is whole and sound.

The file holds the key of the cluster's authority: whoever reads it can do all that an admin can.
Secrets are encrypted in it. Their key is pki/secrets.key in each server's data directory: keep a copy apart.`,
		Example: "  troupe backup troupe.backup\n  troupe backup - | age -R keys.txt >troupe.backup.age",
		Args:    arguments("a file, or - for standard output", 1, 1),
		PreRunE: func(_ *cobra.Command, args []string) error { return exit.Usage.Wrap(a.checkBackupTarget(args[0])) },
	}
	a.timeoutFlag(command)
	return a.operating(command, func(ctx context.Context, client *api.Client, args []string) error {
		var file bytes.Buffer
		if err := client.Backup(ctx, &file); err != nil {
			return err
		}
		backup, err := supervisor.ReadBackup(bytes.NewReader(file.Bytes()))
		if err != nil {
			return exit.Failed.Errorf("the backup that arrived is not sound, so nothing was written: %w", err)
		}
		if secrets, _ := backup.Secrets(nil); secrets > 0 {
			a.Err.Linef("to restore its secrets you will need pki/secrets.key from a server's data directory: keep a copy, apart from the backup")
		}
		if args[0] == "-" {
			_, err := a.Out.Write(file.Bytes())
			return err
		}
		if err := replaceFile(args[0], file.Bytes()); err != nil {
			return fmt.Errorf("cannot write %s: %w", args[0], err)
		}
		a.Out.Linef("saved %s in %s; keep it secret, as it holds the cluster's key", units.Bytes(int64(file.Len())), args[0])
		return nil
	})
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

// replaceFile writes a file that only its owner can read. A crash leaves the old one or the new.
func replaceFile(path string, content []byte) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	draft, err := os.CreateTemp(dir.Name(), ".troupe-backup-")
	if err != nil {
		return err
	}
	_, err = draft.Write(content)
	if err = errors.Join(err, draft.Sync(), draft.Close()); err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	return dir.Sync()
}
