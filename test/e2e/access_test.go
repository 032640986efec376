package e2e

import (
	"crypto/sha256"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/pki"
)

// as runs a command with nothing but a token.
func (c *cluster) as(token string, args ...string) *process {
	p := c.command(args...)
	p.cmd.Env = append(slices.Clone(p.cmd.Env), "TROUPE_CONFIG=", "TROUPE_TOKEN="+token)
	return p.start()
}

func (c *cluster) parse(text string) pki.Token {
	token, err := pki.ParseToken(text)
	c.must(err)
	return token
}

// expectNoSecrets checks the logs of the daemons, and the complaints of commands.
func (c *cluster) expectNoSecrets(tokens ...string) {
	for _, p := range c.started {
		if slices.ContainsFunc(tokens, func(token string) bool { return strings.Contains(p.stderr.String(), token) }) {
			c.t.Fatalf("a token was logged:\n%s", p)
		}
	}
}

func TestClientsWithoutTheRightAreRefused(t *testing.T) {
	c := newCluster(t)
	c.addAgents("a1")
	web, s1, admin := c.deploy("web", 1), c.daemons["s1"], c.adminOf("s1")

	transport := &http.Transport{TLSClientConfig: pki.ClientTLS(c.parse(admin.Token).CA)}
	defer transport.CloseIdleConnections()
	response, err := (&http.Client{Transport: transport}).Post("https://"+admin.Servers[0]+
		"/troupe.v1.TroupeService/Act",
		"application/json", strings.NewReader(`{"actions": [{"name": "web", "verb": "VERB_REMOVE"}]}`))
	c.must(err)
	c.must(response.Body.Close())
	if response.StatusCode != http.StatusUnauthorized {
		t.Errorf("a call with no credential got %s", response.Status)
	}
	s1.says("a credential is needed")

	viewer := c.token("viewer")
	c.as(viewer, "logs", "web").exits(0).prints("up on a1")
	c.as(viewer, "servers").exits(0).prints("s1")
	for _, args := range [][]string{
		{"rm", "web"}, {"node", "rm", "a1"}, {"token", "create", "--role", "admin"}, {"backup", "-"},
	} {
		if p := c.as(viewer, args...).exits(1).says("viewer may not"); p.stdout.String() != "" {
			t.Errorf("a viewer got something:\n%s", p)
		}
	}
	s1.says("viewer may not call Act")
	joining := c.token("agent")
	c.as(joining, "status").exits(1).says("agent may not")

	expired := c.token("admin", "--ttl", "1ms")
	c.awaitExpiry(expired)
	c.as(expired, "rm", "web").exits(1).says("expired")
	s1.says("expired")

	revoked, id := c.token("admin"), c.parse(viewer).ID
	c.as(revoked, "status").exits(0)
	c.run(0, "token", "revoke", revoked)
	c.run(0, "token", "revoke", id).prints("token " + id + " revoked")
	c.as(revoked, "rm", "web").exits(1).says("revoked")
	c.as(viewer, "status").exits(1).says("revoked")
	s1.says("revoked")
	if listed := c.run(0, "token", "ls").prints(c.parse(joining).ID); strings.Contains(listed.stdout.String(), id) {
		t.Errorf("a revoked token is listed:\n%s", listed)
	}

	c.expectUndisturbed("web", web)
	c.expectNoSecrets(admin.Token, viewer, joining, expired, revoked)
}

func (c *cluster) awaitExpiry(token string) {
	type listed struct {
		ID        string
		ExpiresAt time.Time `json:"expires_at"`
	}
	awaitLook(c, "the token to expire", func(tokens []listed) bool {
		return !slices.ContainsFunc(tokens, func(l listed) bool {
			return l.ID == c.parse(token).ID && l.ExpiresAt.After(time.Now())
		})
	}, "token", "ls")
}

func TestMachinesWithoutTheRightAreRefused(t *testing.T) {
	c := newCluster(t)
	c.addAgents("a1")
	web, s1 := c.deploy("web", 1), c.daemons["s1"]
	good, revoked, expired := c.token("agent"), c.token("agent"), c.token("agent", "--ttl", "1ms")
	c.run(0, "token", "revoke", revoked)
	c.awaitExpiry(expired)
	foreign, otherCA := c.parse(good), sha256.Sum256([]byte("another cluster"))
	foreign.CA = otherCA[:]

	c.run(2, agentArgs("none")...).says("--join")
	c.as(foreign.Encode(), "rm", "web").exits(1).says("certificate authority")
	c.run(1, agentArgs("foreign", "--join", foreign.Encode())...).says("certificate authority")
	s1.says("refused a connection")
	c.run(1, agentArgs("expired", "--join", expired)...).says("expired")
	c.run(1, agentArgs("revoked", "--join", revoked)...).says("revoked")
	c.run(1, c.serverArgs("s2", "--join", good)...).says("may not join as a server")
	s1.says("expired", "revoked", "may not join as a server")
	c.run(1, agentArgs("duplicate", "--join", good, "--name", "a1")...).says("another agent is named a1")
	s1.says("another agent is named a1")
	if nodes := look[[]node](c.world, "nodes"); len(nodes) != 1 {
		t.Errorf("the nodes are %v", nodes)
	}
	c.expectVoters("s1")
	c.expectUndisturbed("web", web)

	c.expectNoSecrets(good, revoked, expired, foreign.Encode())
}

func TestRemovedNodeStopsItsTasksAndCannotReturn(t *testing.T) {
	c := newCluster(t)
	c.addAgents("a1", "a2")
	web := c.deploy("web", 2)
	c.addAgents("a3")

	// One hears of it at once, and the other only from the server that turns it away.
	c.run(0, "node", "rm", "a1").prints("node a1 removed")
	c.daemons["a1"].exits(1).says("removed")
	c.kill("a2")
	c.run(0, "node", "rm", "a2")
	for _, name := range []string{"a1", "a2"} {
		c.restart(name)
		c.daemons[name].exits(1).says("removed")
	}
	c.daemons["s1"].says("was removed from the cluster")
	c.awaitDeaths([]int{web[0].pid, web[1].pid})
	lives := c.awaitStarts("web", 4)
	nodes := look[[]node](c.world, "nodes")
	if lives[2].node != "a3" || lives[3].node != "a3" || len(nodes) != 1 {
		t.Errorf("the service has had %v, and the nodes are %v", lives, nodes)
	}

	c.launch(agentArgs("reborn", "--join", c.token("agent"), "--name", "a1")...)
	c.awaitNodes("ready", "a1")
}
