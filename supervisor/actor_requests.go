package supervisor

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/gateway"
	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// keepShortLivedID outlasts the tries of one call, with a margin for the last one's way to the actor.
const keepShortLivedID = named.MaxTimeout + time.Minute

// answerForActors answers the API's requests about named actors. Any server does so itself, leader or not.
func (s *Server) answerForActors(ctx context.Context, request proto.Message) (proto.Message, error) {
	if caller, ok := guard.CallerFrom(ctx); ok {
		method := gateway.MethodOf(request.ProtoReflect().Descriptor())
		if failure := method.Authorize(caller.Identity(), request); failure != nil {
			return nil, failure
		}
	}
	switch request := request.(type) {
	case *messages.CallActorRequest:
		return s.callActor(ctx, request)
	case *messages.ListActorStateRequest:
		return s.listActorState(ctx, request)
	}
	return s.removeActorState(ctx, request.(*messages.RemoveActorStateRequest))
}

// callActor passes the JSON on as it is, since only the actor's node is sure to know its type.
func (s *Server) callActor(ctx context.Context, request *messages.CallActorRequest) (proto.Message, error) {
	if failure := named.CheckRequest(request); failure != nil {
		return nil, failure
	}
	call := named.Call{
		Target: named.Target{
			Namespace: cmp.Or(request.Namespace, messages.DefaultNamespace), Service: request.Service, Name: request.Id,
		},
		Message:    &plumbing.Payload{Type: request.Type, Value: []byte(request.Json), Json: true},
		WantsReply: !request.NoReply,
		Timeout:    request.Timeout.AsDuration(),
		Repeat:     request.Retry,
	}
	switch {
	case request.RequestId == "":
	case request.ShortLivedId:
		call.Key = named.KeyOf(request.RequestId, keepShortLivedID)
	default:
		call.Key = named.KeyOf(request.RequestId, named.KeepRequestID)
	}
	result := s.courier.Do(ctx, call)
	if result.Failure != nil {
		return nil, result.Failure
	}
	return &messages.CallActorResponse{Type: result.Reply.GetType(), Json: string(result.Reply.GetValue())}, nil
}

func (s *Server) listActorState(ctx context.Context, request *messages.ListActorStateRequest) (proto.Message, error) {
	response := &messages.ListActorStateResponse{}
	if s.actorState == nil {
		return response, nil
	}
	snapshot, err := s.snapshotForState(ctx)
	if err != nil {
		return nil, err
	}
	stored, err := s.actorState.Services(ctx)
	if err != nil {
		return nil, storeFailure("read", err)
	}
	namespace := cmp.Or(request.GetNamespace(), messages.DefaultNamespace)
	for _, service := range stored {
		if request.GetAllNamespaces() || service.Namespace == namespace {
			response.Services = append(response.Services, &messages.ActorStateInfo{
				Namespace: service.Namespace, Service: service.Name,
				Actors: uint64(service.Actors), Bytes: uint64(service.Bytes),
				Removed: snapshot.ServiceNamed(service.Namespace, service.Name) == nil,
			})
		}
	}
	return response, nil
}

func (s *Server) removeActorState(
	ctx context.Context, request *messages.RemoveActorStateRequest,
) (proto.Message, error) {
	namespace, name := cmp.Or(request.GetNamespace(), messages.DefaultNamespace), request.GetService()
	if err := cmp.Or(validate.Name(namespace), validate.Name(name)); err != nil {
		return nil, named.Invalid("%v", err)
	}
	snapshot, err := s.snapshotForState(ctx)
	if err != nil {
		return nil, err
	}
	exists := messages.Failf(messages.FailureCode_FAILURE_CODE_CONFLICT,
		"the service %s exists in namespace %s: remove it before its state", name, namespace)
	if snapshot.ServiceNamed(namespace, name) != nil {
		return nil, exists
	}
	if s.actorState != nil {
		// If the service is applied again meanwhile, its tasks are later than any that the snapshot knows.
		err = s.actorState.Delete(ctx, namespace, name, snapshot.Meta().GetLastTask())
	}
	switch {
	case errors.Is(err, actorstate.ErrInUse):
		return nil, exists
	case err != nil:
		return nil, storeFailure("finish deleting", err)
	}
	return &messages.RemoveActorStateResponse{}, nil
}

func storeFailure(action string, err error) *messages.Failure {
	return messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE,
		"cannot %s the state of actors: %v", action, err)
}
