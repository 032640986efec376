package query

import (
	"context"
	"errors"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"connectrpc.com/connect"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/messagesconnect"
)

// server lists three of everything, one on each page, and cuts its first log stream short.
type server struct {
	messagesconnect.UnimplementedTroupeServiceHandler
	streams atomic.Int32
}

func page(token string) (id uint64, next string) {
	id, _ = strconv.ParseUint(token, 10, 64)
	if id < 2 {
		next = strconv.FormatUint(id+1, 10)
	}
	return id, next
}

func (*server) ListServices(
	_ context.Context, r *messages.ListServicesRequest,
) (*messages.ListServicesResponse, error) {
	id, next := page(r.PageToken)
	return &messages.ListServicesResponse{
		Services: []*messages.ServiceStatus{{Id: id}}, Version: 10 + id, NextPageToken: next,
	}, nil
}

func (*server) ListTasks(_ context.Context, r *messages.ListTasksRequest) (*messages.ListTasksResponse, error) {
	id, next := page(r.PageToken)
	return &messages.ListTasksResponse{Tasks: []*messages.TaskInfo{{Id: id}}, NextPageToken: next}, nil
}

func (s *server) Logs(
	_ context.Context, _ *messages.LogsRequest, stream *connect.ServerStream[messages.LogsResponse],
) error {
	a := &messages.LogLine{Task: 1, At: 5, Text: []byte("a")}
	b := &messages.LogLine{Task: 1, At: 7, Text: []byte("b")}
	c := &messages.LogLine{Task: 1, At: 7, Text: []byte("c")}
	early := &messages.LogLine{Task: 2, At: 1, Text: []byte("x")}
	if s.streams.Add(1) > 1 {
		return stream.Send(&messages.LogsResponse{Lines: []*messages.LogLine{early, a, b, c}})
	}
	if err := stream.Send(&messages.LogsResponse{Lines: []*messages.LogLine{a, b}}); err != nil {
		return err
	}
	return connect.NewError(connect.CodeUnavailable, errors.New("restarting"))
}

func serve(t *testing.T, server messagesconnect.TroupeServiceHandler) Client {
	_, handler := messagesconnect.NewTroupeServiceHandler(server)
	listening := httptest.NewServer(handler)
	t.Cleanup(listening.Close)
	return messagesconnect.NewTroupeServiceClient(listening.Client(), listening.URL)
}

func TestListingsFollowTheirPages(t *testing.T) {
	client := serve(t, &server{})
	services, version, err := Services(t.Context(), client, &messages.ListServicesRequest{})
	if err != nil || len(services) != 3 || services[2].Id != 2 || version != 10 {
		t.Errorf("got %v at version %d, %v", services, version, err)
	}
	tasks, err := Tasks(t.Context(), client, &messages.ListTasksRequest{})
	if err != nil || len(tasks) != 3 || tasks[2].Id != 2 {
		t.Errorf("got %v, %v", tasks, err)
	}
}

func TestLogsResumeWithoutLossOrRepeat(t *testing.T) {
	var got []string
	visit := func(lines []*messages.LogLine) error {
		for _, line := range lines {
			got = append(got, string(line.Text))
		}
		return nil
	}
	for _, follow := range []bool{true, false} {
		got = nil
		reader := NewLogReader(serve(t, &server{}), &messages.LogsRequest{})
		err := errors.Join(reader.Read(t.Context(), follow, visit), reader.Read(t.Context(), false, visit))
		if want := []string{"a", "b", "x", "c"}; err != nil || !slices.Equal(got, want) {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

// manyTasks is more than a bookmark has room for.
const manyTasks = 200_000

// crowdedServer has one line from each of many tasks, and breaks its first stream after the last.
type crowdedServer struct{ server }

func (s *crowdedServer) Logs(
	_ context.Context, request *messages.LogsRequest, stream *connect.ServerStream[messages.LogsResponse],
) error {
	response := &messages.LogsResponse{}
	for at := request.Since.AsTime().UnixNano(); at < manyTasks; at++ {
		response.Lines = append(response.Lines, &messages.LogLine{Task: uint64(at), At: at})
	}
	if err := stream.Send(response); err != nil || s.streams.Add(1) > 1 {
		return err
	}
	return connect.NewError(connect.CodeUnavailable, errors.New("restarting"))
}

func TestLogsOfVeryManyTasksAreNotRepeated(t *testing.T) {
	for _, follow := range []bool{true, false} {
		count := 0
		reader := NewLogReader(serve(t, &crowdedServer{}), &messages.LogsRequest{})
		err := reader.Read(t.Context(), follow, func(lines []*messages.LogLine) error {
			count += len(lines)
			return nil
		})
		if err != nil || count != manyTasks {
			t.Errorf("with follow %t: got %d lines, and %v", follow, count, err)
		}
	}
}
