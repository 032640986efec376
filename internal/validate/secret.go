package validate

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	// maxVariableBytes is what Linux allows for one NAME=value with its closing zero.
	maxVariableBytes = 128 << 10
	// maxEnvironmentBytes is what it allows for them all, under the usual limit on the stack.
	maxEnvironmentBytes = 2 << 20
)

// SecretVariables says why a secret cannot be the variable that the template makes of it. It passes over one
// whose shape is nil. Its error shows nothing of a value.
func SecretVariables(t *messages.TaskTemplate, shapeOf func(secret string) *plumbing.SecretShape) error {
	total := 0
	for _, variable := range sortedKeys(t.GetSecretEnv()) {
		secret := t.SecretEnv[variable]
		shape := shapeOf(secret)
		size := len(variable) + len("=\x00") + int(shape.GetBytes())
		total += size
		var problem string
		switch driver := t.Driver(); {
		case driver != messages.ProcessDriver && driver != messages.DockerDriver:
			// No kernel or engine is in the way of an actor's variables, and a host's driver has rules of its own.
			return nil
		case shape.GetHasZeroByte():
			problem = "it has a zero byte"
		case size > maxVariableBytes:
			problem = fmt.Sprintf("a variable has at most %d KiB with its name", maxVariableBytes>>10)
		case total > maxEnvironmentBytes:
			problem = fmt.Sprintf("a task's variables have at most %d MiB in all", maxEnvironmentBytes>>20)
		case shape.GetNotUtf8() && driver == messages.DockerDriver:
			problem = "a container's variables must be UTF-8"
		default:
			continue
		}
		return fmt.Errorf("secret %s cannot be the variable %s, since %s: use it under files instead", secret,
			variable, problem)
	}
	return nil
}

// MaxSecretBytes is the size of the largest secret.
const MaxSecretBytes = 256 << 10

// SetSecretRequest checks all that can be checked without a cluster. Its error never shows the value.
func SetSecretRequest(r *messages.SetSecretRequest) error {
	switch {
	case len(r.GetValue()) == 0:
		return errors.New("the secret is empty")
	case len(r.Value) > MaxSecretBytes:
		return fmt.Errorf("a secret has at most %d KiB", MaxSecretBytes>>10)
	case len(r.SetBy) > maxRecordBytes:
		return fmt.Errorf("set_by has at most %d bytes", maxRecordBytes)
	}
	return cmp.Or(validateRequestID(r.RequestId), validateNameIn(r.Namespace, r.Name))
}

// RemoveSecretRequest checks all that can be checked without a cluster.
func RemoveSecretRequest(r *messages.RemoveSecretRequest) error {
	return cmp.Or(validateRequestID(r.GetRequestId()), validateNameIn(r.GetNamespace(), r.GetName()))
}
