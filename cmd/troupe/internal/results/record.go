package results

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/item"
	"github.com/troupe/troupe/messages"
)

const recordFile = "task.json"

// record is a slot's task.json. What it shares with `tasks -o json` has the same names.
type record struct {
	ID        string     `json:"id"`
	Namespace string     `json:"namespace"`
	Service   string     `json:"service"`
	ServiceID string     `json:"service_id"`
	Slot      uint64     `json:"slot"`
	Item      string     `json:"item"`
	Attempt   uint32     `json:"attempt"`
	Node      string     `json:"node"`
	State     string     `json:"state"`
	Reason    string     `json:"reason"`
	ExitCode  *int32     `json:"exit_code"`
	StartedAt *time.Time `json:"started_at"`
	EndedAt   *time.Time `json:"ended_at"`
	view.Usage
	// Written is all else that was put in the slot's directory.
	Written []written `json:"written"`

	// expired says that only the slot, its item and its state are known.
	expired bool
}

// written is a file or a link, or a directory, which has only its path, with a final slash.
type written struct {
	Path     string    `json:"path"`
	Size     int64     `json:"size"`
	Modified time.Time `json:"modified,omitzero"`
}

func newRecord(job *messages.ServiceStatus, result *messages.SlotResult, node string) record {
	return record{
		ID: strconv.FormatUint(result.Task, 10), Namespace: job.Namespace, Service: job.Name,
		ServiceID: strconv.FormatUint(job.Id, 10), Slot: result.Slot, Item: result.Item, Attempt: result.Attempt,
		Node: node, State: strings.ToLower(strings.TrimPrefix(result.State.String(), "TASK_STATE_")),
		Reason: result.Reason, ExitCode: result.ExitCode, Usage: view.NewUsage(result.Result),
		StartedAt: optionalTime(result.StartedAt), EndedAt: optionalTime(result.EndedAt), expired: result.Expired,
	}
}

func optionalTime(nanos int64) *time.Time {
	if nanos == 0 {
		return nil
	}
	return new(time.Unix(0, nanos).UTC())
}

func (r *record) dirName() string { return strconv.FormatUint(r.Slot, 10) }

// describes reports whether a record that was written is of the task that is wanted. Two clusters give out the same
// IDs, so the time counts too.
func (r *record) describes(wanted record) bool {
	sameSlot := r.ServiceID == wanted.ServiceID && r.Slot == wanted.Slot && r.Item == wanted.Item
	if !sameSlot || r.State != wanted.State || wanted.expired {
		return sameSlot && r.State == wanted.State
	}
	if r.EndedAt == nil || wanted.EndedAt == nil {
		return r.ID == wanted.ID && r.EndedAt == wanted.EndedAt && r.Reason == wanted.Reason
	}
	return r.ID == wanted.ID && r.EndedAt.Equal(*wanted.EndedAt)
}

func (r *record) size() (bytes int64) {
	for _, file := range r.Written {
		bytes += file.Size
	}
	return bytes
}

// write lists what a directory holds, and then puts the record in it.
func (r *record) write(dir string) (err error) {
	r.Written, err = contents(dir)
	if err != nil {
		return err
	}
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, recordFile), append(data, '\n'), 0o666)
}

// readRecord returns nil if a directory has no record that a fetch wrote.
func readRecord(dir string) *record {
	name := filepath.Join(dir, recordFile)
	if info, err := os.Lstat(name); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	var r record
	data, err := os.ReadFile(name)
	if err != nil || json.Unmarshal(data, &r) != nil || r.ServiceID == "" || len(r.Written) == 0 {
		return nil
	}
	return &r
}

// contents lists all that a slot's directory holds but its record.
func contents(dir string) (list []written, err error) {
	err = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		name := item.Escape(strings.TrimPrefix(path, dir+"/"))
		var info fs.FileInfo
		if err == nil && !entry.IsDir() {
			info, err = entry.Info()
		}
		switch {
		case errors.Is(err, fs.ErrPermission) && path != dir:
			// A task may leave a directory that its owner cannot look into.
		case err != nil || path == dir || name == recordFile:
			return err
		case entry.IsDir():
			list = append(list, written{Path: name + "/"})
		default:
			list = append(list, written{Path: name, Size: info.Size(), Modified: info.ModTime().UTC()})
		}
		return nil
	})
	return list, err
}
