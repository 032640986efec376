package registry

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
)

// maxForeignPorts bounds a node's list. The oldest entries make way, and the list starts again with each link.
const maxForeignPorts = 256

// noteForeignPorts records those of a task's ports on which its node has found another program.
func (w *Writer) noteForeignPorts(task *messages.Task, inUse []uint32) {
	if len(inUse) == 0 {
		return
	}
	old := w.live.Provider(task.Node)
	if old.GetNode() == nil {
		return
	}
	next := proto.CloneOf(old)
	node := next.GetNode()
	for _, port := range task.Ports {
		if slices.Contains(inUse, port.Number) && !slices.Contains(node.ForeignPorts, port.Number) {
			node.ForeignPorts = append(node.ForeignPorts, port.Number)
		}
	}
	node.ForeignPorts = node.ForeignPorts[max(len(node.ForeignPorts)-maxForeignPorts, 0):]
	w.providers.put(next)
}
