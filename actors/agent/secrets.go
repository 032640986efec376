package agent

import (
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// Secrets are kept in memory alone. An agent that has been restarted has none until it reaches a
// server, and until then it adopts the tasks that need them, but starts none.

// secretsOf picks a revision's secrets from the frame that it came in. It returns nil unless all are there.
func secretsOf(revision *messages.Revision, frame *plumbing.Assignments) map[string][]byte {
	if len(frame.Secrets) == 0 {
		return nil
	}
	var secrets map[string][]byte
	for _, name := range revision.GetSpec().GetTemplate().SecretNames() {
		sent := frame.SecretFor(revision, name)
		if sent == nil {
			return nil
		}
		if secrets == nil {
			secrets = make(map[string][]byte)
		}
		secrets[name] = sent.Value
	}
	return secrets
}

func (r *record) lacksSecrets() bool {
	return r.secrets == nil && len(r.revision.GetSpec().GetTemplate().SecretNames()) > 0
}
