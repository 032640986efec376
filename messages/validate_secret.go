package messages

import (
	"cmp"
	"errors"
	"fmt"
)

// MaxSecretBytes is the size of the largest secret.
const MaxSecretBytes = 256 << 10

// Validate checks all that can be checked without a cluster. Its error never shows the value.
func (r *SetSecretRequest) Validate() error {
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

// Validate checks all that can be checked without a cluster.
func (r *RemoveSecretRequest) Validate() error {
	return cmp.Or(validateRequestID(r.GetRequestId()), validateNameIn(r.GetNamespace(), r.GetName()))
}
