package validate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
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

// ActRequest checks all that can be checked without a cluster.
func ActRequest(r *messages.ActRequest) error {
	if err := validateRequestID(r.GetRequestId()); err != nil {
		return err
	}
	if len(r.GetAppliedBy()) > maxRecordBytes {
		return fmt.Errorf("applied_by has at most %d bytes", maxRecordBytes)
	}
	if len(r.GetActions()) > maxDeclared {
		return fmt.Errorf("a request has at most %d actions", maxDeclared)
	}
	for _, action := range r.GetActions() {
		if err := validateNameIn(action.GetNamespace(), action.GetName()); err != nil {
			return err
		}
		if _, known := messages.Verb_name[int32(action.Verb)]; !known || action.Verb == messages.Verb_VERB_UNSPECIFIED {
			return fmt.Errorf("%s: the action has no known verb", action.Name)
		}
		if problem := validateItems(action.Items); problem != nil {
			return fmt.Errorf("%s: %w", action.Name, problem)
		}
		if err := validateSlotChoice(action); err != nil {
			return fmt.Errorf("%s: %w", action.Name, err)
		}
		if action.Count > maxSlots {
			return fmt.Errorf("%s: %d is more than the limit of %d", action.Name, action.Count, maxSlots)
		}
	}
	return nil
}

func validateSlotChoice(action *messages.Action) error {
	byNumber, byNode := len(action.Slots) > 0, action.Node != ""
	backwards := func(slots *messages.SlotRange) bool { return slots == nil || slots.First > slots.Last }
	switch {
	case action.Verb != messages.Verb_VERB_RERUN_SLOTS && (byNumber || byNode):
		return errors.New("slots and node are only for VERB_RERUN_SLOTS")
	case action.Verb == messages.Verb_VERB_RERUN_SLOTS && byNumber == byNode:
		return errors.New("give either the slots to run again, or their node")
	case len(action.Slots) > maxSlots || slices.ContainsFunc(action.Slots, backwards):
		return fmt.Errorf("there are at most %d ranges of slots, and none ends before it begins", maxSlots)
	case len(action.Node) > syntax.MaxNameLength:
		return fmt.Errorf("the name of a node has at most %d bytes", syntax.MaxNameLength)
	}
	return nil
}

// RemovePoolRequest checks all that can be checked without a cluster.
func RemovePoolRequest(r *messages.RemovePoolRequest) error {
	return cmp.Or(validateRequestID(r.GetRequestId()), Name(r.GetName()))
}

// RefuseRequest checks all that can be checked without a cluster.
func RefuseRequest(r *plumbing.RefuseRequest) error {
	if r.GetRefusal() == nil || r.Refusal.Retryable() {
		return errors.New("the request has no final refusal")
	}
	return validateRequestID(r.RequestId)
}

// PutCredentialRequest refuses a secret that could be guessed.
func PutCredentialRequest(r *plumbing.PutCredentialRequest) error {
	const minSecretBytes = 16
	if len(r.GetSecret()) < minSecretBytes {
		return fmt.Errorf("a secret has at least %d bytes", minSecretBytes)
	}
	if _, known := messages.Role_name[int32(r.Role)]; !known || r.Role == messages.Role_ROLE_UNSPECIFIED {
		return errors.New("a token's role is admin, viewer, agent or server")
	}
	if problem := validateDuration("ttl", r.Ttl); problem != nil {
		return problem
	}
	if r.Id == "" || len(r.Id) > maxRecordBytes || syntax.NotText(r.Id) {
		return errors.New("a credential needs an ID")
	}
	return nil
}

const (
	maxEntryBytes = 64 << 10
	maxEditBytes  = 1 << 20
)

// EditVoterStateRequest checks all that can be checked without a cluster.
func EditVoterStateRequest(r *messages.EditVoterStateRequest) error {
	if err := Name(r.GetVoter()); err != nil {
		return fmt.Errorf("the voter's name: %w", err)
	}
	problem := validateRequestID(r.RequestId)
	total := 0
	check := func(key string, value []byte) {
		total += len(key) + len(value)
		if key == "" || len(key) > maxRecordBytes || syntax.NotText(key) || len(value) > maxEntryBytes {
			problem = cmp.Or(problem,
				fmt.Errorf("entry %.40q: a key has from 1 to %d bytes of text, and a value at most %d KiB", key,
					maxRecordBytes, maxEntryBytes>>10))
		}
	}
	for _, entry := range r.Put {
		check(entry.GetKey(), entry.GetValue())
	}
	for _, key := range r.Delete {
		check(key, nil)
	}
	if problem == nil && total > maxEditBytes {
		return fmt.Errorf("a voter's state changes by at most %d KiB at once", maxEditBytes>>10)
	}
	return problem
}
