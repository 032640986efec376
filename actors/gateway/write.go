package gateway

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// change is a request that changes the registry.
type change = proto.Message

func validateChange(request proto.Message) error {
	switch request := request.(type) {
	case *messages.ApplyRequest:
		return validate.ApplyRequest(request)
	case *messages.ActRequest:
		return validate.ActRequest(request)
	case *messages.RemovePoolRequest:
		return validate.RemovePoolRequest(request)
	case *messages.EditVoterStateRequest:
		return validate.EditVoterStateRequest(request)
	case *messages.RemoveSecretRequest:
		return validate.RemoveSecretRequest(request)
	case *messages.SetSecretRequest:
		return validate.SetSecretRequest(request)
	case *messages.StartExecRequest:
		return validate.StartExecRequest(request)
	case *messages.RevokeTokenRequest:
		return validate.RevokeTokenRequest(request)
	case *messages.ChangeNodeRequest:
		return validate.ChangeNodeRequest(request)
	case *messages.ForgetVolumeRequest:
		return validate.ForgetVolumeRequest(request)
	case *messages.RemoveServerRequest:
		return validate.RemoveServerRequest(request)
	case *plumbing.PutCredentialRequest:
		return validate.PutCredentialRequest(request)
	case *plumbing.AdmitNodeRequest:
		return validate.AdmitNodeRequest(request)
	case *plumbing.RegisterServerRequest:
		return validate.RegisterServerRequest(request)
	case *plumbing.RefuseRequest:
		return validate.RefuseRequest(request)
	}
	return nil
}

// leads reports whether a change is for this gateway to make. If not, it has been refused or passed on.
func (g *gateway) leads(c call, request change) bool {
	if err := validateChange(request); err != nil {
		c.answer(messages.Failf(invalid, "%v", err))
		return false
	}
	if !g.leading {
		g.relay(c, g.Uplink, request)
	}
	return g.leading
}

func (g *gateway) write(c call, request change) {
	op, response := operationOf(request, c.Now())
	if op == nil {
		c.answer(notARequest(request))
		return
	}
	if !g.leads(c, request) {
		return
	}
	g.submit(c, op, func(outcome *plumbing.Outcome) {
		if outcome.Failure != nil {
			c.answer(outcome.Failure)
		} else {
			c.answer(response(outcome))
		}
	})
}

func operationOf(request change, now time.Time) (*plumbing.Operation, func(*plumbing.Outcome) proto.Message) {
	op := &plumbing.Operation{}
	always := func(response proto.Message) func(*plumbing.Outcome) proto.Message {
		return func(*plumbing.Outcome) proto.Message { return response }
	}
	switch request := request.(type) {
	case *messages.ApplyRequest:
		op.Kind = &plumbing.Operation_Apply{Apply: request}
		return op, func(o *plumbing.Outcome) proto.Message { return &messages.ApplyResponse{Changes: o.Changes} }
	case *messages.ActRequest:
		op.Kind = &plumbing.Operation_Act{Act: request}
		return op, func(o *plumbing.Outcome) proto.Message { return &messages.ActResponse{Changes: o.Changes} }
	case *messages.EditVoterStateRequest:
		request = proto.CloneOf(request)
		op.Section = []string{plumbing.VoterSection(request.Voter)}
		op.Kind = &plumbing.Operation_EditEntries{EditEntries: &plumbing.EditEntries{
			RequestId: request.RequestId, Retry: request.Retry, Put: request.Put, Delete: request.Delete,
		}}
		return op, always(&messages.EditVoterStateResponse{})
	case *messages.RemovePoolRequest:
		op.Kind = &plumbing.Operation_RemovePool{RemovePool: request}
		return op, always(&messages.RemovePoolResponse{})
	case *plumbing.PutCredentialRequest:
		op.Kind = &plumbing.Operation_PutCredential{PutCredential: credentialOf(request, now)}
		return op, always(&plumbing.PutCredentialResponse{})
	case *messages.RemoveSecretRequest:
		op.Kind = &plumbing.Operation_RemoveSecret{RemoveSecret: request}
		return op, always(&messages.RemoveSecretResponse{})
	case *messages.RevokeTokenRequest:
		op.Kind = &plumbing.Operation_RevokeToken{RevokeToken: request}
		return op, always(&messages.RevokeTokenResponse{})
	case *messages.ChangeNodeRequest:
		op.Kind = &plumbing.Operation_ChangeNode{ChangeNode: request}
		return op, func(o *plumbing.Outcome) proto.Message {
			// A request ID that was used for another kind of write brings that one's changes.
			response := &messages.ChangeNodeResponse{}
			if len(o.Changes) > 0 {
				response.Change = o.Changes[0]
			}
			return response
		}
	case *messages.ForgetVolumeRequest:
		op.Kind = &plumbing.Operation_ForgetVolume{ForgetVolume: request}
		return op, func(o *plumbing.Outcome) proto.Message { return &messages.ForgetVolumeResponse{Changes: o.Changes} }
	case *plumbing.AdmitNodeRequest:
		node := &plumbing.Provider{Name: request.Name, Kind: &plumbing.Provider_Node{Node: &plumbing.Node{Key: request.Key}}}
		op.Kind = &plumbing.Operation_JoinNode{JoinNode: node}
		return op, func(o *plumbing.Outcome) proto.Message { return &plumbing.AdmitNodeResponse{Node: o.Provider} }
	case *plumbing.RegisterServerRequest:
		op.Kind = &plumbing.Operation_RegisterServer{RegisterServer: request.Server}
		return op, always(&plumbing.RegisterServerResponse{})
	case *messages.RemoveServerRequest:
		op.Kind = &plumbing.Operation_RemoveServer{RemoveServer: request}
		return op, always(&messages.RemoveServerResponse{})
	case *plumbing.RefuseRequest:
		op.Kind = &plumbing.Operation_Refuse{Refuse: request}
		return op, always(&plumbing.RefuseResponse{})
	}
	return nil, nil
}
