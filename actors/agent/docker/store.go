package docker

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/internal/atomicfile"
	"github.com/troupe/troupe/messages"
)

// store is what the driver keeps on disk beside the logs:
//
//	instance                           the driver's instance name
//	driver.lock, stand-in.lock         held by a driver and by a monitor
//	held/<service>-<slot>-<task>.json  the record of a task whose container may have been started
type store struct {
	dir      string
	instance string
	// owner labels what the driver makes in the engine. A copy of the directory has another.
	owner string
	// boot identifies this boot of the machine, on Linux.
	boot string
	// isNew is set if no driver has used the directory before.
	isNew bool
}

// record is what is stored of a task. It holds no secret. The names of its fields are part of the stored format.
type record struct {
	Key       layout.Key
	Attempt   uint32
	Namespace string
	// Confidential is set for a task with secrets, whose reason must quote none of its output.
	Confidential bool
	// Job is set if its output is kept whole, and Iteration is then the job's run. Terminal is set if its output goes
	// to a client's terminal, and is not kept.
	Job       bool   `json:",omitempty"`
	Iteration uint32 `json:",omitempty"`
	Terminal  bool   `json:",omitempty"`
	// Container is the ID of one that the engine has been, or is about to be, asked to start in that Boot.
	Container, Boot string
	// Engine names the run of the engine in which the container was last known to be running.
	Engine string `json:",omitempty"`
	// Limits are those that the container has.
	Limits engine.Limits
	// OutOfMemory is set once one of its processes has been killed for memory.
	OutOfMemory bool `json:",omitempty"`
	// Scratch names the volumes that are deleted with the container.
	Scratch []string `json:",omitempty"`
	// ReadInput is set once it has been given some of a client's input. While it depends on the driver's connection
	// to its streams, IfAdopted is the reason with which the next driver fails it.
	ReadInput bool   `json:",omitempty"`
	IfAdopted string `json:",omitempty"`
	// Stop is the first request to stop the task.
	Stop   *stopRequest
	Result *result
}

type stopRequest struct {
	driver.Stop
	At time.Time
	// Signalled is set once the engine has taken the signal.
	Signalled bool `json:",omitempty"`
}

// result is a status of a task. Only the last is stored.
type result struct {
	State              messages.TaskState
	Reason             string
	ExitCode           *int32
	StartedAt, EndedAt int64
	// MayStillRun is set for a task that was lost with the record of its container.
	MayStillRun  bool          `json:",omitempty"`
	ImageVolumes []imageVolume `json:",omitempty"`
	// Details says what the task used, and how much it wrote.
	Details *messages.TaskResult `json:",omitempty"`
}

// imageVolume is a volume that an image declares. It has a Name if the engine has made it already.
type imageVolume struct{ Path, Name string }

func openStore(dir string) (*store, []record, error) {
	s := &store{dir: dir}
	held := filepath.Join(dir, "held")
	if err := os.MkdirAll(held, 0o700); err != nil {
		return nil, nil, err
	}
	path := filepath.Join(dir, "instance")
	instance, err := os.ReadFile(path)
	s.isNew = errors.Is(err, fs.ErrNotExist) || err == nil && len(instance) == 0
	if s.isNew {
		// It is synced with the first record. Losing it before then loses nothing.
		instance = []byte(rand.Text())
		err = os.WriteFile(path, instance, 0o600)
	}
	if err != nil {
		return nil, nil, err
	}
	s.instance = string(instance)
	s.owner = digest(s.instance, dir)
	// Records have the ID with its final newline.
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	s.boot = string(boot)

	entries, err := os.ReadDir(held)
	var records []record
	for _, entry := range entries {
		var key layout.Key
		path := filepath.Join(held, entry.Name())
		_, err := fmt.Sscanf(entry.Name(), "%d-%d-%d", &key.Service, &key.Slot, &key.ID)
		if err == nil && path == s.path(key) {
			records = append(records, s.load(key))
		} else if strings.HasPrefix(entry.Name(), ".") {
			_ = os.Remove(path) // It is the temporary file of a save that was cut short.
		}
	}
	return s, records, err
}

func (s *store) load(key layout.Key) (r record) {
	data, err := os.ReadFile(s.path(key))
	if err == nil {
		err = json.Unmarshal(data, &r)
	}
	if err != nil || r.Key != key {
		return record{Key: key, Result: lost("the node's record of its container is damaged")}
	}
	return r
}

func digest(a, b string) string {
	sum := sha256.Sum256([]byte(a + "\x00" + b))
	return fmt.Sprintf("%x", sum[:6])
}

func (s *store) path(key layout.Key) string {
	return filepath.Join(s.dir, "held", fmt.Sprintf("%d-%d-%d.json", key.Service, key.Slot, key.ID))
}

// save replaces a task's record, whole and durably.
func (s *store) save(r record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if err := atomicfile.Write(s.path(r.Key), data); err != nil {
		return err
	}
	// SyncDir syncs a plain file just as well.
	return errors.Join(atomicfile.SyncDir(filepath.Join(s.dir, "instance")), atomicfile.SyncDir(s.dir))
}

func (s *store) delete(key layout.Key) error {
	if err := os.Remove(s.path(key)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
