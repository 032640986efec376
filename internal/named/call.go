package named

import (
	"context"
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const (
	// MaxMessageBytes bounds a message and a reply.
	MaxMessageBytes = 1 << 20
	// MaxStateBytes bounds an actor's state.
	MaxStateBytes = 256 << 10
	// MaxNameBytes bounds an identity, a request ID and the name of a reminder.
	MaxNameBytes = 512
	// MaxFrameBytes is more than any frame between a courier and a host.
	MaxFrameBytes = 4 << 20
	// WindowBytes is how much either of them sends that the other has not dealt with. It is well within what a
	// connection queues.
	WindowBytes = 16 << 20

	// DefaultTimeout is for a call that has no deadline.
	DefaultTimeout = 30 * time.Second
	// MaxTimeout is the most that any call gets.
	MaxTimeout = 10 * time.Minute
	// KeepRequestID is how long an actor remembers a request that its caller has given an ID.
	KeepRequestID = time.Hour
)

// Target is an actor.
type Target struct {
	Namespace, Service string
	// Name is an identity, an item, or the number of a slot. For a service of one slot it may be empty.
	Name string
}

// String names the actor in an error.
func (t Target) String() string {
	if t.Name == "" {
		return t.Service
	}
	return fmt.Sprintf("%s %q", t.Service, t.Name)
}

// Call is a message on its way to an actor.
type Call struct {
	Target
	Message    *plumbing.Payload
	WantsReply bool
	// Timeout is zero for the default.
	Timeout time.Duration
	// Key is set for a request that may be made again after this call is over.
	Key *plumbing.RequestKey
	// Repeat is set if another call with that key may have been delivered. An actor without state then does not get it.
	Repeat bool
	// MadeAt is set if the request is older than this call.
	MadeAt time.Time
}

// KeyOf returns the key of a request that has an ID of its caller's choice.
func KeyOf(id string, keep time.Duration) *plumbing.RequestKey {
	const keyBytes = 16
	sum := sha256.Sum256([]byte(id))
	return &plumbing.RequestKey{Sender: sum[:keyBytes], Number: 1, KeepMillis: keep.Milliseconds()}
}

// Result is how a call has ended.
type Result struct {
	// Reply is nil if none was wanted.
	Reply *plumbing.Payload
	// Failure has the code OUTCOME_UNKNOWN if the call may have taken effect. With any other, it has not and never
	// will. CONFLICT is the actor's own refusal.
	Failure *messages.Failure
}

// Courier carries calls. It is safe for concurrent use, and keeps the order of the calls to one actor.
type Courier interface {
	// Submit does not block. It has done called exactly once, perhaps before it returns, and done must not block.
	Submit(call Call, done func(Result))
	// Do waits for the result, or for the end of the context.
	Do(ctx context.Context, call Call) Result
}

// Conn is one end of a connection between a courier and a host. It has the methods of link.Conn.
type Conn interface {
	Send(frame []byte)
	Notify(ready func())
	Receive() ([][]byte, error)
	Close()
}

// Dialer opens a connection to the host of a node, and makes sure that it is that node. The node may be this one.
type Dialer interface {
	DialNode(ctx context.Context, node uint64, address string) (Conn, error)
}

// ShardOf returns the shard that has an identity. Records are stored by shard, so it can never change.
func ShardOf(identity string, shards uint32) uint64 {
	// A checksum of similar names has patterns in its low bits. The multiplication mixes all of them into the high
	// ones.
	const goldenRatio = 0x9e3779b1
	mixed := crc32.ChecksumIEEE([]byte(identity)) * goldenRatio
	return uint64(mixed) * uint64(shards) >> 32
}

// Invalid returns the failure of a call that can never succeed.
func Invalid(format string, args ...any) *messages.Failure {
	return messages.Failf(messages.FailureCode_FAILURE_CODE_INVALID, format, args...)
}

// CheckName returns nil if a text can be an identity, a request ID or the name of a reminder.
func CheckName(what, name string) *messages.Failure {
	switch {
	case len(name) > MaxNameBytes:
		return Invalid("%s has %d bytes, and the limit is %d", what, len(name), MaxNameBytes)
	case !utf8.ValidString(name):
		return Invalid("%s is not valid UTF-8: %q", what, name)
	}
	return nil
}

// Pack encodes a message or a reply.
func Pack(message proto.Message) (*plumbing.Payload, *messages.Failure) {
	return PackAs(message, false)
}

// PackAs is Pack with a choice of the encoding.
func PackAs(message proto.Message, json bool) (*plumbing.Payload, *messages.Failure) {
	if message == nil {
		return nil, Invalid("a message cannot be nil")
	}
	marshal := proto.Marshal
	if json {
		marshal = protojson.Marshal
	}
	payload := &plumbing.Payload{Type: string(proto.MessageName(message)), Json: json}
	var err error
	payload.Value, err = marshal(message)
	if err != nil {
		return nil, Invalid("cannot encode a %s: %v", payload.Type, err)
	}
	return payload, CheckSize(payload)
}

// CheckSize returns nil if a message is within the limit.
func CheckSize(payload *plumbing.Payload) *messages.Failure {
	if len(payload.GetValue()) > MaxMessageBytes {
		const format = "a %s of %d bytes is too large: the limit of a message is %s"
		return Invalid(format, payload.Type, len(payload.Value), units.Bytes(MaxMessageBytes))
	}
	return CheckName("the name of a message type", payload.GetType())
}

// Unpack decodes what Pack has encoded, if this program links its type. The reader is who an error blames.
func Unpack(payload *plumbing.Payload, reader string) (proto.Message, *messages.Failure) {
	kind, err := protoregistry.GlobalTypes.FindMessageByName(protoreflect.FullName(payload.GetType()))
	if err != nil {
		name := units.Truncate(payload.GetType(), MaxNameBytes)
		return nil, Invalid("%s does not know the message type %q", reader, name)
	}
	unmarshal := proto.Unmarshal
	if payload.Json {
		unmarshal = protojson.Unmarshal
	}
	message := kind.New().Interface()
	if err := unmarshal(payload.Value, message); err != nil {
		problem := units.Truncate(err.Error(), MaxNameBytes)
		return nil, Invalid("%s cannot decode a %s: %s", reader, payload.Type, problem)
	}
	return message, nil
}

// LatencyBounds are those of the buckets in a [plumbing.ActorUsage].
var LatencyBounds = [...]time.Duration{
	100 * time.Microsecond, 300 * time.Microsecond, time.Millisecond, 3 * time.Millisecond, 10 * time.Millisecond,
	30 * time.Millisecond, 100 * time.Millisecond, 300 * time.Millisecond,
	time.Second, 3 * time.Second, 10 * time.Second,
}
