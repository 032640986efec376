package api

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/troupe/troupe/actors/gateway"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/messagesconnect"
)

// callAs makes one call with a token that the gateway judges so, and returns the answer and the log.
func callAs(
	t *testing.T, role messages.Role, verdict error, procedure, body string,
) (*httptest.ResponseRecorder, string) {
	var log bytes.Buffer
	handler := NewHandler(gatewayFunc(func(_ context.Context, request proto.Message) (proto.Message, error) {
		if _, ok := request.(*plumbing.AuthenticateRequest); ok {
			return &plumbing.AuthenticateResponse{Role: role}, verdict
		}
		return nil, messages.Failf(missing, "it reached the gateway")
	}), hclog.New(&hclog.LoggerOptions{Output: &log}))
	recorder := httptest.NewRecorder()
	handler.ServeHTTP(recorder, jsonRequest(procedure, newCluster(t).token.Encode(), strings.NewReader(body)))
	return recorder, log.String()
}

func TestEachRoleMakesOnlyItsCalls(t *testing.T) {
	// This repeats the table on purpose, so that no call is opened to viewers by a slip.
	forViewers := []protoreflect.Name{
		"ListServices", "ListTasks", "ListNodes", "ListPools", "ListEndpoints", "ListEvents", "GetQueues",
		"GetOverview", "GetNodeMap", "GetTree", "Logs", "Why", "ListServers", "ListVolumes",
		"ListResults", "ReadOutput", "ListActorState",
	}
	for _, service := range services() {
		for i := range service.Methods().Len() {
			method := service.Methods().Get(i).Name()
			for number := range messages.Role_name {
				role := messages.Role(number)
				answer, log := callAs(t, role, nil, "/"+string(service.FullName())+"/"+string(method), "{}")
				allowed := role == messages.Role_ROLE_ADMIN ||
					role == messages.Role_ROLE_VIEWER && slices.Contains(forViewers, method)
				if allowed == (answer.Code == http.StatusForbidden) || allowed != (log == "") {
					t.Errorf("%s by %s: got %d, and logged %q", method, role, answer.Code, log)
				}
			}
		}
	}
}

func TestOnlyAdminsReadSpecs(t *testing.T) {
	for role, want := range map[messages.Role]int{
		messages.Role_ROLE_ADMIN: http.StatusNotFound, messages.Role_ROLE_VIEWER: http.StatusForbidden,
	} {
		for _, body := range []string{`{"with_specs": true}`, `{"with_revisions": true}`} {
			answer, _ := callAs(t, role, nil, messagesconnect.TroupeServiceListServicesProcedure, body)
			equal(t, answer.Code, want)
		}
	}
}

func TestExpiredTokenIsToldSo(t *testing.T) {
	const words = "the token expired yesterday"
	answer, log := callAs(t, 0, messages.Failf(messages.FailureCode_FAILURE_CODE_UNAUTHENTICATED, words),
		listNodes, "{}")
	if answer.Code != http.StatusUnauthorized || !strings.Contains(answer.Body.String(), words) ||
		!strings.Contains(log, words) {
		t.Errorf("got %d, %s, and logged %q", answer.Code, answer.Body, log)
	}
}

type backedUp struct {
	gatewayFunc
	file []byte
}

func (b backedUp) WriteBackup(_ context.Context, to io.Writer) error {
	_, err := to.Write(b.file)
	return err
}

func TestBackupIsStreamedInBoundedParts(t *testing.T) {
	c := newCluster(t)
	file := bytes.Repeat([]byte("troupe"), backupPartBytes)
	handler := NewHandler(backedUp{c.authenticating(oneNode), file}, nil)
	server := httptest.NewServer(http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		request.Header.Set("Authorization", "Bearer "+c.token.Encode())
		handler.ServeHTTP(writer, request)
	}))
	defer server.Close()
	stream := must(messagesconnect.NewClusterServiceClient(server.Client(), server.URL).Backup(t.Context(),
		&messages.BackupRequest{}))
	defer stream.Close()
	var got []byte
	for stream.Receive() {
		equal(t, len(stream.Msg().Data) <= backupPartBytes, true)
		got = append(got, stream.Msg().Data...)
	}
	equal(t, stream.Err(), nil)
	equal(t, bytes.Equal(got, file), true)
}

func TestAConnectionWhoseTokenIsRefusedIsClosed(t *testing.T) {
	recorder := httptest.NewRecorder()
	newCluster(t).handler(oneNode).ServeHTTP(recorder,
		jsonRequest(listNodes, newCluster(t).token.Encode(), strings.NewReader("{}")))
	equal(t, recorder.Header().Get("Connection"), "close")
}

func TestEveryCallWithARequestIDIsDeclaredAWrite(t *testing.T) {
	for _, service := range services() {
		for i := range service.Methods().Len() {
			request := service.Methods().Get(i).Input()
			hasID := request.Fields().ByName("request_id") != nil
			if gateway.MethodOf(request).Write != hasID {
				t.Errorf("%s: its row must be a write if and only if it has a request_id", request.Name())
			}
		}
	}
}

func TestTheGatewayIsToldWhoCalls(t *testing.T) {
	c := newCluster(t)
	callers := make(chan *plumbing.Caller, 1)
	client, unary := c.streamingClient(
		c.handler(func(ctx context.Context, request proto.Message) (proto.Message, error) {
			callers <- callerOf(ctx).Identity()
			if exec, ok := request.(*messages.StartExecRequest); ok {
				equal(t, exec.Credential, "admin")
				return &messages.StartExecResponse{}, nil
			}
			return echo(ctx, request)
		}))
	want := &plumbing.Caller{Role: messages.Role_ROLE_ADMIN, TokenId: "admin"}
	must(applyAs(t.Context(), client, "on a stream"))
	equal(t, <-callers, want)
	must(client.StartExec(t.Context(), &messages.StartExecRequest{Credential: "another's"}))
	equal(t, <-callers, want)
	equal(t, unary.Load(), 1)
}
