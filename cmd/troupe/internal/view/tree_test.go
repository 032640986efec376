package view

import (
	"io"
	"strings"
	"testing"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
)

func TestTheUnlistedMembersOfAFamilyShareARow(t *testing.T) {
	tree := Tree{Name: "s1", Actors: []Actor{
		{Path: "server", Name: "server"},
		{Path: "server/link-7", Name: "link-7", Parent: "server", Kind: "link",
			ActorStats: ActorStats{4, 2, 10}, Restarting: true},
		{Path: "server/uplink", Name: "uplink", Parent: "server", Kind: "uplink"},
	}, Families: []Family{{Parent: "server", Kind: "link", Count: 100, ActorStats: ActorStats{5, 2, 300}}}}
	var out strings.Builder
	tree.Describe(console.New(&out, io.Discard).Out)
	want := `ACTOR                MAILBOX  RESTARTS  HANDLED  NOTE
server               0        0         0        s1
├─ link-7            4        2         10       restarting
├─ link-* (99 more)  1        0         290
└─ uplink            0        0         0
`
	if out.String() != want {
		t.Errorf("got\n%swant\n%s", &out, want)
	}
}
