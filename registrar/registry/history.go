package registry

import (
	"fmt"

	"github.com/troupe/troupe/messages"
)

const maxEvents = 10_000

func (w *Writer) event(kind, namespace, subject, format string, args ...any) {
	w.events.put(&messages.Event{
		Id: issue(&w.editMeta().LastEvent), At: w.now,
		Kind: kind, Namespace: namespace, Name: subject, Message: fmt.Sprintf(format, args...),
	})
	if w.live.events.len() > maxEvents {
		w.events.delete(w.live.events.first())
	}
}

// taskEvent records what is done to a task that has a node. The text follows "slot 1 on n1".
func (w *Writer) taskEvent(kind string, task *messages.Task, format string, args ...any) {
	service := w.live.Service(task.Service)
	w.event(kind, service.Namespace, service.Name, "%s on %s %s", slotName(task), w.live.Provider(task.Node).GetName(), fmt.Sprintf(format, args...))
}
