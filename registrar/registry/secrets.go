package registry

import (
	"bytes"
	"cmp"
	"iter"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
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
			items := slices.Collect(w.live.Items(service.Id))
			updated := w.storeSpec(spec, items, service.Source, &messages.Revision{AppliedBy: put.SetBy})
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
