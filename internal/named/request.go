package named

import (
	"cmp"
	"encoding/json"
	"unicode/utf8"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// CheckRequest checks all of the API's call that can be checked without the type of its message.
func CheckRequest(r *messages.CallActorRequest) *messages.Failure {
	err := cmp.Or(validate.Name(cmp.Or(r.GetNamespace(), messages.DefaultNamespace)), validate.Name(r.GetService()))
	if err != nil {
		return Invalid("%v", err)
	}
	switch timeout := r.Timeout.AsDuration(); {
	case len(r.Type) > MaxNameBytes || !protoreflect.FullName(r.Type).IsValid():
		return Invalid("%s is not the full name of a protobuf type, such as bank.Deposit", units.Quote(r.Type))
	case len(r.Json) > MaxMessageBytes:
		return Invalid("the message is too large: the limit is %s", units.Bytes(MaxMessageBytes))
	case !json.Valid([]byte(r.Json)) || !utf8.ValidString(r.Json):
		return Invalid("the message is not valid JSON: one without fields is {}")
	case timeout < 0 || timeout > MaxTimeout:
		return Invalid("the timeout must be from 0 to %s", units.Duration(MaxTimeout))
	case r.Retry && r.RequestId == "":
		return Invalid("a retry needs the request ID of the earlier try")
	}
	return cmp.Or(CheckName("the actor's ID", r.Id), CheckName("the request ID", r.RequestId))
}
