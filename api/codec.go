package api

import (
	"compress/gzip"
	"fmt"
	"io"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// strictJSON is a codec, of this name, that refuses unknown fields. Connect's own drops them, and a
// misspelt limit would then be no limit.
type strictJSON string

func (c strictJSON) Name() string { return string(c) }

func (strictJSON) Marshal(value any) ([]byte, error) {
	message, ok := value.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("%T is not a message", value)
	}
	return protojson.MarshalOptions{UseProtoNames: true}.Marshal(message)
}

func (strictJSON) Unmarshal(data []byte, value any) error {
	message, ok := value.(proto.Message)
	if !ok {
		return fmt.Errorf("%T is not a message", value)
	}
	if len(data) == 0 {
		data = []byte("{}")
	}
	if mayBeBulky(data) && jsonBulk(data) > maxBulk {
		return errBulky
	}
	return protojson.Unmarshal(data, message)
}

// boundedProto is Connect's own binary codec, but for refusing a request of too many values.
type boundedProto struct{}

func (boundedProto) Name() string { return "proto" }

func (c boundedProto) Marshal(value any) ([]byte, error) { return c.MarshalAppend(nil, value) }

func (boundedProto) MarshalAppend(to []byte, value any) ([]byte, error) {
	message, ok := value.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("%T is not a message", value)
	}
	return proto.MarshalOptions{}.MarshalAppend(to, message)
}

func (boundedProto) Unmarshal(data []byte, value any) error {
	message, ok := value.(proto.Message)
	if !ok {
		return fmt.Errorf("%T is not a message", value)
	}
	if mayBeBulky(data) && wireBulk(data, message.ProtoReflect().Descriptor().Fields(), 0) > maxBulk {
		return errBulky
	}
	return proto.Unmarshal(data, message)
}

// boundedGunzip stops just past the limit on requests.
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
