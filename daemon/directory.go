package daemon

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"

	"github.com/troupe/troupe/daemon/internal/datadir"
	"github.com/troupe/troupe/internal/atomicfile"
	"github.com/troupe/troupe/internal/remove"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/registrar/storage/etcd"
)

// These are names in the data directory, which the package's overview describes.
const (
	stateFileName = "daemon.json"
	pkiDir        = "pki"
	etcdDir       = "etcd"
	blobsDir      = "blobs"
	caFile        = "ca.pem"
	journalFile   = "journal.db"
	keepersFile   = "keepers"
	tasksDir      = "tasks"
	cacheDir      = "cache"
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

// removeTemporaryDir leaves only mount points, volumes that hold data, and the files that the tasks of jobs have made.
func (d *Daemon) removeTemporaryDir() error {
	var jobFiles []string
	if d.node != nil && d.node.stager != nil {
		var err error
		if jobFiles, err = d.node.stager.JobFiles(); err != nil {
			return fmt.Errorf("%s was kept, since it may hold the files of tasks: %w", d.root, err)
		}
	}
	keptVolumes, err := remove.Ephemeral(d.root, d.path(volumesDir), jobFiles...)
	if keptVolumes {
		d.notify("The data of volumes was kept in " + d.path(volumesDir) +
			". With --data-dir, a later run uses it again.")
	}
	if len(jobFiles) > 0 {
		const format = "The files that %s made were kept in %s. --results has only what --collect stored."
		d.notify(fmt.Sprintf(format, units.Count(len(jobFiles), "task"), commonDir(jobFiles)))
	}
	return err
}

func (d *Daemon) notify(notice string) {
	if d.config.Notify == nil {
		d.log.Warn(notice)
	} else {
		d.config.Notify(notice)
	}
}

// commonDir returns the deepest directory that is or holds each of some sorted, absolute ones.
func commonDir(dirs []string) string {
	common, last := dirs[0], dirs[len(dirs)-1]
	for common != "/" && !strings.HasPrefix(last+"/", common+"/") {
		common = filepath.Dir(common)
	}
	return common
}

// state is what a daemon stores about itself, in daemon.json. It holds no secret.
type state struct {
	Role Role   `json:"role"`
	Name string `json:"name,omitempty"`
	// Member is set once the daemon has founded or joined a cluster, and Removed once it knows that it was removed
	// from that. NodeRemoved is set if only the agent of a server was.
	Member      bool `json:"member,omitempty"`
	Removed     bool `json:"removed,omitempty"`
	NodeRemoved bool `json:"node_removed,omitempty"`
	// Drained is set if a host has drained its own node, which the next start undoes.
	Drained bool `json:"drained,omitempty"`
	// Registered is set once a server has seen its own record in the registry.
	Registered bool `json:"registered,omitempty"`
	// Restoring is set until a restore is complete.
	Restoring bool      `json:"restoring,omitempty"`
	Addresses Addresses `json:"addresses,omitzero"`
	Ports     ports     `json:"ports,omitzero"`
	Etcd      Etcd      `json:"etcd,omitzero"`
	// Blobs is the URL of a server's bucket, if it has one.
	Blobs string `json:"blobs,omitempty"`
	// ActorDatabase is set if a server keeps the state of actors in PostgreSQL.
	ActorDatabase actorDatabase `json:"actor_database,omitzero"`
	// Admission is how a server that joined finds the other members, if its etcd has yet to start.
	Admission *etcd.Admission `json:"admission,omitempty"`
	// Servers are those that an agent was told of when it joined. Its journal has the later ones.
	Servers []string `json:"servers,omitempty"`
}

// stateFile keeps the state. It is safe for concurrent use.
type stateFile struct {
	// path is empty if the state is kept only in memory.
	path   string
	mutex  sync.Mutex
	state  state
	stored []byte
	// unknown has the keys that a newer Troupe wrote, which are written back as they are.
	unknown map[string]json.RawMessage
}

func openState(dir *datadir.Dir) (_ *stateFile, err error) {
	if dir == nil {
		return &stateFile{}, nil
	}
	f := &stateFile{path: dir.Path(stateFileName)}
	if dir.Fresh() {
		return f, nil
	}
	f.stored, err = os.ReadFile(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		if _, err := os.Stat(dir.Path(etcdDir)); err == nil {
			// A start from nothing would replace the certificate authority.
			return nil, fmt.Errorf("%s is missing beside a registry: "+
				"put it back, or start with an empty data directory", f.path)
		}
		return f, nil
	} else if err != nil {
		return nil, err
	}
	if err := errors.Join(json.Unmarshal(f.stored, &f.state), json.Unmarshal(f.stored, &f.unknown)); err != nil {
		return nil, fmt.Errorf("%s is damaged: repair it, or start with an empty data directory", f.path)
	}
	for field := range reflect.TypeFor[state]().Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		delete(f.unknown, key)
	}
	return f, nil
}

func (f *stateFile) encode() ([]byte, error) {
	text, err := json.MarshalIndent(f.state, "", "  ")
	if err != nil || len(f.unknown) == 0 {
		return text, err
	}
	all := maps.Clone(f.unknown)
	if err := json.Unmarshal(text, &all); err != nil {
		return nil, err
	}
	return json.MarshalIndent(all, "", "  ")
}

func (f *stateFile) get() state {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.state
}

// update edits the state, and returns once that is durable.
func (f *stateFile) update(edit func(*state)) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	edit(&f.state)
	text, err := f.encode()
	text = append(text, '\n')
	if err != nil || f.path == "" || bytes.Equal(text, f.stored) {
		return err
	}
	if err := atomicfile.Write(f.path, text); err != nil {
		return fmt.Errorf("write %s: %w", f.path, err)
	}
	f.stored = text
	return nil
}
