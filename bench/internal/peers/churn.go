//go:build linux

package peers

import (
	"context"
	"fmt"

	"github.com/troupe/troupe/bench/internal/lab"
	"github.com/troupe/troupe/messages"
)

// agentChurn gives a real agent jobs that print a line, and removes each when it has succeeded.
func agentChurn(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
	t := &troupe{lab: l}
	n, err := startNode(ctx, l, t)
	if err != nil {
		return nil, err
	}
	var now footprint
	tasks := 0
	rows, err := l.Level([]lab.Gauge{
		{Name: "agent_churn_memory", Unit: "MiB", Read: func() (float64, error) {
			return float64(now.kib) / 1024, nil
		}},
		{Name: "agent_churn_threads", Unit: "threads", Slack: 8, Read: func() (float64, error) {
			return float64(now.threads), nil
		}},
		{Name: "agent_churn_files", Unit: "open files", Slack: 8, Read: func() (float64, error) {
			return float64(now.files), nil
		}},
		lab.DiskGauge("agent_churn_data_dir", t.agentDir()),
	}, func() (err error) {
		job := lab.Work{
			Name: fmt.Sprint("job", tasks), Argv: []string{"/bin/echo", "done"}, Count: l.Size(500, 10), Job: true,
		}
		tasks += job.Count
		if _, err := t.timeJob(ctx, job); err != nil {
			return err
		}
		if now, err = n.footprint(0); err != nil {
			return err
		}
		_, err = t.servers[0].Act(ctx, &messages.ActRequest{
			Actions: []*messages.Action{{Name: job.Name, Verb: messages.Verb_VERB_REMOVE}},
		})
		return err
	})
	return append([]lab.Row{{Name: "agent_churn", Unit: "tasks", Troupe: float64(tasks)}}, rows...), err
}
