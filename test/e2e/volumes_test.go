package e2e

import (
	"slices"
	"testing"
)

// Each start of the database adds a row to its table, and notes how many there are and on which node.
const database = `troupe: 1
services:
  db:
    command: echo row >>db/table; echo "$(wc -l <db/table) $TROUPE_NODE" >>$WORLD/counts; exec sleep 600
    volumes: ["data:db"]
`

func TestAfterARestoreADatabaseFindsTheDataThatItsBackupDoesNotKnow(t *testing.T) {
	c := newCluster(t)
	c.addAgents("a1", "a2")
	c.run(0, "backup", "backup")
	c.applyFile(database+"    placement: {node: a2}\n", "--wait")

	leader, _ := c.leader()
	c.kill("s1", "a2")
	c.run(0, "restore", "backup", "--data-dir", "r1")
	c.launch(c.serverArgs("r1", "--listen", leader.Address)...)
	c.awaitAdmin("r1", 1)
	c.env = append(c.env, "TROUPE_CONFIG="+c.path("r1/admin.yaml"))
	c.applyFile(database)
	c.awaitReason("db", "its volume may be on a2")

	c.restart("a2")
	c.awaitLines("counts", 2)
	if got := c.lines("counts"); !slices.Equal(got, []string{"1 a2", "2 a2"}) {
		t.Errorf("the rows at each start were %q", got)
	}
}
