package sim

import (
	"fmt"
	"testing"
	"time"
)

func TestSmallJobPassesABacklogOfLargeServices(t *testing.T) {
	t.Parallel()
	const services, each = 100, 300
	c := newCluster(t, 1)
	c.addNodes(4, 2)
	var parts []part
	for i := range services {
		parts = append(parts, service(fmt.Sprint("large", i), "", count(each), loaded))
	}
	c.apply(append(parts, job("small", "takes=1s"))...)
	c.world.Advance(time.Minute)
	expect(t, "the small job", c.status("small").Succeeded, 1)
	for i := range services {
		expect(t, "the tasks of a large service", c.status(fmt.Sprint("large", i)).Loaded, each)
	}
	// IDs rise as tasks are created, and the small job was applied last.
	if small, last := c.tasks("small")[0].Id, c.tasks(fmt.Sprint("large", services-1))[0].Id; small > last/4 {
		t.Errorf("the small job's task is number %d, and the last large service's first is %d", small, last)
	}
}
