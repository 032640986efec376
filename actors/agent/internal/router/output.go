package router

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"sync"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

// maxOutput is the limit on the data of a response.
const maxOutput = 1 << 20

// outputSource is one driver's part in a ReadOutput.
type outputSource struct {
	name     string
	keeper   driver.OutputKeeper
	request  *messages.ReadOutputRequest
	response *messages.ReadOutputResponse
	err      error
}

func (s *outputSource) hasNews() bool { return s.err != nil || len(s.response.Chunks) > 0 }

func (r *Router) outputSources() (sources []*outputSource) {
	for _, name := range r.names {
		if keeper, able := r.drivers[name].(driver.OutputKeeper); able {
			sources = append(sources, &outputSource{name: name, keeper: keeper})
		}
	}
	return sources
}

// ReadOutput reads from every driver, since a job may have changed from one to another. A position joins theirs.
func (r *Router) ReadOutput(
	ctx context.Context, request *messages.ReadOutputRequest,
) (*messages.ReadOutputResponse, error) {
	sources := r.outputSources()
	if len(sources) == 0 {
		return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_CONFLICT, "its drivers keep no exact output")
	}
	for _, s := range sources {
		s.request, s.err = requestFor(s.name, request)
		if s.err == nil {
			s.response, s.err = s.keeper.ReadOutput(ctx, s.request)
		}
	}
	if request.Wait && !request.FromEnd && !slices.ContainsFunc(sources, (*outputSource).hasNews) {
		awaitOutput(ctx, sources)
	}
	for _, s := range sources {
		if s.err != nil {
			return nil, s.err
		}
	}
	if len(request.Tasks) > 0 {
		return joinByTask(request, sources), nil
	}
	return joinInOrder(sources), nil
}

// requestFor returns a request with one driver's part of the positions, which does not wait.
func requestFor(name string, request *messages.ReadOutputRequest) (*messages.ReadOutputRequest, error) {
	positions, err := url.ParseQuery(string(request.Position))
	released, releaseErr := url.ParseQuery(string(request.Release.GetPosition()))
	if err != nil || releaseErr != nil {
		return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_INVALID,
			"the position is not one that the node has given")
	}
	own := &messages.ReadOutputRequest{
		Service: request.Service, Node: request.Node, Tasks: request.Tasks, Position: []byte(positions.Get(name)),
		MaxBytes: request.MaxBytes, FromEnd: request.FromEnd,
	}
	if request.Release != nil {
		own.Release = &messages.OutputRelease{Position: []byte(released.Get(name)), Tasks: request.Release.Tasks}
	}
	return own, nil
}

// awaitOutput reads again from all the drivers at once, until one of them has something.
func awaitOutput(ctx context.Context, sources []*outputSource) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	read := func(s *outputSource) {
		defer cancel()
		s.request.Wait = true
		s.response, s.err = s.keeper.ReadOutput(ctx, s.request)
	}
	var reads sync.WaitGroup
	for _, s := range sources[1:] {
		reads.Go(func() { read(s) })
	}
	read(sources[0])
	reads.Wait()
}

// joinInOrder returns the chunks of one driver. Those of the others are left for the next request.
func joinInOrder(sources []*outputSource) *messages.ReadOutputResponse {
	joined := &messages.ReadOutputResponse{CaughtUp: true}
	positions := url.Values{}
	for _, s := range sources {
		position := s.response.Position
		if len(joined.Chunks) > 0 && len(s.response.Chunks) > 0 {
			position, joined.CaughtUp = s.request.Position, false
		} else {
			joined.Chunks = append(joined.Chunks, s.response.Chunks...)
			joined.CaughtUp = joined.CaughtUp && s.response.CaughtUp
		}
		positions.Set(s.name, string(position))
	}
	joined.Position = []byte(positions.Encode())
	return joined
}

// joinByTask puts the chunks in the order of the request's tasks. It stops where any driver has, since no task may
// follow one that has more to read.
func joinByTask(request *messages.ReadOutputRequest, sources []*outputSource) *messages.ReadOutputResponse {
	joined := &messages.ReadOutputResponse{CaughtUp: true}
	room := maxOutput
	if request.MaxBytes > 0 {
		room = int(min(request.MaxBytes, maxOutput))
	}
	for _, wanted := range request.Tasks {
		for _, s := range sources {
			chunks := s.response.Chunks
			count := slices.IndexFunc(chunks, func(c *messages.OutputChunk) bool { return c.Task != wanted.Task })
			if count < 0 {
				count = len(chunks)
			}
			for _, chunk := range chunks[:count] {
				room -= len(chunk.Data)
			}
			joined.Chunks = append(joined.Chunks, chunks[:count]...)
			s.response.Chunks = chunks[count:]
			if len(s.response.Chunks) == 0 && !s.response.CaughtUp {
				joined.CaughtUp = false
			}
		}
		if room <= 0 && slices.ContainsFunc(sources, (*outputSource).hasNews) {
			joined.CaughtUp = false
		}
		if !joined.CaughtUp {
			break
		}
	}
	return joined
}

// ServicesWithOutput implements [driver.OutputKeeper].
func (r *Router) ServicesWithOutput(ctx context.Context) (all []uint64, _ error) {
	for _, s := range r.outputSources() {
		services, err := s.keeper.ServicesWithOutput(ctx)
		if err != nil {
			return nil, err
		}
		all = append(all, services...)
	}
	slices.Sort(all)
	return slices.Compact(all), nil
}

// ExpireOutput implements [driver.OutputKeeper].
func (r *Router) ExpireOutput(ctx context.Context, service, below uint64) (err error) {
	for _, s := range r.outputSources() {
		err = errors.Join(err, s.keeper.ExpireOutput(ctx, service, below))
	}
	return err
}
