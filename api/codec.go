package api

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// strictJSON is a JSON codec that refuses unknown fields. Its value is its name. Connect's own codec drops them,
// and a misspelt limit would then be no limit.
type strictJSON string

func (c strictJSON) Name() string { return string(c) }

func (strictJSON) Marshal(value any) ([]byte, error) {
	return protojson.MarshalOptions{UseProtoNames: true}.Marshal(value.(proto.Message))
}

func (strictJSON) Unmarshal(data []byte, value any) error {
	if len(data) == 0 {
		data = []byte("{}")
	}
	if mayExceedDecodeCost(data) && jsonDecodeCost(data) > maxDecodeCost {
		return errTooManyValues
	}
	return protojson.Unmarshal(data, value.(proto.Message))
}

// boundedProto is the binary codec. It refuses a request that would take too much memory once decoded.
type boundedProto struct{}

func (boundedProto) Name() string { return "proto" }

func (c boundedProto) Marshal(value any) ([]byte, error) { return c.MarshalAppend(nil, value) }

func (boundedProto) MarshalAppend(to []byte, value any) ([]byte, error) {
	return proto.MarshalOptions{}.MarshalAppend(to, value.(proto.Message))
}

func (boundedProto) Unmarshal(data []byte, value any) error {
	message := value.(proto.Message)
	fields := message.ProtoReflect().Descriptor().Fields()
	if mayExceedDecodeCost(data) && wireDecodeCost(data, fields, 0) > maxDecodeCost {
		return errTooManyValues
	}
	return proto.Unmarshal(data, message)
}

// boundedGunzip fails as soon as a request inflates to more than the limit.
type boundedGunzip struct {
	reader gzip.Reader
	limit  int
	read   int
}

func newGzip() connect.Compressor { return gzip.NewWriter(io.Discard) }

func (g *boundedGunzip) Reset(from io.Reader) error {
	g.read = 0
	return g.reader.Reset(from)
}

func (g *boundedGunzip) Read(buffer []byte) (int, error) {
	n, err := g.reader.Read(buffer[:min(len(buffer), g.limit+1-g.read)])
	g.read += n
	if g.read > g.limit {
		return 0, tooLarge("too many bytes once it is inflated", int64(g.limit))
	}
	return n, err
}

func (g *boundedGunzip) Close() error { return g.reader.Close() }

// Two bytes of a request can decode to hundreds in memory, so a large one is measured before it is decoded.
const (
	// maxDecodeCost bounds the cost of a request, in which each value counts 1 and each message counts messageCost.
	maxDecodeCost = 8 << 20
	messageCost   = 8
	// maxNesting is deeper than any valid request.
	maxNesting = 32
)

var errTooManyValues = errors.New(
	"the request has more than 8 million values, or a million messages: send fewer services or items at once")

// mayExceedDecodeCost is false for a request that is too short to exceed the limit, and need not be measured.
func mayExceedDecodeCost(data []byte) bool { return len(data)*messageCost > 2*maxDecodeCost }

// jsonDecodeCost also counts what is inside strings, and so errs on the high side.
func jsonDecodeCost(data []byte) int {
	return bytes.Count(data, []byte(",")) + messageCost*bytes.Count(data, []byte("{"))
}

// wireDecodeCost stops at the limit, and at anything malformed, which is the decoder's to report.
func wireDecodeCost(data []byte, fields protoreflect.FieldDescriptors, depth int) (cost int) {
	for len(data) > 0 && cost <= maxDecodeCost {
		number, kind, tagSize := protowire.ConsumeTag(data)
		if tagSize < 0 {
			break
		}
		size := protowire.ConsumeFieldValue(number, kind, data[tagSize:])
		if size < 0 {
			break
		}
		cost++
		field := fields.ByNumber(number)
		if field != nil && kind == protowire.BytesType {
			value, _ := protowire.ConsumeBytes(data[tagSize:])
			switch {
			case depth > maxNesting:
				return maxDecodeCost + 1
			case field.Message() != nil:
				cost += messageCost - 1 + wireDecodeCost(value, field.Message().Fields(), depth+1)
			case field.Kind() != protoreflect.StringKind && field.Kind() != protoreflect.BytesKind:
				// These are packed numbers, of a byte each at the least.
				cost += len(value)
			}
		}
		data = data[tagSize+size:]
	}
	return cost
}
