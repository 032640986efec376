package audit

import (
	"bytes"
	"strings"

	"github.com/troupe/troupe/messages"
)

// SecretVariable is how the workloads' tasks take a secret. Each takes at most one.
const SecretVariable = "SECRET"

const (
	secretOpens  = "<value of "
	secretCloses = ">"
)

// SecretsKey is the servers' key, with which the audit reads what they store.
const SecretsKey = "thirty-two bytes for the servers"

// secretAccounts is what the audit knows of the secrets' values. The zero value is empty.
type secretAccounts struct {
	// values has, by name, the values that each secret has had since it was created, oldest first.
	values map[string][]storedValue
	// pinned has the version that each revision of a service is to run with, or zero for the latest.
	pinned map[revisionID]uint64
}

type storedValue struct {
	version uint64
	text    string
	// record is the one that stored it.
	record uint64
}

type revisionID struct {
	service uint64
	number  uint32
}

// SecretValue returns a value that the audit knows wherever it sees it.
func SecretValue(name, edition string) []byte {
	return []byte(secretOpens + name + secretCloses + edition)
}

func secretOf(spec *messages.ServiceSpec) string { return spec.Template.SecretEnv[SecretVariable] }

func (a *Audit) lacksSecret(spec *messages.ServiceSpec) bool {
	return secretOf(spec) != "" && !a.secrets[secretOf(spec)]
}

func (a *Audit) mirrorSecrets(data []byte, put, deleted *messages.Objects) {
	if bytes.Contains(data, []byte(secretOpens)) {
		a.Fail(Access, "record %d has a secret in the clear", a.version)
	}
	for _, secret := range deleted.GetSecrets() {
		delete(a.secrets, secret.Name)
		a.note("secret %s is gone", secret.Name)
	}
	for _, secret := range put.GetSecrets() {
		a.secrets[secret.Name] = true
		a.note("secret %s has changed %d times", secret.Name, secret.Changes)
	}
}

// checkSecret wants a process to start with a value of its own secret, or with none if it names none.
func (a *Audit) checkSecret(t *task, value string) {
	switch name := secretOf(t.spec); {
	case name == "" && value != "":
		a.Fail(Access, "%s names no secret, and starts with %q", t, value)
	case name == "":
	case !strings.HasPrefix(value, string(SecretValue(name, ""))):
		a.Fail(Access, "%s needs secret %s, and starts with %q", t, name, value)
	default:
		a.Seen["runs with a secret"]++
	}
}

// SentToNode is shown each frame for an agent. It may have only the secrets of tasks that were placed on that node.
func (a *Audit) SentToNode(node string, frame []byte) {
	for _, rest := range bytes.Split(frame, []byte(secretOpens))[1:] {
		name, _, _ := strings.Cut(string(rest), secretCloses)
		needed := false
		for _, t := range a.tasks {
			needed = needed || t.node != nil && t.node.name == node && secretOf(t.spec) == name
		}
		if a.Seen["secrets sent"]++; !needed {
			a.Fail(Access, "%s is sent secret %s, and has had no task that needs it", node, name)
		}
	}
}

// namesSecret reports whether a reason to wait names the secret that a service lacks.
func (a *Audit) namesSecret(service uint64, reason string) bool {
	spec := a.service(service).spec
	return a.lacksSecret(spec) && strings.Contains(reason, "secret "+secretOf(spec))
}
