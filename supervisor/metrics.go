package supervisor

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/messages"
)

// queuesTimeout keeps a leader whose scheduler is behind from holding up the metrics that would show it.
const queuesTimeout = 2 * time.Second

// sizedStorage is a storage that knows how large it is, and may become.
type sizedStorage interface{ Size() (bytes, quota int64) }

// Metrics returns a collector of the server's metrics, for a Prometheus registry. Only the leader reports
// those of the cluster and of the scheduler. Register it with a label of its own if a process has several servers.
func (s *Server) Metrics() prometheus.Collector {
	c := &collector{server: s, descriptions: make(map[string]*prometheus.Desc)}
	for _, m := range catalogue() {
		c.descriptions[m.name] = prometheus.NewDesc("troupe_"+m.name, m.help, m.labels, nil)
	}
	return c
}

type collector struct {
	server       *Server
	descriptions map[string]*prometheus.Desc
	inventory    inventoryCache
}

func (c *collector) Describe(to chan<- *prometheus.Desc) {
	for _, description := range c.descriptions {
		to <- description
	}
}

func (c *collector) Collect(to chan<- prometheus.Metric) {
	s := c.server
	out := scrape{to, c.descriptions}
	leading := s.leading.Load()
	out.gauge("leader", oneIf(leading))
	out.gauge("has_leader", oneIf(leading || s.linked.Load()))
	out.counter("leader_terms_total", s.meter.Terms.Load())
	out.counter("registrar_aborts_total", s.meter.Aborts.Load())
	if store, ok := s.storage.(sizedStorage); ok {
		bytes, quota := store.Size()
		out.gauge("store_bytes", float64(bytes))
		out.gauge("store_quota_bytes", float64(quota))
	}
	c.requests(out)
	c.commits(out)
	c.actors(out)
	if leading {
		c.inventory.get(s.handle.Snapshot(), s.now).report(out)
		c.queues(out)
		c.actorUsage(out)
	}
}

func (c *collector) requests(out scrape) {
	requests := &c.server.meter.Requests
	out.counter("requests_total", requests.OK.Load(), "ok")
	out.counter("requests_total", requests.Refused.Load(), "refused")
	out.counter("requests_total", requests.Shed.Load(), "shed")
	out.counter("requests_total", requests.Unavailable.Load(), "unavailable")
}

func (c *collector) commits(out scrape) {
	stored := &c.server.meter.Registrar
	count, sum, buckets := stored.Micros.Read(7, 24, 1e6)
	out.to <- prometheus.MustNewConstHistogram(out.descriptions["commit_duration_seconds"], count, sum, buckets)
	count, sum, buckets = stored.Operations.Read(0, 14, 1)
	out.to <- prometheus.MustNewConstHistogram(out.descriptions["batch_operations"], count, sum, buckets)
	out.counter("committed_bytes_total", stored.Bytes.Load())
	out.counter("tasks_ended_total", stored.Succeeded.Load(), "succeeded")
	out.counter("tasks_ended_total", stored.Failed.Load(), "failed")
	out.counter("tasks_ended_total", stored.Stopped.Load(), "stopped")
	out.counter("tasks_ended_total", stored.Lost.Load(), "lost")
}

func (c *collector) actors(out scrape) {
	for _, kind := range c.server.tree.Describe().Kinds {
		out.gauge("actors", float64(kind.Count), kind.Kind)
		out.gauge("mailbox_messages", float64(kind.Mailbox), kind.Kind)
		out.gauge("mailbox_deepest_messages", float64(kind.DeepestMailbox), kind.Kind)
		out.counter("actor_restarts_total", kind.Restarts, kind.Kind)
	}
}

func (c *collector) queues(out scrape) {
	ctx, cancel := context.WithTimeout(context.Background(), queuesTimeout)
	defer cancel()
	response, err := guard.Call[*messages.GetQueuesResponse](ctx, c.server, &messages.GetQueuesRequest{})
	out.gauge("scheduler_up", oneIf(err == nil))
	if err != nil {
		return
	}
	queues := response.Queues
	out.gauge("ballots_waiting", float64(queues.BallotsWaiting))
	out.gauge("broker_services", float64(queues.ServicesQueued), "queued")
	out.gauge("broker_services", float64(queues.ServicesPlanning), "planning")
	out.gauge("broker_services", float64(queues.ServicesParked), "parked")
	out.gauge("plan_queue_depth", float64(queues.PlansQueued))
	out.gauge("plans_in_flight", float64(queues.PlansInFlight))
	waited := queues.PlanWait.AsDuration().Seconds()
	out.to <- prometheus.MustNewConstSummary(out.descriptions["plan_wait_seconds"], queues.PlansJudged, waited, nil)
	out.counter("placements_total", queues.PlacementsCommitted, "committed")
	out.counter("placements_total", queues.PlacementsRefused, "refused")
}

// scrape sends the values of the catalogue's metrics to Prometheus.
type scrape struct {
	to           chan<- prometheus.Metric
	descriptions map[string]*prometheus.Desc
}

func (s scrape) gauge(name string, value float64, labels ...string) {
	s.to <- prometheus.MustNewConstMetric(s.descriptions[name], prometheus.GaugeValue, value, labels...)
}

func (s scrape) counter(name string, value uint64, labels ...string) {
	s.to <- prometheus.MustNewConstMetric(s.descriptions[name], prometheus.CounterValue, float64(value), labels...)
}

func oneIf(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}
