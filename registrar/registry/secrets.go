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
)

// maxSecrets and the size of each bound what they add to a checkpoint.
const maxSecrets = 10_000

var secretKind = &kind[name, *plumbing.Secret]{
	rows:   func(s *Snapshot) index[name, *plumbing.Secret] { return s.secrets },
	column: func(o *plumbing.Objects) *[]*plumbing.Secret { return &o.Secrets },
	key:    func(v *plumbing.Secret) name { return name{v.Namespace, v.Name} },
	stub: func(v *plumbing.Secret) *plumbing.Secret {
		return &plumbing.Secret{Namespace: v.Namespace, Name: v.Name}
	},
}

// Secret returns a secret, as it is sealed.
func (s *Snapshot) Secret(namespace, secret string) *plumbing.Secret {
	return s.secrets.get(name{namespace, secret})
}

// Secrets visits the secrets by namespace and name.
func (s *Snapshot) Secrets() iter.Seq[*plumbing.Secret] { return s.secrets.values() }

// SecretUsers returns the names of a namespace's services and jobs, by the secrets that they or their
// live tasks need.
func (s *Snapshot) SecretUsers(namespace string) map[string][]string {
	users := map[string][]string{}
	for service := range s.ServicesFrom(namespace, "") {
		if service.Namespace != namespace {
			break
		}
		for revision := range under(s.revisions, key{a: service.Id}) {
			for _, secret := range revision.Spec.Template.SecretNames() {
				all := users[secret]
				if (len(all) == 0 || all[len(all)-1] != service.Name) && (revision.Number == service.Revision || s.inUse(revision)) {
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
	secret.Changes, secret.Earlier, secret.UpdatedAt = 0, nil, w.now
	switch {
	case old == nil && w.live.secrets.len() >= maxSecrets:
		return messages.Failf(conflict, "the cluster has %d secrets: remove some", maxSecrets)
	case old == nil:
	case bytes.Equal(old.Sealed, secret.Sealed):
		change.Action = "unchanged"
		return nil
	default:
		change.Action, secret.Changes = "updated", old.Changes+1
		w.pinSecret(old)
		last := proto.CloneOf(old)
		last.Earlier = nil
		secret.Earlier = slices.Concat(old.Earlier, []*plumbing.Secret{last})
	}
	w.secrets.put(secret)
	w.event("secret."+change.Action, secret.Namespace, secret.Name, "version %d, set by %s", secret.Version(), cmp.Or(put.SetBy, "the API"))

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
			rolled := w.store(spec, slices.Collect(w.live.Items(service.Id)), service.Source, &messages.Revision{AppliedBy: put.SetBy})
			outcome.Changes = append(outcome.Changes, rolled)
		}
	}
	return w.trimSecret(w.live.Secret(secret.Namespace, secret.Name))
}

// removeSecret refuses one that is in use. So a secret that is created needs to roll nothing.
func (w *Writer) removeSecret(request *messages.RemoveSecretRequest) *messages.Failure {
	namespace := cmp.Or(request.GetNamespace(), messages.DefaultNamespace)
	secret := w.live.Secret(namespace, request.GetName())
	if secret == nil {
		return messages.Failf(notFound, "there is no secret %q in namespace %s", request.GetName(), namespace)
	}
	if users := w.live.SecretUsers(namespace)[secret.Name]; len(users) > 0 {
		const named = 10
		if len(users) > named {
			users = append(users[:named], "others")
		}
		return messages.Failf(conflict, "secret %s is used by %s: change or remove those first", secret.Name, strings.Join(users, ", "))
	}
	w.unpinSecret(secret)
	w.secrets.delete(secret)
	w.event("secret.removed", namespace, secret.Name, "its value is gone")
	return nil
}
