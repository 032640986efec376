package api

import (
	"bytes"
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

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
