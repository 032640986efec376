package audit

import (
	"bytes"
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/plumbing"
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
	// restoring holds the revisions that roll back to an earlier one.
	restoring map[revisionID]bool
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

// SecretValue returns a value for a secret, which the audit can recognize wherever it appears.
func SecretValue(name, edition string) []byte {
	return []byte(secretOpens + name + secretCloses + edition)
}

func secretOf(spec *messages.ServiceSpec) string { return spec.Template.SecretEnv[SecretVariable] }

func (a *Audit) lacksSecret(spec *messages.ServiceSpec) bool {
	return secretOf(spec) != "" && !a.secrets[secretOf(spec)]
}

func (a *Audit) mirrorSecrets(data []byte, put, deleted *plumbing.Objects) {
	if bytes.Contains(data, []byte(secretOpens)) {
		a.Fail(Access, "record %d has a secret in the clear", a.version)
	}
	if a.versions.values == nil {
		a.versions = secretAccounts{
			values: map[string][]storedValue{}, pinned: map[revisionID]uint64{}, restoring: map[revisionID]bool{},
		}
	}
	before := map[string]uint64{}
	for _, secret := range deleted.GetSecrets() {
		delete(a.secrets, secret.Name)
		delete(a.versions.values, secret.Name)
		a.note("secret %s is gone", secret.Name)
	}
	for _, secret := range put.GetSecrets() {
		before[secret.Name] = a.versions.latest(secret.Name)
		a.secrets[secret.Name] = true
		a.mirrorValues(secret)
		a.note("secret %s has changed %d times, and keeps %d earlier values", secret.Name, secret.Changes,
			len(secret.Earlier))
	}
	for _, revision := range put.GetRevisions() {
		// Once a service is removed its secrets can be too, and this record then no longer shows what they were.
		removed := slices.ContainsFunc(put.GetServices(), func(s *plumbing.Service) bool {
			return s.Id == revision.Service && s.Removed
		})
		// The removal of a secret takes its version out of every revision, even one that is new in this record.
		name := secretOf(revision.Spec)
		unpinned := revision.SecretVersions[name] == 0 && a.wasRemovedNow(name, deleted)
		a.checkPinned(revision, before, removed || unpinned)
	}
}

// wasRemovedNow reports whether the record in hand removes a secret, even if it creates another of that name.
func (a *Audit) wasRemovedNow(name string, deleted *plumbing.Objects) bool {
	if slices.ContainsFunc(deleted.GetSecrets(), func(secret *plumbing.Secret) bool { return secret.Name == name }) {
		return true
	}
	values := a.versions.values[name]
	for i := 1; i < len(values); i++ {
		if values[i].record == a.version && values[i].version <= values[i-1].version {
			return true
		}
	}
	return false
}

// latest returns a secret's latest version, or 1 if it has not been created yet.
func (s *secretAccounts) latest(name string) uint64 {
	if values := s.values[name]; len(values) > 0 {
		return values[len(values)-1].version
	}
	return 1
}

// secretsCipher is what the servers derive from their key. None of its steps fails with a key of this size.
var secretsCipher = func() cipher.AEAD {
	key, _ := hkdf.Key(sha256.New, []byte(SecretsKey), nil, "troupe secrets", len(SecretsKey))
	block, _ := aes.NewCipher(key)
	gcm, _ := cipher.NewGCM(block)
	return gcm
}()

// associatedData returns the data that a sealed value is authenticated with.
func associatedData(secret *plumbing.Secret) []byte {
	return []byte(secret.Namespace + "\x00" + secret.Name + "\x00")
}

// unseal reads a value, which follows a format version and a nonce.
func unseal(secret *plumbing.Secret) ([]byte, error) {
	body := 1 + secretsCipher.NonceSize()
	if len(secret.Sealed) < body {
		return nil, errors.New("it is too short")
	}
	return secretsCipher.Open(nil, secret.Sealed[1:body], secret.Sealed[body:], associatedData(secret))
}

// mirrorValues reads the earlier values too, since one record may hold several changes.
func (a *Audit) mirrorValues(secret *plumbing.Secret) {
	for _, sealed := range append(slices.Clone(secret.Earlier), secret) {
		text, err := unseal(sealed)
		if err != nil {
			a.Fail(Access, "version %d of secret %s cannot be read: %v", sealed.Changes+1, secret.Name, err)
		}
		value, values := storedValue{sealed.Changes + 1, string(text), a.version}, a.versions.values[secret.Name]
		known := slices.ContainsFunc(values, func(v storedValue) bool {
			return v.version == value.version && v.text == value.text
		})
		if !known || sealed == secret && value.version != a.versions.latest(secret.Name) {
			a.versions.values[secret.Name] = append(values, value)
		}
	}
}

// checkPinned checks that a service's new revision records the latest version of its secret, unless it is a rollback or
// only scales. The argument before holds the previous versions of the secrets that this record changed.
func (a *Audit) checkPinned(revision *messages.Revision, before map[string]uint64, removed bool) {
	name, id := secretOf(revision.Spec), revisionID{revision.Service, revision.Number}
	_, stored := a.versions.pinned[id]
	version := revision.SecretVersions[name]
	a.versions.pinned[id], a.versions.restoring[id] = version, revision.Restores != 0
	job := revision.Spec.Mode == messages.Mode_MODE_JOB || revision.Spec.Mode == messages.Mode_MODE_GLOBAL_JOB
	if name == "" || job || stored || removed {
		return
	}
	source := revision.Restores
	if revision.Minor {
		source = revision.Number - 1
	}
	inherited := a.versions.pinned[revisionID{revision.Service, source}]
	latest := a.versions.latest(name)
	oldest := cmp.Or(before[name], latest)
	// A secret that was removed and created again within this record counts from 1.
	storedNow := func(v storedValue) bool { return v.version == version && v.record == a.version }
	if before[name] >= latest || slices.ContainsFunc(a.versions.values[name], storedNow) {
		oldest = 1
	}
	switch {
	case inherited != 0 && version != inherited:
		a.Fail(Access, "revision %d of %s records version %d of its secret, and revision %d had %d",
			revision.Number, revision.Spec.Name, version, source, inherited)
	case inherited != 0:
	case version > latest || version < oldest:
		a.Fail(Access, "revision %d of %s records version %d of its secret, which is at %d", revision.Number,
			revision.Spec.Name, version, latest)
	}
}

// checkSecret checks that a process starts with the version of its secret that its revision records, or with none if it
// names none. A job's process may have any value that has been the latest since the task was placed.
func (a *Audit) checkSecret(t *task, value string) {
	name := secretOf(t.spec)
	if name == "" {
		if value != "" {
			a.Fail(Access, "%s names no secret, and starts with %q", t, value)
		}
		return
	}
	values, pinned := a.versions.values[name], a.versions.pinned[revisionID{t.record.Service, t.record.Revision}]
	var allowed []string
	for i, stored := range values {
		current := i == len(values)-1 || values[i+1].record >= t.placed
		if stored.version == pinned || pinned == 0 && current {
			allowed = append(allowed, stored.text)
		}
	}
	// Only the task of a service that was removed, or one that has been given up, can outlast its secret.
	outlasted := (t.service.record.Removed || t.ended()) && strings.HasPrefix(value, string(SecretValue(name, "")))
	if !slices.Contains(allowed, value) && !outlasted {
		a.Fail(Access, "%s starts with %q, and should have %q", t, value, allowed)
	}
	a.Seen["runs with a secret"]++
	if pinned != 0 && pinned != a.versions.latest(name) {
		a.Seen["runs with an earlier secret"]++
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
		a.Seen["secrets sent"]++
		if !needed {
			a.Fail(Access, "%s is sent secret %s, and has had no task that needs it", node, name)
		}
	}
}

// namesSecret reports whether a reason to wait names the secret that a service lacks.
func (a *Audit) namesSecret(service uint64, reason string) bool {
	spec := a.service(service).spec
	return a.lacksSecret(spec) && strings.Contains(reason, "secret "+secretOf(spec))
}
