package supervisor

import (
	"context"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/troupe/troupe/actors/gateway"
	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/logbridge"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/messagesconnect"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage/memory"
)

type fixedElection bool

func (leading fixedElection) Observe(notify func(bool)) func() {
	notify(bool(leading))
	return func() {}
}

// pair is a leader and a follower. It is also the follower's dialer, which records the requests that it forwards.
type pair struct {
	leader, follower *Server
	// url is the follower's API.
	url string

	mu        sync.Mutex
	forwarded []*plumbing.FollowerFrame
}

func (p *pair) Dial(context.Context, string) (link.Conn, error) {
	near, far := link.Pipe()
	p.leader.Accept(far, link.Peer{Role: messages.Role_ROLE_SERVER, Key: "s2"})
	return recordingConn{near, p}, nil
}

type recordingConn struct {
	link.Conn
	pair *pair
}

func (c recordingConn) Send(data []byte) {
	frame := &plumbing.FollowerFrame{}
	if proto.Unmarshal(data, frame) == nil && frame.Call != 0 {
		c.pair.mu.Lock()
		c.pair.forwarded = append(c.pair.forwarded, frame)
		c.pair.mu.Unlock()
	}
	c.Conn.Send(data)
}

// lastForwarded returns the last request that the follower has sent to the leader since the last call, or nil.
func (p *pair) lastForwarded() (last *plumbing.FollowerFrame) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, frame := range p.forwarded {
		last = frame
	}
	p.forwarded = nil
	return last
}

func startPair(t *testing.T) *pair {
	p := &pair{}
	config := ServerConfig{Storage: memory.New(), Dialer: p, SecretsKey: make([]byte, 32)}
	start := func(key string, leading bool) *Server {
		config.Key = key
		config.Election = fixedElection(leading)
		server, err := StartServer(logbridge.NewActorSystem(hclog.NewNullLogger()), config)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = server.Stop(context.Background()) })
		if err := server.Ready(t.Context()); err != nil {
			t.Fatal(err)
		}
		return server
	}
	p.leader = start("s1", true)
	for _, key := range []string{"s1", "s2"} {
		server := &plumbing.Server{Name: key, Key: key, Address: key + ":1", Level: plumbing.CurrentLevel}
		mustCall[*plumbing.RegisterServerResponse](t, p.leader, &plumbing.RegisterServerRequest{Server: server})
	}
	p.follower = start("s2", false)
	mustCall[*messages.GetQueuesResponse](t, p.follower, &messages.GetQueuesRequest{})
	web := httptest.NewServer(api.NewHandler(p.follower, nil))
	t.Cleanup(web.Close)
	p.url = web.URL
	return p
}

func mustCall[Response proto.Message](t *testing.T, server *Server, request proto.Message) Response {
	t.Helper()
	response, err := callWithRetries[Response](t.Context(), server.client(), request)
	if err != nil {
		t.Fatal(err)
	}
	return response
}

func (p *pair) newToken(t *testing.T, role messages.Role) *messages.CreateTokenResponse {
	return mustCall[*messages.CreateTokenResponse](t, p.leader, &messages.CreateTokenRequest{Role: role})
}

// bearer is an HTTP client that sends a token.
type bearer string

func (token bearer) Do(request *http.Request) (*http.Response, error) {
	request.Header.Set("Authorization", "Bearer "+string(token))
	return http.DefaultTransport.RoundTrip(request)
}

// anyMessage gives Connect one type for the messages of every method.
type anyMessage struct{ proto.Message }

// callOverHTTP makes a unary call, or reads a stream to its end.
func (p *pair) callOverHTTP(
	ctx context.Context, token string, rpc protoreflect.MethodDescriptor, m proto.Message,
) error {
	initialize := connect.WithResponseInitializer(func(_ connect.Spec, response any) error {
		output, err := protoregistry.GlobalTypes.FindMessageByName(rpc.Output().FullName())
		response.(*anyMessage).Message = output.New().Interface()
		return err
	})
	url := p.url + "/" + string(rpc.Parent().FullName()) + "/" + string(rpc.Name())
	client := connect.NewClient[anyMessage, anyMessage](bearer(token), url, initialize)
	request := connect.NewRequest(&anyMessage{m})
	if !rpc.IsStreamingServer() {
		_, err := client.CallUnary(ctx, request)
		return err
	}
	stream, err := client.CallServerStream(ctx, request)
	if err != nil {
		return err
	}
	defer stream.Close()
	for stream.Receive() {
	}
	return stream.Err()
}

// examples has valid requests for methods whose empty request is not one. A method that names something which the
// cluster lacks is refused by its handler, and so has come the whole way too. A write need not have one, since all are
// forwarded alike, and the test of the registry's cases covers the rest of its way.
var examples = map[protoreflect.Name]proto.Message{
	"Act":          &messages.ActRequest{Actions: []*messages.Action{{Name: "s0", Verb: messages.Verb_VERB_STOP}}},
	"Apply":        &messages.ApplyRequest{Pools: []*messages.PoolDeclaration{{Name: "p", Pool: onePlace}}},
	"ChangeNode":   &messages.ChangeNodeRequest{Name: "absent", Verb: messages.NodeVerb_NODE_VERB_DRAIN},
	"CreateToken":  &messages.CreateTokenRequest{Role: messages.Role_ROLE_VIEWER},
	"ForgetVolume": &messages.ForgetVolumeRequest{Name: "absent"},
	"Logs":         &messages.LogsRequest{Name: "s0"},
	"ReadOutput":   &messages.ReadOutputRequest{Service: 1, Node: 99},
	"RemovePool":   &messages.RemovePoolRequest{Name: "p"},
	"RemoveSecret": &messages.RemoveSecretRequest{Name: "key"},
	"RemoveServer": &messages.RemoveServerRequest{Name: "absent"},
	"RevokeToken":  &messages.RevokeTokenRequest{Id: "absent"},
	"SetSecret":    &messages.SetSecretRequest{Name: "key", Value: []byte("value")},
	"StartExec":    &messages.StartExecRequest{Name: "absent", Argv: []string{"true"}, Session: 1},
	"Why":          &messages.WhyRequest{Name: "s0"},

	"RemoveActorState": &messages.RemoveActorStateRequest{Service: "absent"},
}

// noAgent is how the leader refuses a request for an agent, since the cluster has none.
var noAgent = regexp.MustCompile("node is not connected|node 99 was removed")

var onePlace = &messages.Pool{Kind: &messages.Pool_Count{Count: 1}}

func TestEveryMethodIsAnsweredThroughAFollower(t *testing.T) {
	p := startPair(t)
	declare(t, p.leader, 0, 1)
	admin := p.newToken(t, messages.Role_ROLE_ADMIN)
	caller := &plumbing.Caller{Role: messages.Role_ROLE_ADMIN, TokenId: admin.Id}
	var rpcs []protoreflect.MethodDescriptor
	for file := range protoregistry.GlobalFiles.RangeFiles {
		for i := 0; file.Package() == "troupe.v1" && i < file.Services().Len(); i++ {
			methods := file.Services().Get(i).Methods()
			for j := range methods.Len() {
				rpcs = append(rpcs, methods.Get(j))
			}
		}
	}
	if len(rpcs) <= len(examples) {
		t.Fatalf("only %d methods were found", len(rpcs))
	}
	for _, rpc := range rpcs {
		method := gateway.MethodOf(rpc.Input())
		request := examples[rpc.Name()]
		if request == nil {
			request = method.Request.New().Interface()
		}
		p.lastForwarded()
		err := p.callOverHTTP(t.Context(), admin.Token, rpc, request)
		if method.Write && examples[rpc.Name()] == nil && connect.CodeOf(err) == connect.CodeInvalidArgument {
			continue
		}
		if err != nil && connect.CodeOf(err) != connect.CodeNotFound && !noAgent.MatchString(err.Error()) {
			t.Errorf("%s: %v (if the request is at fault, add a valid one to examples)", rpc.Name(), err)
		}
		frame := p.lastForwarded()
		if method.Write && !proto.Equal(frame.GetCaller(), caller) {
			t.Errorf("%s reached the leader as %v, and not with its caller", rpc.Name(), frame)
		}
	}
}

func TestTheRegistryHasACaseForEveryKindOfOperation(t *testing.T) {
	kinds := (&plumbing.Operation{}).ProtoReflect().Descriptor().Oneofs().Get(0).Fields()
	for i := range kinds.Len() {
		op := (&plumbing.Operation{}).ProtoReflect()
		op.Set(kinds.Get(i), op.NewField(kinds.Get(i)))
		outcome := registry.NewWriter().Apply(op.Interface().(*plumbing.Operation), time.Unix(1, 0))
		if strings.Contains(outcome.Failure.GetMessage(), "has no case") {
			t.Errorf("%v: add one to Writer.dispatch", outcome.Failure)
		}
	}
}

func TestAViewerReadsThroughAFollower(t *testing.T) {
	p := startPair(t)
	declare(t, p.leader, 0, 1)
	viewer := p.newToken(t, messages.Role_ROLE_VIEWER)
	client := messagesconnect.NewTroupeServiceClient(bearer(viewer.Token), p.url)

	overview, err := client.GetOverview(t.Context(), &messages.GetOverviewRequest{})
	if overview.GetRole() != messages.Role_ROLE_VIEWER {
		t.Errorf("the gateway took the caller for %v: %v", overview.GetRole(), err)
	}
	_, err = client.GetTree(t.Context(), &messages.GetTreeRequest{})
	caller := p.lastForwarded().GetCaller()
	if err != nil || !proto.Equal(caller, &plumbing.Caller{Role: messages.Role_ROLE_VIEWER, TokenId: viewer.Id}) {
		t.Errorf("the leader was told of the caller %v: %v", caller, err)
	}
	// A server reads logs with requests of its own, on the viewer's behalf.
	logs := messages.File_troupe_v1_api_proto.Services().Get(0).Methods().ByName("Logs")
	if err := p.callOverHTTP(t.Context(), viewer.Token, logs, examples["Logs"]); err != nil {
		t.Errorf("logs: %v", err)
	}
}

// askLeader sends a request over the follower's link, past the follower's own gateway.
func (p *pair) askLeader(t *testing.T, role messages.Role, request proto.Message) (proto.Message, error) {
	envelope := &plumbing.Envelope{Message: request, Caller: &plumbing.Caller{Role: role}}
	return p.follower.tree.Call(t.Context(), p.follower.tree.PID("uplink"), envelope)
}

func TestARequestThatHasNoCaseInTheFramesReachesTheLeader(t *testing.T) {
	p := startPair(t)
	response, err := p.askLeader(t, messages.Role_ROLE_VIEWER, &messages.GetOverviewRequest{})
	overview, _ := response.(*messages.GetOverviewResponse)
	if overview.GetRole() != messages.Role_ROLE_VIEWER || p.lastForwarded().GetOther() == nil {
		t.Errorf("got %v and %v", response, err)
	}
}

func TestTheLeaderAuthorizesWhatAFollowerForwards(t *testing.T) {
	p := startPair(t)
	for want, request := range map[string]proto.Message{
		"a token with the role viewer may not call Apply": examples["Apply"],
		"a token with the role viewer may not read specs": &messages.ListServicesRequest{WithSpecs: true},
		"Serving is not a request":                        &plumbing.Serving{},
	} {
		_, err := p.askLeader(t, messages.Role_ROLE_VIEWER, request)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheGatewayAuthorizesTheCallerOfAContext(t *testing.T) {
	ctx := guard.WithCaller(t.Context(), guard.Caller{Role: messages.Role_ROLE_AGENT})
	_, err := startServer(t).Call(ctx, &messages.ListNodesRequest{})
	if err == nil || !strings.Contains(err.Error(), "the role agent may not call ListNodes") {
		t.Errorf("got %v", err)
	}
}
