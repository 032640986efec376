package registry

import (
	"bytes"
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/internal/describe"
)

// maxSecrets and the size of each bound what they add to a checkpoint.
const maxSecrets = 10_000

// Secret returns a secret, as it is sealed.
func (s *Snapshot) Secret(namespace, secret string) *plumbing.Secret {
	return secretTable.Get(s.db, name{namespace, secret})
}

// Secrets visits the secrets by namespace and name.
func (s *Snapshot) Secrets() iter.Seq[*plumbing.Secret] { return secretTable.Values(s.db) }

// SecretUsers returns the names of a namespace's services and jobs, by the secrets that they or their
// live tasks need.
func (s *Snapshot) SecretUsers(namespace string) map[string][]string {
	users := map[string][]string{}
	for service := range s.servicesIn(namespace, "") {
		for revision := range s.Revisions(service.Id) {
			for _, secret := range revision.Spec.Template.SecretNames() {
				all := users[secret]
				listed := len(all) > 0 && all[len(all)-1] == service.Name
				if !listed && (revision.Number == service.Revision || s.revisionInUse(revision)) {
					users[secret] = append(all, service.Name)
				}
			}
		}
	}
	return users
}

// AbsentSecrets names the secrets of a spec that do not exist.
func (s *Snapshot) AbsentSecrets(spec *messages.ServiceSpec) []string {
	present := func(secret string) bool { return s.Secret(spec.Namespace, secret) != nil }
	return slices.DeleteFunc(spec.GetTemplate().SecretNames(), present)
}

func (w *Writer) putSecret(put *plumbing.PutSecret, outcome *plumbing.Outcome) *messages.Failure {
	secret := proto.CloneOf(put.GetSecret())
	if len(secret.GetSealed()) == 0 {
		return messages.Failf(invalid, "the secret is empty")
	}
	old := w.live.Secret(secret.Namespace, secret.Name)
	change := &messages.Change{Kind: "secret", Namespace: secret.Namespace, Name: secret.Name, Action: "created"}
	outcome.Changes = append(outcome.Changes, change)
	secret.Changes, secret.Earlier = 0, nil
	secret.UpdatedAt = w.now
	switch {
	case old == nil && secretTable.Len(w.live.db) >= maxSecrets:
		return messages.Failf(conflict, "the cluster has %d secrets: remove some", maxSecrets)
	case old == nil:
	case bytes.Equal(old.Sealed, secret.Sealed):
		change.Action = "unchanged"
		return nil
	default:
		change.Action = "updated"
		secret.Changes = old.Changes + 1
		w.pinSecret(old)
		last := proto.CloneOf(old)
		last.Earlier = nil
		secret.Earlier = slices.Concat(old.Earlier, []*plumbing.Secret{last})
	}
	secretTable.Put(w.tx, secret)
	w.eventOf(secret, "secret."+change.Action, "version %d, set by %s", secret.Version(), describe.Author(put.SetBy))

	for _, user := range w.live.SecretUsers(secret.Namespace)[secret.Name] {
		service := w.live.ServiceNamed(secret.Namespace, user)
		spec := w.live.Spec(service)
		if !slices.Contains(spec.Template.SecretNames(), secret.Name) {
			continue
		}
		if failure := w.live.checkSecretsOf(&messages.Revision{Spec: spec}); failure != nil {
			return failure
		}
		if old != nil && !spec.IsJob() {
			spec = proto.CloneOf(spec)
			spec.Template.SecretChanges = w.live.secretChanges(spec, nil)
			updated := w.storeSpec(w.live.withOwnItems(service, spec), &messages.Revision{AppliedBy: put.SetBy})
			outcome.Changes = append(outcome.Changes, updated)
		}
	}
	return w.trimSecret(w.live.Secret(secret.Namespace, secret.Name))
}

// removeSecret refuses one that is in use. So creating a secret never has to update a service.
func (w *Writer) removeSecret(request *messages.RemoveSecretRequest) *messages.Failure {
	namespace := cmp.Or(request.GetNamespace(), messages.DefaultNamespace)
	secret := w.live.Secret(namespace, request.GetName())
	if secret == nil {
		return messages.Failf(notFound, "there is no secret %q in namespace %s", request.GetName(), namespace)
	}
	if users := w.live.SecretUsers(namespace)[secret.Name]; len(users) > 0 {
		return messages.Failf(conflict, "secret %s is used by %s: change or remove those first", secret.Name,
			strings.Join(describe.FirstFew(users), ", "))
	}
	w.unpinSecret(secret)
	secretTable.Delete(w.tx, secret)
	w.event("secret.removed", namespace, secret.Name, "its value is gone")
	return nil
}

// A revision of a service records the version of each secret that its tasks get, and a secret keeps the earlier
// values that kept revisions record. A job's revisions record none, so its tasks get the latest.

// maxEarlierValues bounds the earlier values of one secret.
const maxEarlierValues = 10

// SecretFor returns the sealed value that a revision's tasks get of a secret, or nil if there is none.
func (s *Snapshot) SecretFor(revision *messages.Revision, name string) *plumbing.Secret {
	secret := s.Secret(revision.Spec.Namespace, name)
	version := revision.SecretVersions[name]
	if secret == nil || version == 0 || version == secret.Version() {
		return secret
	}
	for _, earlier := range secret.Earlier {
		if earlier.Version() == version {
			return earlier
		}
	}
	return nil
}

// secretVersions returns the versions for a new revision: those recorded, and the latest of its other secrets.
// A secret that does not exist yet will be version 1.
func (s *Snapshot) secretVersions(spec *messages.ServiceSpec, recorded map[string]uint64) map[string]uint64 {
	names := spec.Template.SecretNames()
	if spec.IsJob() || len(names) == 0 {
		return nil
	}
	versions := make(map[string]uint64, len(names))
	for _, name := range names {
		versions[name] = s.Secret(spec.Namespace, name).Version()
	}
	maps.Copy(versions, recorded)
	return versions
}

// secretChanges is what makes a service's template new when one of its secrets changes. It is zero for
// a job, which a new password must not run again.
func (s *Snapshot) secretChanges(spec *messages.ServiceSpec, recorded map[string]uint64) (changes uint64) {
	for _, version := range s.secretVersions(spec, recorded) {
		changes += version - 1
	}
	return changes
}

// withSecretsOf returns a copy of a spec whose template counts the changes of the secrets that a revision records.
func (s *Snapshot) withSecretsOf(revision *messages.Revision, spec *messages.ServiceSpec) *messages.ServiceSpec {
	spec = proto.CloneOf(spec)
	spec.Template.SecretChanges = s.secretChanges(spec, revision.SecretVersions)
	return spec
}

// recordSecrets fills in the versions of a revision that has yet to be stored. Old is the spec before it.
func (w *Writer) recordSecrets(revision *messages.Revision, old *messages.ServiceSpec) {
	spec := revision.Spec
	if spec.IsJob() || len(spec.Template.SecretNames()) == 0 {
		return
	}
	var source *messages.Revision
	switch {
	case revision.Restores != 0:
		source = w.live.Revision(revision.Service, revision.Restores)
	case proto.Equal(old.GetTemplate(), spec.Template):
		source = w.live.Revision(revision.Service, revision.Number-1)
	}
	revision.SecretVersions = w.live.secretVersions(spec, source.GetSecretVersions())
}

// revisionsNaming returns the kept revisions of services that name a secret.
func (s *Snapshot) revisionsNaming(secret *plumbing.Secret) (revisions []*messages.Revision) {
	for service := range s.servicesIn(secret.Namespace, "") {
		for revision := range s.Revisions(service.Id) {
			if !revision.Spec.IsJob() && slices.Contains(revision.Spec.Template.SecretNames(), secret.Name) {
				revisions = append(revisions, revision)
			}
		}
	}
	return revisions
}

// pinSecret records a secret's version in the revisions that have none, before it gets a new value.
func (w *Writer) pinSecret(secret *plumbing.Secret) {
	for _, revision := range w.live.revisionsNaming(secret) {
		if revision.SecretVersions[secret.Name] != 0 {
			continue
		}
		revision = proto.CloneOf(revision)
		if revision.SecretVersions == nil {
			revision.SecretVersions = make(map[string]uint64)
		}
		revision.SecretVersions[secret.Name] = secret.Version()
		revisionTable.Put(w.tx, revision)
	}
}

// unpinSecret takes a secret that is removed out of the revisions, since a new one of its name counts from 1 again.
func (w *Writer) unpinSecret(secret *plumbing.Secret) {
	for _, revision := range w.live.revisionsNaming(secret) {
		revision = proto.CloneOf(revision)
		delete(revision.SecretVersions, secret.Name)
		revisionTable.Put(w.tx, revision)
	}
}

// trimSecret drops the earlier values that no revision records. Beyond the bound, it drops the oldest of those that
// only a rollback by hand could want.
func (w *Writer) trimSecret(secret *plumbing.Secret) *messages.Failure {
	// users names a service that runs with each version, or is empty for one that is only on record.
	users := make(map[uint64]string)
	for _, revision := range w.live.revisionsNaming(secret) {
		service := w.live.Service(revision.Service)
		version := revision.SecretVersions[secret.Name]
		if w.live.needsRevision(service, revision) {
			users[version] = service.Name
		} else if _, listed := users[version]; !listed {
			users[version] = ""
		}
	}
	kept := slices.DeleteFunc(slices.Clone(secret.Earlier), func(earlier *plumbing.Secret) bool {
		_, recorded := users[earlier.Version()]
		return !recorded
	})
	for len(kept) > maxEarlierValues {
		idle := slices.IndexFunc(kept, func(earlier *plumbing.Secret) bool { return users[earlier.Version()] == "" })
		if idle < 0 {
			return messages.Failf(conflict, "%d earlier values of secret %s are in use, the oldest by %s: "+
				"let that finish its update, or apply it again",
				len(kept), secret.Name, users[kept[0].Version()])
		}
		kept = slices.Delete(kept, idle, idle+1)
	}
	w.keepEarlier(secret, kept)
	return nil
}

func (w *Writer) keepEarlier(secret *plumbing.Secret, kept []*plumbing.Secret) {
	if len(kept) < len(secret.Earlier) {
		next := proto.CloneOf(secret)
		next.Earlier = kept
		secretTable.Put(w.tx, next)
	}
}

// deleteRevision deletes a revision, and the earlier values of secrets that only it recorded.
func (w *Writer) deleteRevision(revision *messages.Revision) {
	revisionTable.Delete(w.tx, revision)
	for _, name := range slices.Sorted(maps.Keys(revision.SecretVersions)) {
		secret := w.live.Secret(revision.Spec.Namespace, name)
		value := w.live.SecretFor(revision, name)
		if value != nil && value != secret && !w.live.isRecorded(value, revision.Spec.Name) {
			kept := slices.DeleteFunc(slices.Clone(secret.Earlier), func(s *plumbing.Secret) bool { return s == value })
			w.keepEarlier(secret, kept)
		}
	}
}

// isRecorded reports whether any kept revision records a value. It looks from the given service on first: a secret's
// users are updated in order of name, so the next of them is the likeliest to record it still.
func (s *Snapshot) isRecorded(value *plumbing.Secret, from string) bool {
	for _, first := range []string{from, ""} {
		for service := range s.servicesIn(value.Namespace, first) {
			for revision := range s.Revisions(service.Id) {
				if revision.SecretVersions[value.Name] == value.Version() {
					return true
				}
			}
		}
	}
	return false
}

// checkSecretsOf says why a revision's tasks could not start with the values that they would get, or returns nil.
func (s *Snapshot) checkSecretsOf(revision *messages.Revision) *messages.Failure {
	spec := revision.Spec
	for _, name := range slices.Sorted(maps.Keys(revision.SecretVersions)) {
		if s.Secret(spec.Namespace, name) != nil && s.SecretFor(revision, name) == nil {
			return messages.Failf(conflict,
				"revision %d of %s had version %d of secret %s, which is no longer kept: apply its file again",
				revision.Number, spec.Name, revision.SecretVersions[name], name)
		}
	}
	err := validate.SecretVariables(spec.Template, func(name string) *plumbing.SecretShape {
		return s.SecretFor(revision, name).GetShape()
	})
	if err != nil {
		return messages.Failf(invalid, "%s %q: %v", spec.KindName(), spec.Name, err)
	}
	return nil
}
