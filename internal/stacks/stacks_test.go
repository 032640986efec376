package stacks

import (
	"strings"
	"testing"
	"testing/synctest"
)

type worker struct{ finished bool }

//go:noinline
func (w *worker) run(work func(chan struct{}), release chan struct{}) {
	work(release)
	w.finished = true
}

func firstJob(release chan struct{})  { <-release }
func secondJob(release chan struct{}) { <-release }

func TestAGoroutineIsFoundByItsReceiver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second, release := &worker{}, &worker{}, make(chan struct{})
		defer close(release)
		go first.run(firstJob, release)
		go second.run(secondJob, release)
		synctest.Wait()
		if stack := Of(first); !strings.Contains(stack, "firstJob") || strings.Contains(stack, "secondJob") {
			t.Errorf("the first worker's stack is:\n%s", stack)
		}
		if stack := Of(&worker{}); stack != "" {
			t.Errorf("an idle worker has the stack:\n%s", stack)
		}
	})
}
