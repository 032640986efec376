package agent

import (
	"slices"

	"github.com/troupe/troupe/messages"
)

// Secrets are kept in memory alone. An agent that has been restarted has none until it reaches a
// server, and until then it adopts the tasks that need them, but starts none.

// secretsFor picks a spec's secrets from those that came with it. It returns nil unless all did.
func secretsFor(spec *messages.ServiceSpec, sent []*messages.SecretValue) map[string][]byte {
	if len(sent) == 0 {
		return nil
	}
	var secrets map[string][]byte
	for _, name := range spec.GetTemplate().SecretNames() {
		at := slices.IndexFunc(sent, func(s *messages.SecretValue) bool { return s.Name == name && s.Namespace == spec.Namespace })
		if at < 0 {
			return nil
		}
		if secrets == nil {
			secrets = make(map[string][]byte)
		}
		secrets[name] = sent[at].Value
	}
	return secrets
}

func (r *record) lacksSecrets() bool {
	return r.secrets == nil && len(r.revision.GetSpec().GetTemplate().SecretNames()) > 0
}
