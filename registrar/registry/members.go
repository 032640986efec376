package registry

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// maxRemovedServers is how many removed servers are kept from returning.
const maxRemovedServers = 256

// Servers returns the cluster's servers, by name.
func (s *Snapshot) Servers() []*plumbing.Server {
	servers := slices.Collect(serverTable.Values(s.db))
	servers = slices.DeleteFunc(servers, func(server *plumbing.Server) bool { return server.RemovedAt != 0 })
	slices.SortFunc(servers, func(a, b *plumbing.Server) int { return cmp.Compare(a.Name, b.Name) })
	return servers
}

// Leader returns the server that last took the lead, if it is registered. It may be dead.
func (s *Snapshot) Leader() *plumbing.Server {
	return serverTable.Get(s.db, name{text: s.Meta().GetWriter()})
}

// Directory returns where the servers are, and which last took the lead.
func (s *Snapshot) Directory() *plumbing.Directory {
	directory := &plumbing.Directory{Leader: s.Leader().GetAddress()}
	for _, server := range s.Servers() {
		directory.Servers = append(directory.Servers, server.Address)
	}
	return directory
}

// CheckServer says why the holder of a key is not one of the servers, or returns nil.
func (s *Snapshot) CheckServer(serverKey string) *messages.Failure {
	switch server := serverTable.Get(s.db, name{text: serverKey}); {
	case server == nil:
		return messages.Failf(forbidden, "this server is not a member of the cluster")
	case server.RemovedAt != 0:
		return removedFailure("server " + server.Name)
	}
	return nil
}

// CheckActorDatabase refuses a server that would keep the state of actors elsewhere than the others do.
func (s *Snapshot) CheckActorDatabase(server *plumbing.Server) *messages.Failure {
	for _, other := range s.Servers() {
		switch {
		case other.Key == server.GetKey() || other.ActorDatabase == server.GetActorDatabase():
		case other.ActorDatabase == "":
			return messages.Failf(conflict, "the server %s keeps the state of actors in the cluster's own store: "+
				"leave out --actor-state, or move the cluster with `troupe backup` and `troupe restore`", other.Name)
		case server.GetActorDatabase() == "":
			return messages.Failf(conflict, "this cluster keeps the state of actors in PostgreSQL: "+
				"give the --actor-state that the server %s has", other.Name)
		default:
			return messages.Failf(conflict, "this cluster keeps the state of actors in another database: "+
				"give the --actor-state that the server %s has", other.Name)
		}
	}
	return nil
}

func (w *Writer) registerServer(server *plumbing.Server) *messages.Failure {
	old := serverTable.Get(w.live.db, name{text: server.GetKey()})
	if old.GetRemovedAt() != 0 {
		return removedFailure("server " + old.Name)
	}
	for _, other := range w.live.Servers() {
		if other.Name == server.GetName() && other != old {
			return messages.Failf(exists,
				"another server is named %s: use another name, or remove that server", other.Name)
		}
	}
	if failure := w.live.CheckActorDatabase(server); failure != nil {
		return failure
	}
	if old == nil && len(w.live.Servers()) > 0 {
		// A server that joins has no level until it has started, and must not take features from the others.
		w.raiseLevel()
	}
	next := proto.CloneOf(server)
	next.RemovedAt = 0
	if !proto.Equal(old, next) {
		serverTable.Put(w.tx, next)
	}
	if old.GetAddress() != next.Address {
		w.event("server.registered", "", next.Name, "at %s", next.Address)
	}
	return nil
}

func (w *Writer) removeServer(server string) *messages.Failure {
	servers := w.live.Servers()
	at := slices.IndexFunc(servers, func(other *plumbing.Server) bool { return other.Name == server })
	switch {
	case at < 0:
		return messages.Failf(notFound, "there is no server %q", server)
	case len(servers) == 1:
		return messages.Failf(conflict, "%s is the last server, and cannot be removed", server)
	}
	next := proto.CloneOf(servers[at])
	next.RemovedAt = w.now
	serverTable.Put(w.tx, next)
	w.event("server.removed", "", server, "it was at %s", next.Address)
	// Its admin's token may have been revoked already.
	_ = w.revoke(plumbing.AdminTokenID(next.Key))

	gone := slices.Collect(serverTable.Values(w.live.db))
	gone = slices.DeleteFunc(gone, func(other *plumbing.Server) bool { return other.RemovedAt == 0 })
	if len(gone) > maxRemovedServers {
		oldest := slices.MinFunc(gone, func(a, b *plumbing.Server) int { return cmp.Compare(a.RemovedAt, b.RemovedAt) })
		serverTable.Delete(w.tx, oldest)
	}
	return nil
}

const (
	maxCredentials = 10_000
	// keptExpired is how long an expired credential is kept, so that its holder can be told that it has expired.
	keptExpired = 7 * 24 * time.Hour
)

func (w *Writer) putCredential(credential *plumbing.Credential) *messages.Failure {
	old := w.live.Credential(credential.GetId())
	if old != nil && bytes.Equal(old.SecretHash, credential.SecretHash) && old.Role == credential.Role &&
		old.ExpiresAt == credential.ExpiresAt {
		return nil
	}
	full := credentialTable.Len(w.live.db) >= maxCredentials
	for _, other := range slices.Collect(w.live.Credentials()) {
		if since := w.now - other.ExpiresAt; other.ExpiresAt != 0 && (since > int64(keptExpired) || full && since > 0) {
			credentialTable.Delete(w.tx, other)
		}
	}
	credentialTable.Put(w.tx, credential)
	if credentialTable.Len(w.live.db) > maxCredentials {
		return messages.Failf(conflict, "the cluster has %d tokens: revoke some", maxCredentials)
	}
	role := strings.ToLower(strings.TrimPrefix(credential.GetRole().String(), "ROLE_"))
	w.event("token.created", "", credential.GetId(), "for the role %s", role)
	return nil
}

func (w *Writer) revoke(id string) *messages.Failure {
	credential := w.live.Credential(id)
	if credential == nil {
		// The ID is not repeated, in case it is a whole token.
		return messages.Failf(notFound, "there is no token with that ID")
	}
	credentialTable.Delete(w.tx, credential)
	w.event("token.revoked", "", id, "it is refused from now on")
	return nil
}
