package compat

import (
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	_ "github.com/troupe/troupe/daemon" // It links every proto.
)

// The comparison follows field numbers, as a decoder does, so that a message may get a better name.

// wireRoots are the messages that are stored, or cross between daemons: by their released names, with today's.
var wireRoots = map[protoreflect.FullName]protoreflect.FullName{
	"troupe.v1.Effects":        "troupe.plumbing.v1.Effects",
	"troupe.v1.BackupHeader":   "troupe.plumbing.v1.BackupHeader",
	"troupe.v1.AgentFrame":     "troupe.plumbing.v1.AgentFrame",
	"troupe.v1.ServerFrame":    "troupe.plumbing.v1.ServerFrame",
	"troupe.v1.FollowerFrame":  "troupe.plumbing.v1.FollowerFrame",
	"troupe.v1.LeaderFrame":    "troupe.plumbing.v1.LeaderFrame",
	"troupe.keeper.v1.Hello":   "troupe.keeper.v1.Hello",
	"troupe.keeper.v1.Welcome": "troupe.keeper.v1.Welcome",
	"troupe.keeper.v1.Request": "troupe.keeper.v1.Request",
	"troupe.keeper.v1.Reply":   "troupe.keeper.v1.Reply",
	"troupe.keeper.v1.News":    "troupe.keeper.v1.Update",
	"troupe.keeper.v1.Record":  "troupe.keeper.v1.Record",
	"troupe.keeper.v1.Owner":   "troupe.keeper.v1.Owner",
	"troupe.keeper.v1.Held":    "troupe.keeper.v1.Held",
	"troupe.join.v1.Request":   "troupe.join.v1.Request",
	"troupe.join.v1.Response":  "troupe.join.v1.Response",
}

// publicFiles hold what the manual shows. The names in them are promised too, and those of all that they refer to.
var publicFiles = []string{
	"troupe/v1/api.proto", "troupe/v1/cluster.proto", "troupe/v1/embedding.proto", "troupe/v1/actor.proto",
	"troupe/v1/failure.proto",
}

// renamedFields are never set in what the API returns, and the manual does not show them.
var renamedFields = []protoreflect.FullName{"troupe.v1.Task.muster", "troupe.v1.ActorStart.muster"}

// retiredFields may be gone if their numbers are reserved. They passed only between a local run and the keeper that it
// had started, on a connection whose Hello asked for them.
var retiredFields = []protoreflect.FullName{
	"troupe.keeper.v1.Hello.lossless", "troupe.keeper.v1.Request.resume", "troupe.keeper.v1.News.stalls",
}

// comparison finds what a program that was built with one set of protos would miss in another.
type comparison struct {
	today *protoregistry.Files
	// names is set while the names of fields and enum values count.
	names  bool
	seen   map[protoreflect.FullName]bool
	breaks []string
}

func breaksBetween(released, today *protoregistry.Files) ([]string, error) {
	c := &comparison{today: today, names: true, seen: map[protoreflect.FullName]bool{}}
	for _, path := range publicFiles {
		file, err := released.FindFileByPath(path)
		if err != nil {
			return nil, err
		}
		for i := range file.Services().Len() {
			c.service(file.Services().Get(i))
		}
		for i := range file.Messages().Len() {
			c.root(file.Messages().Get(i), file.Messages().Get(i).FullName())
		}
	}
	c.names = false
	for oldName, name := range wireRoots {
		old, err := released.FindDescriptorByName(oldName)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", oldName, err)
		}
		c.root(old.(protoreflect.MessageDescriptor), name)
	}
	return c.breaks, nil
}

func (c *comparison) broken(old protoreflect.Descriptor, how string) {
	c.breaks = append(c.breaks, fmt.Sprint(old.FullName(), " ", how))
}

func (c *comparison) service(old protoreflect.ServiceDescriptor) {
	for i := range old.Methods().Len() {
		was := old.Methods().Get(i)
		found, _ := c.today.FindDescriptorByName(was.FullName())
		is, ok := found.(protoreflect.MethodDescriptor)
		switch {
		case !ok:
			c.broken(was, "is gone")
		case was.IsStreamingClient() != is.IsStreamingClient(), was.IsStreamingServer() != is.IsStreamingServer(),
			was.Input().FullName() != is.Input().FullName(), was.Output().FullName() != is.Output().FullName():
			c.broken(was, "has another signature")
		default:
			c.message(was.Input(), is.Input())
			c.message(was.Output(), is.Output())
		}
	}
}

func (c *comparison) root(old protoreflect.MessageDescriptor, name protoreflect.FullName) {
	found, err := c.today.FindDescriptorByName(name)
	if err != nil {
		c.broken(old, "is gone")
		return
	}
	c.message(old, found.(protoreflect.MessageDescriptor))
}

func (c *comparison) message(old, now protoreflect.MessageDescriptor) {
	pair := old.FullName() + " " + now.FullName()
	if c.seen[pair] {
		return
	}
	c.seen[pair] = true
	for i := range old.Fields().Len() {
		was := old.Fields().Get(i)
		if !slices.Contains(retiredFields, was.FullName()) || !now.ReservedRanges().Has(was.Number()) {
			c.field(was, now.Fields().ByNumber(was.Number()))
		}
	}
}

func (c *comparison) field(was, is protoreflect.FieldDescriptor) {
	switch {
	case is == nil:
		c.broken(was, "is gone")
	case was.Kind() != is.Kind(), was.Cardinality() != is.Cardinality(), was.HasPresence() != is.HasPresence():
		c.broken(was, "has another type")
	case (was.ContainingOneof() == nil) != (is.ContainingOneof() == nil):
		c.broken(was, "has entered or left a oneof")
	case c.names && was.Name() != is.Name() && !slices.Contains(renamedFields, was.FullName()):
		c.broken(was, "has another name")
	case was.Message() != nil:
		c.message(was.Message(), is.Message())
	case was.Enum() != nil:
		c.enum(was.Enum(), is.Enum())
	}
}

func (c *comparison) enum(old, now protoreflect.EnumDescriptor) {
	for i := range old.Values().Len() {
		was := old.Values().Get(i)
		is := now.Values().ByNumber(was.Number())
		if is == nil || c.names && was.Name() != is.Name() {
			c.broken(was, "is gone")
		}
	}
}

func releasedProtos(t *testing.T) *descriptorpb.FileDescriptorSet {
	file := must(os.Open("testdata/released.binpb.gz"))
	defer file.Close()
	set := &descriptorpb.FileDescriptorSet{}
	if err := proto.Unmarshal(must(io.ReadAll(must(gzip.NewReader(file)))), set); err != nil {
		t.Fatal(err)
	}
	return set
}

func TestProtosStillReadWhatTheReleaseWrites(t *testing.T) {
	released := must(protodesc.NewFiles(releasedProtos(t)))
	for _, problem := range must(breaksBetween(released, protoregistry.GlobalFiles)) {
		t.Error(problem)
	}
}

// Each case changes the release's protos, which to the comparison is the same as a change to today's.
func TestTheComparisonNoticesBreaks(t *testing.T) {
	type field = descriptorpb.FieldDescriptorProto
	renumber := func(f *field) { f.Number = proto.Int32(999) }
	retype := func(f *field) { f.Type = descriptorpb.FieldDescriptorProto_TYPE_FIXED32.Enum() }
	rename := func(f *field) { f.Name, f.JsonName = proto.String("other"), nil }
	for _, c := range []struct {
		message string
		change  func(first *field)
		want    string
	}{
		{"Attempts", renumber, "troupe.v1.Attempts.service is gone"},
		{"Attempts", retype, "troupe.v1.Attempts.service has another type"},
		{"Attempts", rename, ""},
		{"Lease", renumber, "troupe.v1.Lease.request is gone"},
		{"ServiceSpec", rename, "troupe.v1.ServiceSpec.other has another name"},
	} {
		set := releasedProtos(t)
		for _, file := range set.File {
			for _, message := range file.MessageType {
				if message.GetName() == c.message && file.GetPackage() == "troupe.v1" {
					c.change(message.Field[0])
				}
			}
		}
		breaks := must(breaksBetween(must(protodesc.NewFiles(set)), protoregistry.GlobalFiles))
		if got := strings.Join(breaks, "\n"); got != c.want {
			t.Errorf("a change to %s: got %q, want %q", c.message, got, c.want)
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
