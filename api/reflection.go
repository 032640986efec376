package api

import (
	"connectrpc.com/grpcreflect"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/troupe/troupe/messages"
)

// newReflector describes the API alone, and not whatever else the program links.
func newReflector() *grpcreflect.Reflector {
	files := &protoregistry.Files{}
	var add func(protoreflect.FileDescriptor)
	add = func(file protoreflect.FileDescriptor) {
		// It fails for a file that has been added already.
		if files.RegisterFile(file) == nil {
			for i := range file.Imports().Len() {
				add(file.Imports().Get(i).FileDescriptor)
			}
		}
	}
	var names []string
	for _, service := range services() {
		add(service.ParentFile())
		names = append(names, string(service.FullName()))
	}
	add(messages.File_troupe_v1_failure_proto)
	return grpcreflect.NewReflector(grpcreflect.NamerFunc(func() []string { return names }),
		grpcreflect.WithDescriptorResolver(files), grpcreflect.WithExtensionResolver(&protoregistry.Types{}))
}
