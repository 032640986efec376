package registry

import (
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
)

// A newer Troupe may have stored fields that this one does not know. An object that replaces another
// takes them over, so no operation has to think of them, however it builds its result.

// forgets reports whether next lacks such fields that old has.
func forgets(old, next proto.Message) bool {
	if provider, ok := old.(*plumbing.Provider); ok {
		if was, is := provider.GetNode(), next.(*plumbing.Provider).GetNode(); was != nil && is != nil && forgets(was, is) {
			return true
		}
	}
	return len(old.ProtoReflect().GetUnknown()) > 0 && len(next.ProtoReflect().GetUnknown()) == 0
}

func inherit(old, next proto.Message) {
	if provider, ok := old.(*plumbing.Provider); ok {
		if was, is := provider.GetNode(), next.(*plumbing.Provider).GetNode(); was != nil && is != nil {
			inherit(was, is)
		}
	}
	if len(next.ProtoReflect().GetUnknown()) == 0 {
		next.ProtoReflect().SetUnknown(old.ProtoReflect().GetUnknown())
	}
}
