package scheduler_test

import (
	"testing"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/scheduler/place"
)

func counted(n uint32) *messages.Pool { return &messages.Pool{Kind: &messages.Pool_Count{Count: n}} }

func listed(values ...string) *messages.Pool {
	return &messages.Pool{Kind: &messages.Pool_Values{Values: &messages.ValueList{Values: values}}}
}

// grant returns the values that a task is granted.
func (c *cluster) grant(granter *place.Granter, task uint64, pools ...string) []string {
	var values []string
	grants, _ := granter.Grant(c.Snapshot, task, pools)
	for _, grant := range grants {
		values = append(values, grant.Value)
	}
	return values
}

func TestEveryKindOfPoolGivesEachValueOnce(t *testing.T) {
	for name, tc := range map[string]struct {
		pool *messages.Pool
		want []string
	}{
		"count":  {counted(3), []string{"0", "1", "2"}},
		"empty":  {counted(0), nil},
		"values": {listed("a", "b"), []string{"a", "b"}},
		"ports": {&messages.Pool{
			Kind: &messages.Pool_Ports{Ports: &messages.PortRange{First: 9000, Last: 9001}},
		}, []string{"9000", "9001"}},
		"IPv4": {&messages.Pool{Kind: &messages.Pool_Cidr{Cidr: "192.0.2.0/30"}}, []string{"192.0.2.1", "192.0.2.2"}},
		"IPv6": {&messages.Pool{Kind: &messages.Pool_Cidr{Cidr: "2001:db8::/126"}}, []string{
			"2001:db8::1", "2001:db8::2", "2001:db8::3",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			c, granter := newCluster(t), place.NewGranter()
			c.pool("p", tc.pool)
			var values []string
			for task := range uint64(5) {
				values = append(values, c.grant(granter, task+1, "p")...)
			}
			equalSlice(t, "values", values, tc.want...)
		})
	}
}

func TestGrantsAreAllOrNothing(t *testing.T) {
	c, granter := newCluster(t), place.NewGranter()
	c.pool("a", listed("a0"))
	c.pool("b", listed("b0"))
	c.grant(granter, 1, "b")
	_, exhausted := granter.Grant(c.Snapshot, 2, []string{"a", "b"})
	equal(t, "exhausted", exhausted, "b")
	equal(t, "the other pool has room", granter.Free(c.Snapshot, "a") > 0, true)

	granter.Release(1)
	equalSlice(t, "once it is free", c.grant(granter, 2, "a", "b"), "a0", "b0")
}

func TestGrantingAndReleasingAgainChangeNothing(t *testing.T) {
	c, granter := newCluster(t), place.NewGranter()
	c.pool("p", listed("a", "b"))
	equalSlice(t, "first", c.grant(granter, 1, "p"), "a")
	equalSlice(t, "again", c.grant(granter, 1, "p"), "a")

	granter.Release(1)
	equalSlice(t, "a freed value is used last", c.grant(granter, 2, "p"), "b")
	equalSlice(t, "and then it is", c.grant(granter, 3, "p"), "a")
	granter.Release(1)
	equalSlice(t, "after a second release", c.grant(granter, 4, "p"))
	equal(t, "holders", granter.Holders(), 2)
}

func TestGrantThatLeftItsPoolIsMadeAnew(t *testing.T) {
	c, granter := newCluster(t), place.NewGranter()
	c.pool("p", listed("old"))
	c.grant(granter, 1, "p")
	c.pool("p", listed("new"))
	equalSlice(t, "values", c.grant(granter, 1, "p"), "new")
}

func TestFreshGranterRespectsStoredGrantsUntilTheirTasksEnd(t *testing.T) {
	c := newCluster(t)
	node := c.node("n1", 1000, 0)
	c.pool("p", listed("a", "b"))
	job := waiting(c.job("render", 1, claims("p")))
	plan := job.onto(node)
	plan.Placements[0].Grants = []*messages.Grant{{Pool: "p", Value: "a"}}
	c.store(plan)

	granter := place.NewGranter()
	equalSlice(t, "the free value", c.grant(granter, 100, "p"), "b")
	equalSlice(t, "while the other is held", c.grant(granter, 101, "p"))
	job.end(succeeded, 0)
	equalSlice(t, "once its task has ended", c.grant(granter, 101, "p"), "a")
}
