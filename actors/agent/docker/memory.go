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
	"time"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/messages"
)

// memory is what the driver keeps on disk beside the logs:
//
//	instance                           its name
//	driver.lock, stand-in.lock         held by whichever of the two uses the directory
//	held/<service>-<slot>-<task>.json  a task whose container may have been started
type memory struct {
	dir      string
	instance string
	// owner labels what the driver makes in the engine. A copy of the directory has another.
	owner string
	// boot names this run of the machine, where the system says.
	boot string
	// fresh is set if no driver has used the directory before.
	fresh bool
}

// record is what is kept of a task. It holds no secret.
type record struct {
	Key       layout.Key
	Attempt   uint32
	Namespace string
	// Confidential is set for a task with secrets, whose reason must quote none of its output.
	Confidential bool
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

type result struct {
	State              messages.TaskState
	Reason             string
	ExitCode           *int32
	StartedAt, EndedAt int64
	// MayStillRun is set for a task that was lost with the record of its container.
	MayStillRun  bool          `json:",omitempty"`
	ImageVolumes []imageVolume `json:",omitempty"`
}

// imageVolume is a volume that an image declares. It has a Name if the engine has made it already.
type imageVolume struct{ Path, Name string }

func recall(dir string) (*memory, []record, error) {
	m := &memory{dir: dir}
	if err := os.MkdirAll(filepath.Join(dir, "held"), 0o700); err != nil {
		return nil, nil, err
	}
	path := filepath.Join(dir, "instance")
	instance, err := os.ReadFile(path)
	m.fresh = errors.Is(err, fs.ErrNotExist) || err == nil && len(instance) == 0
	if m.fresh {
		// It is synced with the first record. Losing it before then loses nothing.
		instance = []byte(rand.Text())
		err = os.WriteFile(path, instance, 0o600)
	}
	if err != nil {
		return nil, nil, err
	}
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // Only Linux has it.
	m.instance, m.owner, m.boot = string(instance), digest(string(instance), dir), string(boot)

	entries, err := os.ReadDir(filepath.Join(dir, "held"))
	var records []record
	for _, entry := range entries {
		var key layout.Key
		if _, err := fmt.Sscanf(entry.Name(), "%d-%d-%d", &key.Service, &key.Slot, &key.ID); err != nil || filepath.Ext(entry.Name()) != ".json" {
			continue
		}
		var r record
		data, err := os.ReadFile(m.path(key))
		if err != nil || json.Unmarshal(data, &r) != nil || r.Key != key {
			r = record{Key: key, Result: lost("the node's record of its container is damaged")}
		}
		records = append(records, r)
	}
	return m, records, err
}

func digest(a, b string) string {
	sum := sha256.Sum256([]byte(a + "\x00" + b))
	return fmt.Sprintf("%x", sum[:6])
}

func (m *memory) path(key layout.Key) string {
	return filepath.Join(m.dir, "held", fmt.Sprintf("%d-%d-%d.json", key.Service, key.Slot, key.ID))
}

// save replaces a task's record, whole and durably.
func (m *memory) save(r record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	path := m.path(r.Key)
	draft := path + ".new"
	if err := errors.Join(os.WriteFile(draft, data, 0o600), flush(draft)); err != nil {
		os.Remove(draft)
		return err
	}
	if err := os.Rename(draft, path); err != nil {
		return err
	}
	return errors.Join(flush(filepath.Dir(path)), flush(filepath.Join(m.dir, "instance")), flush(m.dir))
}

func flush(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

func (m *memory) drop(key layout.Key) error {
	if err := os.Remove(m.path(key)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
