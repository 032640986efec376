package messages

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"
)

const (
	// maxVariableBytes is what Linux allows for one NAME=value with its closing zero.
	maxVariableBytes = 128 << 10
	// maxEnvironmentBytes is what it allows for them all, under the usual limit on the stack.
	maxEnvironmentBytes = 2 << 20
)

// Version counts from 1. A secret that is nil has the version that it will be created with.
func (s *Secret) Version() uint64 { return s.GetChanges() + 1 }

// SecretAsVariable returns a secret's value without the line ending that a file or echo gave it.
func SecretAsVariable(value []byte) []byte {
	value, ended := bytes.CutSuffix(value, []byte("\n"))
	if ended {
		return bytes.TrimSuffix(value, []byte("\r"))
	}
	return value
}

// ShapeOf describes a secret's value as a variable.
func ShapeOf(value []byte) *SecretShape {
	value = SecretAsVariable(value)
	return &SecretShape{Bytes: uint32(len(value)), HasZeroByte: bytes.IndexByte(value, 0) >= 0, NotUtf8: !utf8.Valid(value)}
}

// CheckSecretVariables says why a secret cannot be the variable that the template makes of it. It passes over one
// whose shape is nil. Its error shows nothing of a value.
func (t *TaskTemplate) CheckSecretVariables(shapeOf func(secret string) *SecretShape) error {
	total := 0
	for _, variable := range sortedKeys(t.GetSecretEnv()) {
		secret := t.SecretEnv[variable]
		shape := shapeOf(secret)
		size := len(variable) + len("=\x00") + int(shape.GetBytes())
		total += size
		var problem string
		switch driver := t.Driver(); {
		case driver != ProcessDriver && driver != DockerDriver:
			// No kernel or engine is in the way of an actor's variables, and a host's driver has rules of its own.
			return nil
		case shape.GetHasZeroByte():
			problem = "it has a zero byte"
		case size > maxVariableBytes:
			problem = fmt.Sprintf("a variable has at most %d KiB with its name", maxVariableBytes>>10)
		case total > maxEnvironmentBytes:
			problem = fmt.Sprintf("a task's variables have at most %d MiB in all", maxEnvironmentBytes>>20)
		case shape.GetNotUtf8() && driver == DockerDriver:
			problem = "a container's variables must be UTF-8"
		default:
			continue
		}
		return fmt.Errorf("secret %s cannot be the variable %s, since %s: use it under files instead", secret, variable, problem)
	}
	return nil
}

// SecretNames returns, in order, the secrets that a task needs.
func (t *TaskTemplate) SecretNames() []string {
	var names []string
	if len(t.GetSecretEnv()) > 0 {
		names = slices.Collect(maps.Values(t.SecretEnv))
	}
	for _, file := range t.GetFiles() {
		if name := file.GetSecret(); name != "" {
			names = append(names, name)
		}
	}
	if name := t.GetContainer().GetRegistryAuth(); name != "" {
		names = append(names, name)
	}
	return sortedSet(names)
}

// SecretFor returns the value that the frame has of a secret for a revision's tasks, or nil.
func (a *Assignments) SecretFor(revision *Revision, name string) *SecretValue {
	for _, sent := range a.GetSecrets() {
		if sent.Name == name && sent.Namespace == revision.Spec.Namespace && sent.Version == revision.SecretVersions[name] {
			return sent
		}
	}
	return nil
}
