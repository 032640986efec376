package view

import (
	"cmp"
	"strings"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/messages"
)

// Volume is one slot's named volume.
type Volume struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Slot is a number, an item, or for a global service the ID of a node.
	Slot      string   `json:"slot"`
	Node      string   `json:"node"`
	NodeState string   `json:"node_state"`
	Services  []string `json:"services"`
	// Driver is docker for a volume of the container engine, and process for one in the agent's data directory.
	Driver     string    `json:"driver"`
	External   bool      `json:"external"`
	EngineName string    `json:"engine_name"`
	CreatedAt  time.Time `json:"created_at"`
}

// NewVolume converts a volume.
func NewVolume(info *messages.VolumeInfo) Volume {
	v := info.GetVolume()
	state := "removed"
	if info.NodeState != messages.NodeState_NODE_STATE_UNSPECIFIED {
		state = enumWord(info.NodeState, "NODE_STATE_")
	}
	return Volume{
		Namespace: v.GetNamespace(), Name: v.GetName(), Slot: v.GetOwner(), Node: v.GetNodeName(), NodeState: state,
		Services: append([]string{}, info.Services...), EngineName: v.GetEngineName(),
		CreatedAt: time.Unix(0, v.GetCreatedAt()).UTC(),
		Driver:    cmp.Or(v.GetDriver(), messages.DockerDriver), External: v.GetExternal(),
	}
}

// VolumeColumns is the table of volumes.
var VolumeColumns = []Column[Volume]{
	{"NAMESPACE", func(v Volume) console.Span { return plain(v.Namespace) }},
	{"NAME", func(v Volume) console.Span { return plain(v.Name) }},
	{"SLOT", func(v Volume) console.Span { return plain(console.Clip(v.Slot, itemColumns)) }},
	{"NODE", func(v Volume) console.Span { return plain(v.Node) }},
	{"NODE STATE", func(v Volume) console.Span { return styledState(v.NodeState) }},
	{"MOUNTED BY", func(v Volume) console.Span { return plain(strings.Join(v.Services, ",")) }},
	{"NAME ON THE NODE", func(v Volume) console.Span { return plain(v.EngineName) }},
}
