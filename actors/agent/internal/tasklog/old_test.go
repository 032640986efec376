package tasklog

import (
	"encoding/binary"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/messages"
)

// oldLine is a record as earlier releases store it, written at some second of 1970.
func oldLine(second int, text string) []byte {
	b := binary.LittleEndian.AppendUint64(nil, uint64(second)*uint64(time.Second))
	b = append(binary.LittleEndian.AppendUint16(b, uint16(len(text))), byte(stdout))
	return append(binary.LittleEndian.AppendUint32(b, 1), text...)
}

// addOld adds records to a file of theirs. A new one begins at the given position of its task's log.
func (n *node) addOld(path func(layout.Key) string, id uint64, base int, records ...[]byte) {
	key := layout.Key{Service: service, Slot: id, ID: id}
	n.must(n.dir.MakeTask(key))
	data, err := os.ReadFile(path(key))
	if err != nil {
		data = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint32([]byte("TRL2"), 1), uint64(base))
	}
	for _, record := range records {
		data = append(data, record...)
	}
	n.must(os.WriteFile(path(key), data, 0o600))
}

func TestOutputOfEarlierReleasesIsReadInOrderOfTimeAndBeforeTheRest(t *testing.T) {
	n := newNode(t, 1<<20)
	n.addOld(n.dir.OldLog, 1, 0, oldLine(1, "a"))
	n.addOld(n.dir.Log, 1, len(oldLine(1, "a")), oldLine(3, "c"))
	n.addOld(n.dir.Log, 2, 0, oldLine(2, "b"), oldLine(4, "d"))
	n.run(3, false, "new\n")
	n.equal("all", n.logs(&messages.LogQuery{}), "1:a|2:b|1:c|2:d|3:new|")
	n.equal("a slot", n.logs(&messages.LogQuery{Slots: []uint64{1}}), "1:a|1:c|")
	n.equal("tail", n.logs(&messages.LogQuery{Tail: new(uint32(1))}), "1:c|2:d|3:new|")
	n.equal("since", n.logs(&messages.LogQuery{Since: int64(4 * time.Second)}), "2:d|3:new|")
}

func TestWhatAnEarlierReleaseDroppedOrWasDamagedIsNamed(t *testing.T) {
	n := newNode(t, 1<<20)
	n.addOld(n.dir.Log, 1, 5000, oldLine(1, "left"), []byte(strings.Repeat("\xff", 40)))
	logs := n.logs(&messages.LogQuery{})
	if !strings.HasPrefix(logs, "<earlier output is gone") || !strings.HasSuffix(logs, "1:left|<output is gone: part of the log is damaged>") {
		t.Errorf("got %s", logs)
	}
}

func TestAFollowerKeepsUpWithAKeeperOfAnEarlierRelease(t *testing.T) {
	n := newNode(t, 1<<20)
	follower := n.readers.Open(&messages.LogQuery{Service: service, Follow: true})
	defer follower.Close()
	for i := range 3 {
		n.addOld(n.dir.Log, 1, 0, oldLine(i, fmt.Sprint(i)))
		n.readers.NotifyOldGrowth(service)
		n.equal("a new line", transcript(n.lines(follower, 1)), fmt.Sprintf("1:%d|", i))
	}
}

func TestAWriterGoesOnAfterAnEarlierReleaseWithoutPassingForTheBeginning(t *testing.T) {
	n := newNode(t, 1<<20)
	n.addOld(n.dir.Log, 1, 0, oldLine(5, "begun"))
	w := n.writer(1, false)
	latest, err := w.Resume()
	n.must(err)
	n.equal("its last time", fmt.Sprint(latest[stdout].Unix()), "5")
	n.write(w, stdout, "continued\n")
	n.equal("logs", n.logs(&messages.LogQuery{}), "1:begun|1:continued|")
	if got, problem := n.exact(1, 0); got[0] != "" || problem == "" {
		t.Errorf("its exact output is %q, with the problem %q", got[0], problem)
	}
}
