package e2e

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func TestARunOnAClusterKeepsTheOrderOfAnEditedList(t *testing.T) {
	c := newCluster(t)
	c.addAgents("a1", "a2")
	for _, list := range []string{"b\nd\n", "a\nb\nc\nd\n", "d\nc\nb\na\n", "e\nc\na\nb\n"} {
		c.write("items", list)
		c.startInto("out", os.O_TRUNC, "run", "--name", "say", "--each", "items", "-k", "--", "echo", "{}").exits(0)
		if got := c.lines("out"); !slices.Equal(got, strings.Fields(list)) {
			c.fail("the list %q gives %q", list, got)
		}
	}
}

func TestAnInterruptedLocalRunLeavesRoomForTheItemsThatHaveNotFinished(t *testing.T) {
	w := newWorld(t)
	args := []string{
		"run", "--local", "--data-dir", "state", "--each", "items", "-k", "--", "sh", "-c",
		`while [ $0 = gated ] && [ ! -e "$1" ]; do sleep 0.05; done; echo $0`,
		"{}", w.path("open"),
	}
	w.write("items", "b\na\n")
	w.startInto("out", os.O_TRUNC, args...).exits(0)
	w.write("items", "a\ngated\nb\n")
	first := w.startInto("out", os.O_TRUNC, args...)
	w.awaitLines("out", 1)
	first.signal(syscall.SIGINT).exits(130)
	w.write("open", "")
	w.startInto("out", os.O_APPEND, args...).exits(0)
	if got := w.lines("out"); !slices.Equal(got, []string{"a", "gated", "b"}) {
		w.fail("got %q", got)
	}
}
