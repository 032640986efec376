package follow

import (
	"io"
	"strings"
	"testing"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/messages"
)

func TestLimitsThatAreNotEnforcedAreWarnedOfOnce(t *testing.T) {
	var got strings.Builder
	to, warnings := console.New(io.Discard, &got).Err, limitWarnings{}
	for _, problems := range [][]string{nil, {"on n1, none"}, {"on n1 and 1 other node, none"}} {
		warnings.warn(to, []*messages.ServiceStatus{
			{Id: 1, Name: "web", LimitProblems: problems}, {Id: 2, Name: "free"},
		})
	}
	if want := "warning: web: on n1, none\n"; got.String() != want {
		t.Errorf("got %q, want %q", &got, want)
	}
}
