package api

import (
	"compress/gzip"
	"io"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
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
