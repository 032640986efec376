package main

import (
	"errors"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

var (
	assignmentsField = (&plumbing.ServerFrame{}).ProtoReflect().Descriptor().Fields().ByName("assignments").Number()
	revisionsField   = (&plumbing.Assignments{}).ProtoReflect().Descriptor().Fields().ByName("revisions").Number()

	errMalformed = errors.New("a frame is malformed")
)

// decoded caches revisions by their encoding. Real nodes each decode on a processor of their own, whereas these share
// the server's processors, so they decode each revision only once.
var decoded = struct {
	sync.Mutex
	revisions map[string]*messages.Revision
}{revisions: make(map[string]*messages.Revision)}

func decode(data []byte) (*plumbing.ServerFrame, error) {
	number, _, tag := protowire.ConsumeTag(data)
	if number != assignmentsField {
		frame := &plumbing.ServerFrame{}
		return frame, proto.Unmarshal(data, frame)
	}
	fields, _ := protowire.ConsumeBytes(data[tag:])
	assignments, others := &plumbing.Assignments{}, fields[:0]
	for len(fields) > 0 {
		number, _, size := protowire.ConsumeField(fields)
		if size < 0 {
			return nil, errMalformed
		}
		if number != revisionsField {
			others = append(others, fields[:size]...)
		} else if revision, err := revisionIn(fields[:size]); err != nil {
			return nil, err
		} else {
			assignments.Revisions = append(assignments.Revisions, revision)
		}
		fields = fields[size:]
	}
	return &plumbing.ServerFrame{
		Kind: &plumbing.ServerFrame_Assignments{Assignments: assignments},
	}, proto.UnmarshalOptions{Merge: true}.Unmarshal(others, assignments)
}

func revisionIn(field []byte) (*messages.Revision, error) {
	decoded.Lock()
	defer decoded.Unlock()
	if revision := decoded.revisions[string(field)]; revision != nil {
		return revision, nil
	}
	holder := &plumbing.Assignments{}
	if err := proto.Unmarshal(field, holder); err != nil {
		return nil, err
	}
	decoded.revisions[string(field)] = holder.Revisions[0]
	return holder.Revisions[0], nil
}
