package api

import (
	"net/http/httptest"
	"slices"
	"testing"

	"connectrpc.com/connect"
	"connectrpc.com/grpcreflect"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/troupe/troupe/messages/messagesconnect"
)

func TestReflectionDescribesTheAPIToWhoeverHasAToken(t *testing.T) {
	c := newCluster(t)
	server := httptest.NewUnstartedServer(c.handler(oneNode))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	client := grpcreflect.NewClient(server.Client(), server.URL, connect.WithGRPC())

	anonymous := client.NewStream(t.Context())
	defer anonymous.Close()
	_, err := anonymous.ListServices()
	equal(t, connect.CodeOf(err), connect.CodeUnauthenticated)

	stream := client.NewStream(t.Context(),
		grpcreflect.WithRequestHeaders(map[string][]string{"Authorization": {"Bearer " + c.token.Encode()}}))
	defer stream.Close()
	names := must(stream.ListServices())
	equal(t, len(names), 2)
	equal(t, slices.Contains(names, messagesconnect.ClusterServiceName), true)
	files := must(protodesc.NewFiles(&descriptorpb.FileDescriptorSet{
		File: must(stream.FileContainingSymbol(messagesconnect.TroupeServiceName)),
	}))
	must(files.FindDescriptorByName(messagesconnect.TroupeServiceName + ".ListNodes"))
}
