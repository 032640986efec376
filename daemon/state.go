package daemon

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"reflect"
	"strings"
	"sync"

	"github.com/troupe/troupe/daemon/datadir"
	"github.com/troupe/troupe/registrar/storage/etcd"
)

const stateFileName = "daemon.json"

// state is what a daemon remembers of itself. It holds no secret.
type state struct {
	Role Role   `json:"role"`
	Name string `json:"name,omitempty"`
	// Member is set once the daemon has founded or joined a cluster, and Removed once it knows that it
	// has left. NodeRemoved is the same for the agent of a server.
	Member      bool `json:"member,omitempty"`
	Removed     bool `json:"removed,omitempty"`
	NodeRemoved bool `json:"node_removed,omitempty"`
	// Drained is set if a host has drained its own node, which the next start undoes.
	Drained bool `json:"drained,omitempty"`
	// Registered is set once a server has seen its own record in the registry.
	Registered bool `json:"registered,omitempty"`
	// Restoring is set until a restore is whole.
	Restoring bool      `json:"restoring,omitempty"`
	Addresses Addresses `json:"addresses,omitzero"`
	Ports     ports     `json:"ports,omitzero"`
	Etcd      Etcd      `json:"etcd,omitzero"`
	// Admission is how a server that joined finds the other members, if its etcd has yet to start.
	Admission *etcd.Admission `json:"admission,omitempty"`
	// Servers are those that an agent was told of when it joined. Its journal has the later ones.
	Servers []string `json:"servers,omitempty"`
}

// stateFile keeps the state, in memory alone if it has no directory. It is safe for concurrent use.
type stateFile struct {
	dir    *datadir.Dir
	mutex  sync.Mutex
	state  state
	stored []byte
	// newer has the keys that a newer Troupe wrote, which are written back as they are.
	newer map[string]json.RawMessage
}

func openState(dir *datadir.Dir) (*stateFile, error) {
	f := &stateFile{dir: dir}
	if dir == nil || dir.Fresh() {
		return f, nil
	}
	var err error
	f.stored, err = os.ReadFile(dir.Path(stateFileName))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if _, err := os.Stat(dir.Path(etcdDir)); err == nil {
			// A start from nothing would replace the certificate authority.
			return nil, fmt.Errorf("%s is missing beside a registry: put it back, or start with an empty data directory", dir.Path(stateFileName))
		}
	case err != nil:
		return nil, err
	case json.Unmarshal(f.stored, &f.state) != nil:
		return nil, fmt.Errorf("%s is damaged: repair it, or start with an empty data directory", dir.Path(stateFileName))
	default:
		_ = json.Unmarshal(f.stored, &f.newer) // It has just been read as an object.
		for field := range reflect.TypeFor[state]().Fields() {
			key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			delete(f.newer, key)
		}
	}
	return f, nil
}

func (f *stateFile) encode() ([]byte, error) {
	text, err := json.MarshalIndent(f.state, "", "  ")
	if err != nil || len(f.newer) == 0 {
		return text, err
	}
	all := maps.Clone(f.newer)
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

// change edits the state, and returns once that is durable.
func (f *stateFile) change(edit func(*state)) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	edit(&f.state)
	text, err := f.encode()
	text = append(text, '\n')
	if err != nil || f.dir == nil || bytes.Equal(text, f.stored) {
		return err
	}
	if err := f.dir.WriteFile(stateFileName, text); err != nil {
		return fmt.Errorf("write %s: %w", f.dir.Path(stateFileName), err)
	}
	f.stored = text
	return nil
}

// recall completes the config from an earlier start, and refuses one that contradicts it.
func (d *Daemon) recall(before state) (err error) {
	config := &d.config
	switch {
	case before.Restoring:
		return fmt.Errorf("a restore into %s was cut short: run `troupe restore` again", d.root)
	case before.Member && before.Role != config.Role:
		return fmt.Errorf("%s is the data directory of `troupe %s`, not of `troupe %s`: give --data-dir another", d.root, before.Role, config.Role)
	case before.Removed:
		return errRemoved
	case !before.Member && config.Role == Agent && config.Join == "":
		return errors.New("this agent is in no cluster yet: give --join a token from `troupe token create --role agent`")
	}
	// The others know a member by its addresses, so a bare restart must not move it.
	if before.Member && config.Role != Dev && config.Listen == "" {
		was := before.Addresses
		config.Addresses = Addresses{
			Listen: was.Listen, PeerListen: cmp.Or(config.PeerListen, was.PeerListen), Advertise: cmp.Or(config.Advertise, was.Advertise),
		}
	}
	config.Etcd, err = config.Etcd.complete(before)
	return err
}
