package gateway

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
)

// change is a request that changes the registry.
type change interface {
	proto.Message
	Validate() error
}

// leads reports whether a change is for this gateway to make. If not, it has been refused or passed on.
func (g *gateway) leads(c call, request change) bool {
	if err := request.Validate(); err != nil {
		c.answer(messages.Failf(invalid, "%v", err))
		return false
	}
	if !g.leading {
		g.relay(c, g.Uplink, request)
	}
	return g.leading
}

func (g *gateway) write(c call, request change) {
	if !g.leads(c, request) {
		return
	}
	op, response := operationOf(request, c.Now())
	if op == nil {
		c.answer(notARequest(request))
		return
	}
	g.submit(c, op, func(outcome *messages.Outcome) {
		if outcome.Failure != nil {
			c.answer(outcome.Failure)
		} else {
			c.answer(response(outcome))
		}
	})
}

func operationOf(request change, now time.Time) (*messages.Operation, func(*messages.Outcome) proto.Message) {
	op := &messages.Operation{}
	always := func(response proto.Message) func(*messages.Outcome) proto.Message {
		return func(*messages.Outcome) proto.Message { return response }
	}
	switch request := request.(type) {
	case *messages.ApplyRequest:
		op.Kind = &messages.Operation_Apply{Apply: request}
		return op, func(o *messages.Outcome) proto.Message { return &messages.ApplyResponse{Changes: o.Changes} }
	case *messages.ActRequest:
		op.Kind = &messages.Operation_Act{Act: request}
		return op, func(o *messages.Outcome) proto.Message { return &messages.ActResponse{Changes: o.Changes} }
	case *messages.EditVoterStateRequest:
		request = proto.CloneOf(request)
		op.Section = []string{messages.VoterSection(request.Voter)}
		op.Kind = &messages.Operation_EditEntries{EditEntries: &messages.EditEntries{
			RequestId: request.RequestId, Retry: request.Retry, Put: request.Put, Delete: request.Delete,
		}}
		return op, always(&messages.EditVoterStateResponse{})
	case *messages.RemovePoolRequest:
		op.Kind = &messages.Operation_RemovePool{RemovePool: request}
		return op, always(&messages.RemovePoolResponse{})
	case *messages.PutCredentialRequest:
		op.Kind = &messages.Operation_PutCredential{PutCredential: credentialOf(request, now)}
		return op, always(&messages.PutCredentialResponse{})
	case *messages.RemoveSecretRequest:
		op.Kind = &messages.Operation_RemoveSecret{RemoveSecret: request}
		return op, always(&messages.RemoveSecretResponse{})
	case *messages.RevokeTokenRequest:
		op.Kind = &messages.Operation_RevokeToken{RevokeToken: request}
		return op, always(&messages.RevokeTokenResponse{})
	case *messages.ChangeNodeRequest:
		op.Kind = &messages.Operation_ChangeNode{ChangeNode: request}
		return op, func(o *messages.Outcome) proto.Message {
			// A request ID that was used for another kind of write brings that one's changes.
			response := &messages.ChangeNodeResponse{}
			if len(o.Changes) > 0 {
				response.Change = o.Changes[0]
			}
			return response
		}
	case *messages.ForgetVolumeRequest:
		op.Kind = &messages.Operation_ForgetVolume{ForgetVolume: request}
		return op, func(o *messages.Outcome) proto.Message { return &messages.ForgetVolumeResponse{Changes: o.Changes} }
	case *messages.AdmitNodeRequest:
		node := &messages.Provider{Name: request.Name, Kind: &messages.Provider_Node{Node: &messages.Node{Key: request.Key}}}
		op.Kind = &messages.Operation_JoinNode{JoinNode: node}
		return op, func(o *messages.Outcome) proto.Message { return &messages.AdmitNodeResponse{Node: o.Provider} }
	case *messages.RegisterServerRequest:
		op.Kind = &messages.Operation_RegisterServer{RegisterServer: request.Server}
		return op, always(&messages.RegisterServerResponse{})
	case *messages.RemoveServerRequest:
		op.Kind = &messages.Operation_RemoveServer{RemoveServer: request}
		return op, always(&messages.RemoveServerResponse{})
	case *messages.RefuseRequest:
		op.Kind = &messages.Operation_Refuse{Refuse: request}
		return op, always(&messages.RefuseResponse{})
	}
	return nil, nil
}
