package api

import (
	"bytes"
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Two bytes of a request can decode to hundreds in memory, so a large one is measured before it is decoded.
const (
	// maxBulk counts each value of a request once, and each message as messageBulk.
	maxBulk     = 8 << 20
	messageBulk = 8
	// maxNesting is beyond that of any request.
	maxNesting = 32
)

var errBulky = errors.New("the request has more than 8 million values, or a million messages: send fewer services or items at once")

// mayBeBulky spares the measuring of a request that is too short to pass the limit.
func mayBeBulky(data []byte) bool { return len(data)*messageBulk > 2*maxBulk }

// jsonBulk also counts what is inside strings, and so errs on the high side.
func jsonBulk(data []byte) int {
	return bytes.Count(data, []byte(",")) + messageBulk*bytes.Count(data, []byte("{"))
}

// wireBulk stops at the limit, and at anything malformed, which is the decoder's to report.
func wireBulk(data []byte, fields protoreflect.FieldDescriptors, depth int) (bulk int) {
	for len(data) > 0 && bulk <= maxBulk {
		number, kind, tagSize := protowire.ConsumeTag(data)
		if tagSize < 0 {
			break
		}
		size := protowire.ConsumeFieldValue(number, kind, data[tagSize:])
		if size < 0 {
			break
		}
		bulk++
		if field := fields.ByNumber(number); field != nil && kind == protowire.BytesType {
			switch value, _ := protowire.ConsumeBytes(data[tagSize:]); {
			case depth > maxNesting:
				return maxBulk + 1
			case field.Message() != nil:
				bulk += messageBulk - 1 + wireBulk(value, field.Message().Fields(), depth+1)
			case field.Kind() != protoreflect.StringKind && field.Kind() != protoreflect.BytesKind:
				// These are packed numbers, of a byte each at the least.
				bulk += len(value)
			}
		}
		data = data[tagSize+size:]
	}
	return bulk
}
