package registry

import (
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// Servers are upgraded one at a time, and any of them may lead meanwhile. One of an earlier level refuses a record
// with a kind that it does not know, and would ignore a field of a spec. So neither is stored until every server has
// registered at the current level. The first is stored together with a Level, which shuts earlier servers out.

// OutdatedServer returns the name of a server that keeps the registry from the current level, or nothing.
func (s *Snapshot) OutdatedServer() string {
	if s.atCurrentLevel() {
		return ""
	}
	for server := range serverTable.Values(s.db) {
		if server.RemovedAt == 0 && server.Level < plumbing.CurrentLevel {
			return server.Name
		}
	}
	return ""
}

func (s *Snapshot) atCurrentLevel() bool {
	return levelTable.Get(s.db, key{}).GetNumber() >= plumbing.CurrentLevel
}

// raiseLevel reports whether the registry may store what is of the current level, and if so records that it does.
func (w *Writer) raiseLevel() bool {
	if w.live.atCurrentLevel() {
		return true
	}
	if w.live.OutdatedServer() != "" {
		return false
	}
	levelTable.Put(w.tx, &plumbing.Level{Number: plumbing.CurrentLevel, RaisedAt: w.now})
	return true
}

// CheckLevel refuses a request that one of the servers would not understand, or returns nil.
func (s *Snapshot) CheckLevel(request *messages.ApplyRequest) *messages.Failure {
	if use := plumbing.UseOfLevel(request); use != "" {
		return s.NeedCurrentLevel(use)
	}
	return nil
}

// NeedCurrentLevel returns a refusal that begins with the text if a server is outdated, and otherwise nil.
func (s *Snapshot) NeedCurrentLevel(text string) *messages.Failure {
	server := s.OutdatedServer()
	if server == "" {
		return nil
	}
	return messages.Failf(conflict, "%s, and the server %s is too old for that: upgrade every server first",
		text, server)
}
