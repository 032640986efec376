package gateway

import (
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// methods has a row for each request that a server answers. Package api routes, authorizes and retries by it, and
// the gateway authorizes, validates, forwards and dispatches by it. CONTRIBUTING.md says how to add a row.
var methods = byRequest(
	// TroupeService.
	operation[*messages.ApplyResponse](Admin, validate.ApplyRequest).forNodes(appliesOwnKinds),
	operation[*messages.ActResponse](Admin, validate.ActRequest).forNodes(actsOnOwnKinds),
	operation[*messages.RemovePoolResponse](Admin, validate.RemovePoolRequest),
	read(Admin, (*gateway).preview),
	read(Viewer, (*gateway).listServices).restrict(readsSpecs).status(),
	read(Viewer, (*gateway).why).status(),
	read(Viewer, (*gateway).listTasks).status(),
	read(Viewer, fromSnapshot(listNodes)).status(),
	read(Viewer, (*gateway).getNodeMap),
	read(Viewer, (*gateway).getOverview),
	read(Viewer, fromSnapshot(listPools)),
	read(Viewer, (*gateway).listEndpoints).status(),
	read(Viewer, (*gateway).listEvents),
	read(Viewer, (*gateway).getQueues),
	read(Viewer, (*gateway).getTree),
	external[*messages.LogsRequest](Viewer),
	read(Viewer, (*gateway).listResults),
	read(Viewer, (*gateway).readOutput),
	externalWrite[*messages.CallActorRequest](Admin),

	// ClusterService.
	read(Viewer, (*gateway).listServers).status(),
	operation[*messages.RemoveServerResponse](Admin, validate.RemoveServerRequest),
	write(Admin, validate.ChangeNodeRequest, (*gateway).changeNode).forNodes(drainsItself),
	external[*messages.CreateTokenRequest](Admin),
	read(Admin, fromSnapshot(listTokens)),
	operation[*messages.RevokeTokenResponse](Admin, validate.RevokeTokenRequest),
	read(Viewer, fromSnapshot(listVolumes)),
	operation[*messages.ForgetVolumeResponse](Admin, validate.ForgetVolumeRequest),
	external[*messages.ListActorStateRequest](Viewer),
	external[*messages.RemoveActorStateRequest](Admin),
	external[*messages.BackupRequest](Admin),
	write(Admin, validate.SetSecretRequest, (*gateway).setSecret),
	read(Admin, (*gateway).listSecrets),
	operation[*messages.RemoveSecretResponse](Admin, validate.RemoveSecretRequest),
	write(Admin, validate.StartExecRequest, (*gateway).startExec),
	onLeader(Admin, validateStep, (*gateway).stepExec),

	// The requests of a program that embeds Troupe. No service has them, so HTTP does not serve them.
	read(Admin, fromSnapshot(getVoterState)),
	write(Admin, validate.EditVoterStateRequest, (*gateway).editVoterState),

	// Troupe's own requests. A server makes some on behalf of a caller, as it does to read a viewer's logs.
	read(Viewer, (*gateway).authenticate),
	read(Viewer, (*gateway).locateLogs),
	read(Viewer, (*gateway).readLogs),
	read(Admin, fromSnapshot(checkPeer)).status(),
	onLeader(Admin, nil, (*gateway).relayExplain),
	onLeader(Admin, nil, relayUsage[*plumbing.ReadActorStats]),
	onLeader(Admin, nil, relayUsage[*plumbing.ReadActorMetrics]),
	onLeader(Admin, validate.PutCredentialRequest, (*gateway).putCredential),
	onLeader(Admin, validate.AdmitNodeRequest, (*gateway).admitNode),
	onLeader(Admin, validate.RegisterServerRequest, (*gateway).registerServer),
	operation[*plumbing.RefuseResponse](Admin, validate.RefuseRequest),
)

// Access says whose tokens may call a method. The tokens of agents and servers may call none.
type Access int

const (
	// Admin allows administrators only.
	Admin Access = iota
	// Viewer allows viewers and administrators.
	Viewer
)

// Allows reports whether a token with the role has this access.
func (a Access) Allows(role messages.Role) bool {
	return role == messages.Role_ROLE_ADMIN || a == Viewer && role == messages.Role_ROLE_VIEWER
}

// Method is a row of the table of methods.
type Method struct {
	Request protoreflect.MessageType
	Access  Access
	// Write is set if the request has the fields request_id and retry, which make it safe to send again. The client
	// fills them in.
	Write bool

	// leaderOnly has a follower forward the request, once it is valid, instead of handling it.
	leaderOnly bool
	// adminAction, if set, returns what a request would do that only an administrator may, or "".
	adminAction func(proto.Message) string
	// nodeRule is nil unless a node may make some requests without a token. See node_rights.go.
	nodeRule nodeRule
	validate func(proto.Message) error
	handle   func(*gateway, call, proto.Message)
}

// MethodOf returns the method that takes requests of a type, or nil.
func MethodOf(request protoreflect.MessageDescriptor) *Method { return methods[request.FullName()] }

// Authorize returns nil if the caller may make the request. A nil caller is trusted.
func (m *Method) Authorize(caller *plumbing.Caller, request proto.Message) *messages.Failure {
	if caller == nil || Admin.Allows(caller.Role) {
		return nil
	}
	action := ""
	if !m.Access.Allows(caller.Role) {
		action = "call " + strings.TrimSuffix(string(m.Request.Descriptor().Name()), "Request")
	} else if m.adminAction != nil {
		action = m.adminAction(request)
	}
	if action == "" {
		return nil
	}
	return caller.Forbidden(action, messages.Role_ROLE_ADMIN)
}

// external declares a method that the server answers outside its actors, because it streams, does I/O or makes a
// secret.
func external[R proto.Message](access Access) *Method {
	var request R
	return &Method{Request: request.ProtoReflect().Type(), Access: access}
}

// read declares a method that changes nothing, and is handled by whichever server is called.
func read[R proto.Message](access Access, handle func(*gateway, call, R)) *Method {
	m := external[R](access)
	m.handle = func(g *gateway, c call, request proto.Message) { handle(g, c, request.(R)) }
	return m
}

// onLeader declares a method that only the leader handles, and that does no harm if it is repeated. The check may
// be nil.
func onLeader[R proto.Message](access Access, check func(R) error, handle func(*gateway, call, R)) *Method {
	m := read(access, handle)
	m.leaderOnly = true
	if check != nil {
		m.validate = func(request proto.Message) error { return check(request.(R)) }
	}
	return m
}

// writeRequest is a request that the registry applies once for each request ID.
type writeRequest interface {
	proto.Message
	GetRequestId() string
	GetRetry() bool
}

// write declares a method that only the leader handles, and that takes effect once for each request ID.
func write[R writeRequest](access Access, check func(R) error, handle func(*gateway, call, R)) *Method {
	m := onLeader(access, check, handle)
	m.Write = true
	return m
}

// externalWrite declares an external method that takes effect once for each request ID.
func externalWrite[R writeRequest](access Access) *Method {
	m := external[R](access)
	m.Write = true
	return m
}

// operation declares a write whose request is itself a kind of Operation. The kind is found by the request's type, so
// an ApplyRequest becomes an Operation_Apply, which the registry's Writer.dispatch takes from there.
func operation[Response proto.Message, R writeRequest](access Access, check func(R) error) *Method {
	m := write(access, check, func(g *gateway, c call, request R) {
		op := &plumbing.Operation{}
		plumbing.SetKind(op, request)
		g.store(c, op, responseOf[Response])
	})
	if !plumbing.SetKind(&plumbing.Operation{}, m.Request.New().Interface()) {
		panic(m.Request.Descriptor().FullName() + " has no case in Operation, in operations.proto")
	}
	return m
}

// responseOf returns a response that is empty, but for a field named changes, which gets the operation's. A write that
// answers with anything else needs a handler of its own, as changeNode is.
func responseOf[Response proto.Message](outcome *plumbing.Outcome) proto.Message {
	var none Response
	response := none.ProtoReflect().New()
	if field := response.Descriptor().Fields().ByName("changes"); field != nil {
		for _, change := range outcome.Changes {
			response.Mutable(field).List().Append(protoreflect.ValueOfMessage(change.ProtoReflect()))
		}
	}
	return response.Interface()
}

// restrict keeps some requests of a method for administrators.
func (m *Method) restrict(adminAction func(proto.Message) string) *Method {
	m.adminAction = adminAction
	return m
}

func byRequest(rows ...*Method) map[protoreflect.FullName]*Method {
	table := make(map[protoreflect.FullName]*Method, len(rows))
	for _, row := range rows {
		table[row.Request.Descriptor().FullName()] = row
	}
	return table
}
