package validate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/syntax"
	"github.com/troupe/troupe/messages"
)

// MaxExecInput is the most input that one step of an exec carries.
const MaxExecInput = 64 << 10

// StartExecRequest checks all that can be checked without a cluster.
func StartExecRequest(r *messages.StartExecRequest) error {
	switch {
	case len(r.GetArgv()) == 0 || r.Argv[0] == "":
		return errors.New("the command is empty")
	case slices.ContainsFunc(r.Argv, syntax.NotText) || syntax.NotText(r.Terminal.GetName()):
		return errors.New("the command " + notTextProblem)
	case proto.Size(r) > maxSpecBytes:
		return fmt.Errorf("the command is larger than %d KiB", maxSpecBytes>>10)
	case len(r.User) > syntax.MaxNameLength:
		return fmt.Errorf("the user's name has at most %d bytes", syntax.MaxNameLength)
	case r.Session == 0:
		return errors.New("an exec needs a random number for its session")
	}
	return cmp.Or(validateRequestID(r.RequestId), Name(r.Name))
}
