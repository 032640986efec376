package member_test

import (
	"context"
	"testing"
	"time"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/cmd/troupe/member"
	"github.com/troupe/troupe/messages"
)

// A restored member is in the same position: the registry has a node of its name that has not yet timed out.
func TestAMemberWaitsForTheNameOfANodeThatIsGone(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	c := &cluster{T: t, ctx: ctx}
	config := member.Config{DataDir: t.TempDir(), Name: "server", Listen: "127.0.0.1:0", NodeTimeout: 3 * time.Second}
	c.server, _ = c.start(config)
	former, _ := c.start(c.agentConfig("heir"))
	c.check(former.Stop())

	config.DataDir, config.Name, config.Kinds = t.TempDir(), "heir", troupe.Kinds(counter)
	config.Join = c.token(messages.Role_ROLE_SERVER).Token
	heir, _ := c.start(config)
	c.check(troupe.On(heir).Apply(ctx, troupe.Service("counters").OnDemand(counter).Shards(1)))
	c.add(heir, 1)
}
