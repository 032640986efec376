package daemon

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/troupe/troupe/daemon/internal/datadir"
	"github.com/troupe/troupe/internal/remove"
)

// These are names in the data directory, which the package's overview describes.
const (
	stateFileName = "daemon.json"
	pkiDir        = "pki"
	etcdDir       = "etcd"
	caFile        = "ca.pem"
	journalFile   = "journal.db"
	keepersFile   = "keepers"
	tasksDir      = "tasks"
	containersDir = "containers"
	volumesDir    = "volumes"
)

func (d *Daemon) path(name string) string { return filepath.Join(d.root, name) }

// openDataDir locks the data directory if it exists, and reads the daemon's state.
func (d *Daemon) openDataDir() (err error) {
	if d.config.DataDir != "" {
		if d.dir, err = datadir.Open(d.config.DataDir); err != nil {
			return err
		}
		d.onClose(d.dir.Close)
		d.root = d.dir.Path()
	}
	d.state, err = openState(d.dir)
	return err
}

// createDataDir makes the data directory if it is new, or a temporary one if nothing is kept.
func (d *Daemon) createDataDir() (err error) {
	if d.dir != nil {
		return d.dir.Create()
	}
	if d.root, err = os.MkdirTemp("", "troupe-"); err != nil {
		return fmt.Errorf("make a temporary directory: %w", err)
	}
	d.onClose(d.removeTemporaryDir)
	d.root, err = filepath.Abs(d.root)
	return err
}

// removeTemporaryDir leaves only mount points, and volumes that hold data.
func (d *Daemon) removeTemporaryDir() error {
	kept, err := remove.Ephemeral(d.root, d.path(volumesDir))
	if !kept {
		return err
	}
	notice := "The data of volumes was kept in " + d.path(volumesDir) + ". With --data-dir, a later run uses it again."
	if d.config.Notify == nil {
		d.log.Warn(notice)
	} else {
		d.config.Notify(notice)
	}
	return err
}
