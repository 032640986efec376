package fakedriver

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

const (
	// chunksPerReply is small, so that most tasks' output takes several requests.
	chunksPerReply = 3
	outputWait     = 5 * time.Second

	stdout = messages.LogStream_LOG_STREAM_STDOUT
	stderr = messages.LogStream_LOG_STREAM_STDERR
)

// Writing makes the tasks of jobs write, and their driver keep what they wrote.
type Writing struct {
	// Wrote is told of every write.
	Wrote func(task uint64, stream messages.LogStream, text string)
	// Await suspends a read until the function that it hands out is called. It reports whether to go on.
	Await func(arrange func(wake func())) bool
}

// keptOutput is what a driver has of jobs' output.
type keptOutput struct {
	// chunks are by job, in the order of writing. One that is gone is nil, so that positions stay good.
	chunks  map[uint64][]*messages.OutputChunk
	waiting []func()
}

// writer is the output of one task. It has lines like "<slot 3, 1>", which its writes cut in the middle. In every other
// job they name the task, so that no two attempts write the same.
type writer struct {
	driver *Driver
	launch driver.Launch
	sizes  map[messages.LogStream]int64
}

func (d *Driver) beginOutput(launch driver.Launch) *writer {
	if d.Writing == nil || !launch.Spec.IsJob() {
		return nil
	}
	w := &writer{driver: d, launch: launch, sizes: map[messages.LogStream]int64{}}
	w.write(stdout, "<%s, 1>\n<%[1]s, ")
	w.write(stderr, "<%s, began>\n")
	w.write(stdout, "2 of %s>\n<%[1]s")
	return w
}

// end writes the rest, and returns the task's result. The writer may be nil.
func (w *writer) end() *messages.TaskResult {
	if w == nil {
		return nil
	}
	w.write(stdout, ", 3 of %s>\n")
	w.write(stderr, "<%s, ended>")
	w.write(stdout, "<%s, last>")
	w.add(&messages.OutputChunk{End: true})
	return &messages.TaskResult{OutputKept: true, StdoutBytes: w.sizes[stdout], StderrBytes: w.sizes[stderr]}
}

func (w *writer) write(stream messages.LogStream, format string) {
	task := w.launch.Task
	name := fmt.Sprint("slot ", task.Slot)
	if task.Service%2 == 0 {
		name = fmt.Sprint("task ", task.Id)
	}
	text := fmt.Sprintf(format, name)
	w.driver.Writing.Wrote(task.Id, stream, text)
	w.add(&messages.OutputChunk{Stream: stream, Offset: w.sizes[stream], Data: []byte(text)})
	w.sizes[stream] += int64(len(text))
}

func (w *writer) add(chunk *messages.OutputChunk) {
	task, kept := w.launch.Task, &w.driver.kept
	chunk.Task, chunk.Slot = task.Id, task.Slot
	chunk.Attempt, chunk.Iteration = w.launch.Attempt, w.launch.Record.GetIteration()
	kept.chunks[task.Service] = append(kept.chunks[task.Service], chunk)
	for _, wake := range kept.waiting {
		w.driver.clock.AfterFunc(0, wake)
	}
	kept.waiting = nil
}

// ReadOutput implements [driver.OutputKeeper].
func (d *Driver) ReadOutput(
	_ context.Context, request *messages.ReadOutputRequest,
) (*messages.ReadOutputResponse, error) {
	response := d.kept.read(request)
	if len(response.Chunks) > 0 || !request.Wait || d.Writing == nil {
		return response, nil
	}
	// Any write ends the wait, as it may for a real driver.
	live := d.Writing.Await(func(wake func()) {
		woken := false
		once := func() {
			if !woken {
				woken = true
				wake()
			}
		}
		d.kept.waiting = append(d.kept.waiting, once)
		d.clock.AfterFunc(outputWait, once)
	})
	if !live {
		return nil, context.Canceled
	}
	return d.kept.read(request), nil
}

func (k *keptOutput) read(request *messages.ReadOutputRequest) *messages.ReadOutputResponse {
	all := k.chunks[request.Service]
	response := &messages.ReadOutputResponse{}
	if len(request.Tasks) == 0 {
		at, _ := strconv.Atoi(string(request.Position))
		if request.FromEnd {
			at = len(all)
		}
		for ; at < len(all) && len(response.Chunks) < chunksPerReply; at++ {
			if all[at] != nil {
				response.Chunks = append(response.Chunks, proto.CloneOf(all[at]))
			}
		}
		response.Position, response.CaughtUp = []byte(strconv.Itoa(at)), at >= len(all)
		return response
	}
	for _, wanted := range request.Tasks {
		for _, chunk := range all {
			if rest := restOf(chunk, wanted); rest != nil && len(response.Chunks) == chunksPerReply {
				return response
			} else if rest != nil {
				response.Chunks = append(response.Chunks, rest)
			}
		}
	}
	response.CaughtUp = true
	return response
}

// restOf returns the part of a chunk that is within a range, or nil.
func restOf(chunk *messages.OutputChunk, wanted *messages.OutputRange) *messages.OutputChunk {
	if chunk.GetTask() != wanted.Task {
		return nil
	}
	from := wanted.StdoutOffset
	if chunk.Stream == stderr {
		from = wanted.StderrOffset
	}
	rest := proto.CloneOf(chunk)
	skipped := min(max(from-chunk.Offset, 0), int64(len(chunk.Data)))
	rest.Offset, rest.Data = rest.Offset+skipped, rest.Data[skipped:]
	if len(rest.Data) == 0 && !rest.End {
		return nil
	}
	return rest
}

// LoseOutput deletes one write of a job's tasks, as damage to a disk would. It reports whether it found one.
func (d *Driver) LoseOutput(job uint64) bool {
	chunks := d.kept.chunks[job]
	if len(chunks) == 0 {
		return false
	}
	at := d.clock.Random() % uint64(len(chunks))
	found := len(chunks[at].GetData()) > 0
	if found {
		chunks[at] = nil
	}
	return found
}

// ServicesWithOutput implements [driver.OutputKeeper].
func (d *Driver) ServicesWithOutput(context.Context) ([]uint64, error) {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(d.kept.chunks)), func(job uint64) bool {
		return !slices.ContainsFunc(d.kept.chunks[job], func(chunk *messages.OutputChunk) bool { return chunk != nil })
	}), nil
}

// ExpireOutput implements [driver.OutputKeeper].
func (d *Driver) ExpireOutput(_ context.Context, service, below uint64) error {
	for i, chunk := range d.kept.chunks[service] {
		if chunk.GetTask() < below {
			d.kept.chunks[service][i] = nil
		}
	}
	return nil
}
