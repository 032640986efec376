package messages_test

import (
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/syntax"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

func TestAnonymousVolumesHaveValidNamesThatDiffer(t *testing.T) {
	if got := messages.AnonymousVolume("db", "/var/lib/data/"); got != "db@var.lib.data" {
		t.Errorf("got %s", got)
	}
	long := strings.Repeat("x", syntax.MaxNameLength-1)
	seen := map[string]string{}
	for _, service := range []string{"db", long + "a", long + "b"} {
		for _, target := range []string{
			"/a/b", "/a.b", "/a b", "/a-b", "/é", "/è", "/" + long + "a", "/" + long + "b",
		} {
			name := messages.AnonymousVolume(service, target)
			if err := validate.Name(name); err != nil ||
				!strings.HasPrefix(name, messages.AnonymousVolumePrefix(service)) {
				t.Errorf("%s has %s at %s: %v", service, name, target, err)
			}
			if other, taken := seen[name]; taken {
				t.Errorf("%s is the name for both %s and %s", name, other, service+target)
			}
			seen[name] = service + target
		}
	}
}
