package router

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

// outputDriver has output of one byte to a chunk, and gives two chunks at a time.
type outputDriver struct {
	driver.Driver
	driver.OutputKeeper
	chunks []*messages.OutputChunk
	// later, if it is set, is written once a read waits.
	later *messages.OutputChunk
}

// withOutput gives each task as many bytes as it has letters.
func withOutput(first uint64, texts ...string) *outputDriver {
	d := &outputDriver{}
	for i, text := range texts {
		for offset := range len(text) {
			chunk := &messages.OutputChunk{Task: first + 2*uint64(i), Offset: int64(offset), Data: []byte{text[offset]}}
			d.chunks = append(d.chunks, chunk)
		}
	}
	return d
}

func (d *outputDriver) ReadOutput(
	ctx context.Context, request *messages.ReadOutputRequest,
) (*messages.ReadOutputResponse, error) {
	if request.Wait && d.later != nil {
		d.chunks = append(d.chunks, d.later)
	} else if request.Wait {
		<-ctx.Done()
	}
	at, _ := strconv.Atoi(string(request.Position))
	rest := d.chunks[at:]
	if len(request.Tasks) > 0 {
		rest = nil
	}
	for _, wanted := range request.Tasks {
		for _, chunk := range d.chunks {
			if chunk.Task == wanted.Task && chunk.Offset >= wanted.StdoutOffset {
				rest = append(rest, chunk)
			}
		}
	}
	count := min(len(rest), 2)
	return &messages.ReadOutputResponse{
		Chunks: rest[:count], Position: fmt.Append(nil, at+count), CaughtUp: count == len(rest),
	}, nil
}

func TestOutputOfTwoDriversComesOnceAndEachTaskInItsTurn(t *testing.T) {
	r := New(map[string]driver.Driver{"a": withOutput(1, "abc", "f", "ij"), "b": withOutput(2, "de", "gh")})
	tasks := []*messages.OutputRange{{Task: 1}, {Task: 2}, {Task: 3}, {Task: 4}, {Task: 5}}
	for want, request := range map[string]*messages.ReadOutputRequest{"abcfijdegh": {}, "abcdefghij": {Tasks: tasks}} {
		var got strings.Builder
		for caughtUp := false; !caughtUp && got.Len() <= len(want); {
			response, err := r.ReadOutput(t.Context(), request)
			if err != nil {
				t.Fatal(err)
			}
			for _, chunk := range response.Chunks {
				got.Write(chunk.Data)
				if len(request.Tasks) > 0 {
					tasks[chunk.Task-1].StdoutOffset++
				}
			}
			request.Position, caughtUp = response.Position, response.CaughtUp
		}
		if got.String() != want {
			t.Errorf("got %q, want %q", got.String(), want)
		}
	}
}

func TestAReadWaitsForWhicheverDriverWritesFirst(t *testing.T) {
	for _, writer := range []string{"a", "b"} {
		drivers := map[string]driver.Driver{"a": withOutput(1), "b": withOutput(1)}
		drivers[writer].(*outputDriver).later = &messages.OutputChunk{Data: []byte(writer)}
		response, err := New(drivers).ReadOutput(t.Context(), &messages.ReadOutputRequest{Wait: true})
		if err != nil || len(response.Chunks) != 1 || string(response.Chunks[0].Data) != writer {
			t.Errorf("got %v, %v", response, err)
		}
	}
}
