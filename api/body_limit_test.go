package api

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
)

func padded(size int) []byte { return []byte("{" + strings.Repeat(" ", size-2) + "}") }

func answerTo(handler http.Handler, request *http.Request) string {
	recorder := httptest.NewRecorder()
	handler.ServeHTTP(recorder, request)
	return recorder.Body.String()
}

func has(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestRequestThatSaysItIsTooLargeIsRefusedUnread(t *testing.T) {
	c := newCluster(t)
	request := jsonRequest(listNodes, c.token.Encode(), forbiddenBody{t})
	request.ContentLength = 1 << 30
	has(t, answerTo(c.handler(oneNode), request), "the request has 1 GiB, and the limit is 64 MiB")
}

func TestARequestThatIsTooLargeIsRefusedForGoodHoweverItComes(t *testing.T) {
	const limit = 1 << 20
	c := newCluster(t)
	handler := newHandler(c.authenticating(oneNode), nil, limit)
	for _, length := range []int64{limit + 1, -1} {
		request, recorder := jsonRequest(listNodes, c.token.Encode(),
			bytes.NewReader(padded(limit+1))), httptest.NewRecorder()
		request.ContentLength = length
		handler.ServeHTTP(recorder, request)
		equal(t, recorder.Code, http.StatusBadRequest)
		has(t, recorder.Body.String(), "the limit is 1 MiB: send less at once")
	}
}

func TestLargeRequestsShareABudgetAndSmallOnesPass(t *testing.T) {
	const limit = 1 << 20
	c := newCluster(t)
	handler := newHandler(c.authenticating(oneNode), nil, limit)
	ask := func(body io.Reader) string { return answerTo(handler, jsonRequest(listNodes, c.token.Encode(), body)) }
	// stall sends all of a request but its last byte.
	stall := func(size int) (finish func()) {
		reader, writer := io.Pipe()
		answer := make(chan string)
		go func() { answer <- ask(reader) }()
		must(writer.Write(padded(size)[:size-2]))
		must(writer.Write([]byte(" ")))
		return func() {
			must(writer.Write([]byte("}")))
			equal(t, writer.Close(), nil)
			has(t, <-answer, `"n1"`)
		}
	}

	for range 10 {
		defer stall(uncountedBytes + 1000)()
	}
	first := stall(limit)
	has(t, ask(bytes.NewReader(padded(limit))), `"n1"`)
	second := stall(limit)
	has(t, ask(bytes.NewReader(padded(limit))), "2 MiB of large requests in hand: try again")
	has(t, ask(bytes.NewReader(padded(uncountedBytes))), `"n1"`)

	var small bytes.Buffer
	writer := gzip.NewWriter(&small)
	must(writer.Write(padded(limit)))
	equal(t, writer.Close(), nil)
	request := jsonRequest(listNodes, c.token.Encode(), &small)
	request.Header.Set("Content-Encoding", "gzip")
	has(t, answerTo(handler, request), "large requests in hand")

	first()
	second()
	has(t, ask(bytes.NewReader(padded(limit))), `"n1"`)
}

func TestRequestOfTooManyValuesIsRefusedBeforeItIsDecoded(t *testing.T) {
	const services = maxDecodeCost/messageCost + 1
	c := newCluster(t)
	handler := c.handler(func(context.Context, proto.Message) (proto.Message, error) {
		return &messages.ApplyResponse{}, nil
	})
	one := must(proto.Marshal(&messages.ApplyRequest{Services: []*messages.ServiceDeclaration{{}}}))
	for kind, body := range map[string][]byte{
		"application/proto": bytes.Repeat(one, services),
		"application/json":  []byte(`{"services":[` + strings.Repeat("{},", services) + `{}]}`),
	} {
		request := jsonRequest("/troupe.v1.TroupeService/Apply", c.token.Encode(), bytes.NewReader(body))
		request.Header.Set("Content-Type", kind)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		has(t, answerTo(handler, request), "send fewer services or items at once")
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; used > 12*uint64(len(body)) {
			t.Errorf("refusing %d bytes of %s took %d", len(body), kind, used)
		}
	}
}

func TestLargestRequestsOfUsersAreWithinTheDecodeLimit(t *testing.T) {
	template := &messages.TaskTemplate{Env: map[string]string{}, Resources: &messages.Resources{}}
	for i := range 50 {
		template.Env[fmt.Sprint("V", i)] = "x"
	}
	service := must(proto.Marshal(&messages.ApplyRequest{
		Services: []*messages.ServiceDeclaration{{Spec: &messages.ServiceSpec{Template: template}}},
	}))
	job := must(proto.Marshal(&messages.ApplyRequest{
		Services: []*messages.ServiceDeclaration{{Items: strings.Fields(strings.Repeat("x ", 1000))}},
	}))
	fields := (&messages.ApplyRequest{}).ProtoReflect().Descriptor().Fields()
	if cost := 10_000*wireDecodeCost(service, fields, 0) + 2000*wireDecodeCost(job, fields, 0); cost > maxDecodeCost {
		t.Errorf("10,000 services with 50 variables each, and two million items, have a cost of %d", cost)
	}
}
