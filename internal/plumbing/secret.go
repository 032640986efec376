package plumbing

import (
	"bytes"
	"unicode/utf8"

	"github.com/troupe/troupe/messages"
)

// Version counts from 1. A secret that is nil has the version that it will be created with.
func (s *Secret) Version() uint64 { return s.GetChanges() + 1 }

// SecretAsVariable returns a secret's value without the line ending that a file or echo gave it.
func SecretAsVariable(value []byte) []byte {
	if line, ended := bytes.CutSuffix(value, []byte("\n")); ended {
		return bytes.TrimSuffix(line, []byte("\r"))
	}
	return value
}

// ShapeOf describes a secret's value as a variable.
func ShapeOf(value []byte) *SecretShape {
	value = SecretAsVariable(value)
	return &SecretShape{
		Bytes: uint32(len(value)), HasZeroByte: bytes.IndexByte(value, 0) >= 0, NotUtf8: !utf8.Valid(value),
	}
}

// SecretFor returns the value that the frame has of a secret for a revision's tasks, or nil.
func (a *Assignments) SecretFor(revision *messages.Revision, name string) *SecretValue {
	for _, sent := range a.GetSecrets() {
		if sent.Name == name && sent.Namespace == revision.Spec.Namespace &&
			sent.Version == revision.SecretVersions[name] {
			return sent
		}
	}
	return nil
}
