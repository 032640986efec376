package gateway

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// setSecret seals the value, so that it goes no further than the leader's gateway.
func (g *gateway) setSecret(c call, request *messages.SetSecretRequest) {
	if g.SecretsKey == nil {
		c.answer(messages.Failf(conflict, "the server was started without a key for secrets"))
		return
	}
	secret := g.SecretsKey.Seal(cmp.Or(request.Namespace, messages.DefaultNamespace), request.Name, request.Value)
	secret.Shape = plumbing.ShapeOf(request.Value)
	put := &plumbing.PutSecret{RequestId: request.RequestId, Retry: request.Retry, Secret: secret, SetBy: request.SetBy}
	op := &plumbing.Operation{Kind: &plumbing.Operation_PutSecret{PutSecret: put}}
	g.store(c, op, func(outcome *plumbing.Outcome) proto.Message {
		response := &messages.SetSecretResponse{}
		for i, change := range outcome.Changes {
			if i == 0 {
				response.Action = change.Action
			} else {
				response.Rolled = append(response.Rolled, change.Name)
			}
		}
		return response
	})
}

func (g *gateway) listSecrets(c call, request *messages.ListSecretsRequest) {
	namespace := cmp.Or(request.Namespace, messages.DefaultNamespace)
	g.read(c, false, func(snapshot *registry.Snapshot) {
		compute(c, "secrets", func() proto.Message {
			response := &messages.ListSecretsResponse{}
			// users has the services that use each secret, by its namespace and its name.
			users := map[string]map[string][]string{}
			for secret := range snapshot.Secrets() {
				if !request.AllNamespaces && secret.Namespace != namespace {
					continue
				}
				if users[secret.Namespace] == nil {
					users[secret.Namespace] = snapshot.SecretUsers(secret.Namespace)
				}
				_, err := g.SecretsKey.Open(secret)
				response.Secrets = append(response.Secrets, &messages.SecretInfo{
					Namespace: secret.Namespace, Name: secret.Name, Version: secret.Version(),
					UpdatedAt: timestamp(secret.UpdatedAt), Unreadable: err != nil,
					UsedBy: users[secret.Namespace][secret.Name],
				})
			}
			return response
		}, c.answer)
	})
}
