package api

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/troupe/troupe/messages"
)

// reading is a call of Logs in a synctest bubble, where time passes only when all else waits.
type reading struct {
	lines  chan string
	result chan error
}

func startReading(ctx context.Context, f *fakeNodes, request *messages.LogsRequest) *reading {
	r := &reading{lines: make(chan string, 1000), result: make(chan error, 1)}
	request.Name = "job"
	go func() {
		r.result <- StreamLogs(ctx, f, request, func(response *messages.LogsResponse) error {
			for _, line := range response.Lines {
				r.lines <- line.Node + ":" + string(line.Text)
			}
			return nil
		})
	}()
	return r
}

// after lets some of the bubble's time pass, and returns the lines that have come since last asked.
func (r *reading) after(d time.Duration) string {
	<-time.After(d)
	synctest.Wait()
	var lines []string
	for range len(r.lines) {
		lines = append(lines, <-r.lines)
	}
	return strings.Join(lines, " | ")
}

func TestLogsAreMergedByTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFakeNodes()
		f.write(1, 10, 1, "old")
		for at := range int64(6) {
			f.write(uint64(1+at%2), uint64(10+at%2), 2+at, fmt.Sprint(at))
		}
		f.write(3, 12, 3, "unread")
		f.change(func() { f.down[3] = true })
		r := startReading(t.Context(), f, &messages.LogsRequest{Since: timestamppb.New(time.Unix(0, 2))})
		equal(t, <-r.result, nil)
		equal(t, r.after(0),
			"n1:0 | n2:1 | n1:2 | n2:3 | n1:4 | n2:5 | n3:output from node n3 is missing: not connected")
	})
}

func TestFollowingFindsNewNodesAndDrainsAtTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFakeNodes()
		f.write(1, 10, 1, "cut", "a")
		r := startReading(t.Context(), f, &messages.LogsRequest{Follow: true, UntilEnded: true, Tail: proto.Uint32(1)})
		equal(t, r.after(time.Minute), "n1:a")
		f.write(2, 11, 2, "b", "c")
		equal(t, r.after(0), "n2:b | n2:c")
		f.change(func() {
			f.lines[3] = []*messages.LogLine{{Task: 12, At: 3, Text: []byte("last")}}
			f.ended = true
		})
		equal(t, r.after(0), "n3:last")
		equal(t, len(r.result), 1)
		equal(t, <-r.result, nil)
		equal(t, len(f.streams), 0)
	})
}

func TestLostStreamsNeitherLoseNorRepeat(t *testing.T) {
	for _, idle := range []time.Duration{0, time.Minute} {
		for _, tail := range []*uint32{nil, proto.Uint32(2)} {
			synctest.Test(t, func(t *testing.T) {
				f := newFakeNodes()
				f.write(1, 10, 5, "same", "same")
				f.write(1, 11, 3, "earlier")
				r := startReading(t.Context(), f, &messages.LogsRequest{Follow: true, Tail: tail})
				equal(t, r.after(idle), "n1:same | n1:same | n1:earlier")

				f.change(func() { f.down[1] = true })
				equal(t, r.after(noticeDelay/2), "")
				equal(t, r.after(time.Minute), "n1:cannot read output from node n1, still trying: not connected")
				f.write(1, 10, 6, "same")
				f.write(1, 11, 6, "x", "y", "z")
				f.change(func() { f.down[1] = false })
				equal(t, r.after(2*time.Second), "n1:same | n1:x | n1:y | n1:z")

				f.change(func() { clear(f.streams) })
				f.write(1, 11, 6, "z")
				equal(t, r.after(2*time.Second), "n1:z")

				f.change(func() { f.ended, f.loseControl = true, true })
				equal(t, <-r.result, nil)
				equal(t, r.after(0), "")
			})
		}
	}
}

func TestLostStreamDoesNotBringBackWhatTheTailCut(t *testing.T) {
	for tail, want := range []string{"", "n1:c"} {
		synctest.Test(t, func(t *testing.T) {
			f := newFakeNodes()
			f.write(1, 10, 1, "a", "b", "c")
			r := startReading(t.Context(), f, &messages.LogsRequest{Follow: true, Tail: proto.Uint32(uint32(tail))})
			equal(t, r.after(time.Minute), want)
			f.change(func() { clear(f.streams) })
			f.write(1, 10, time.Now().UnixNano(), "d", "e")
			equal(t, r.after(time.Minute), "n1:d | n1:e")
		})
	}
}

func TestLeavingClosesEveryStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFakeNodes()
		f.write(1, 10, 1, "a")
		f.write(2, 11, 1, "b")
		ctx, cancel := context.WithCancel(t.Context())
		r := startReading(ctx, f, &messages.LogsRequest{Follow: true})
		synctest.Wait()
		equal(t, len(f.streams), 2)
		cancel()
		failsWith(t, connectError(<-r.result), connect.CodeCanceled, "")
		equal(t, len(f.streams), 0)
	})
}

func TestSlowClientHoldsUpOnlyItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFakeNodes()
		f.write(1, 10, 1, slices.Repeat([]string{"x"}, 1500)...)
		slow := startReading(t.Context(), f, &messages.LogsRequest{Follow: true})
		synctest.Wait()
		for _, stream := range f.streams {
			if ahead := stream.next - cap(slow.lines); ahead > 2*fakeBatch {
				t.Errorf("%d lines were read ahead of the client", ahead)
			}
		}
		equal(t, startReading(t.Context(), f, &messages.LogsRequest{Tail: proto.Uint32(1)}).after(0), "n1:x")

		// The node forgets the idle stream meanwhile.
		f.change(func() { clear(f.streams); f.ended = true })
		for range 1500 {
			<-slow.lines
		}
		equal(t, <-slow.result, nil)
		equal(t, slow.after(0), "")
	})
}

func TestLogsOverTheNetwork(t *testing.T) {
	c, f := newCluster(t), newFakeNodes()
	c.token.Servers = []string{deadAddress(t)}
	server := c.serve(f.Call)
	client := c.client(ClientConfig{})
	_, err := client.Logs(t.Context(), &messages.LogsRequest{Name: "other"})
	failsWith(t, err, connect.CodeNotFound, "other")

	// This returns though there is no output yet.
	stream := must(client.Logs(t.Context(), &messages.LogsRequest{Name: "job", Follow: true}))
	defer stream.Close()
	f.write(1, 10, 1, "\xff")
	equal(t, stream.Receive(), true)
	equal(t, stream.Msg().Lines, []*messages.LogLine{{Task: 10, At: 1, Text: []byte("\xff"), Node: "n1"}})

	equal(t, server.Close(), nil)
	equal(t, stream.Receive(), false)
	failsWith(t, stream.Err(), connect.CodeUnavailable, "lost the connection to the server at "+server.Addr)
}
