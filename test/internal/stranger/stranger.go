// Package stranger makes a message whose type no program links, as a later version of a caller might send.
package stranger

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
)

// Type is the name of the message's type.
const Type = "Stranger"

// Message returns an empty message of that type.
func Message() proto.Message {
	file, err := protodesc.NewFile(&descriptorpb.FileDescriptorProto{
		Name: new("stranger.proto"), MessageType: []*descriptorpb.DescriptorProto{{Name: new(Type)}},
	}, nil)
	if err != nil {
		panic(err)
	}
	return dynamicpb.NewMessage(file.Messages().Get(0))
}
