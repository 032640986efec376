package audit

import "bytes"

// OutputsStored is called when the outputs of a task are durable.
func (a *Audit) OutputsStored(id uint64, tree []byte) {
	if t := a.tasks[id]; t != nil {
		t.outputs = tree
	}
}

func (t *task) hasOutputs() bool { return len(t.spec.Template.Outputs) > 0 }

// checkOutputs checks a task that is stored as succeeded.
func (a *Audit) checkOutputs(t *task) {
	if !t.hasOutputs() {
		return
	}
	a.Seen["successes with outputs"]++
	if t.outputs == nil || !bytes.Equal(t.record.Result.GetFiles(), t.outputs) {
		a.Fail(Files, "%s is stored as succeeded with the files %x, and its outputs are %x", t,
			t.record.Result.GetFiles(), t.outputs)
	}
}

// stoppedWhileStoring reports whether a task that exited with 0 may rightly have been stopped before its outputs were
// stored.
func (a *Audit) stoppedWhileStoring(t *task) bool {
	return t.hasOutputs() && (t.record.Desired == wantStop || t.disowned || a.shuttingDown[t.node.name])
}
