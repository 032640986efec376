package supervisor

type metric struct {
	name, help string
	labels     []string
}

// catalogue lists the metrics. Only those of actors' usage are labelled with names that a user gave, and only for a
// limited number of services. So the number of series does not grow with the cluster.
func catalogue() []metric {
	kind, state, outcome := []string{"kind"}, []string{"state"}, []string{"outcome"}
	service := []string{"namespace", "service"}
	return []metric{
		{"leader", "1 if this server leads.", nil},
		{"has_leader", "1 if this server leads, or has a link to the leader.", nil},
		{"leader_terms_total", "Times that this server has taken the lead.", nil},
		{"registrar_aborts_total",
			"Times that this server gave up on its storage, or found another writer there.", nil},
		{"store_bytes", "Size of the embedded etcd's database.", nil},
		{"store_quota_bytes", "Size at which the embedded etcd refuses writes.", nil},
		{"requests_total", "Requests that the gateway has answered, the server's own included.", outcome},
		{"commit_duration_seconds", "Time to store a batch.", nil},
		{"batch_operations", "Operations in a batch that was stored.", nil},
		{"committed_bytes_total", "Size of the batches that were stored.", nil},
		{"tasks_ended_total", "Tasks whose end this server has stored.", state},
		{"actors", "Actors in the supervision tree.", kind},
		{"mailbox_messages", "Messages that wait for all the actors of a kind.", kind},
		{"mailbox_deepest_messages", "Messages in the fullest mailbox of a kind.", kind},
		{"actor_restarts_total", "Restarts of actors that failed.", kind},
		{"scheduler_up", "1 if the ballot, the broker and the arbiter reported their queues in time.", nil},
		{"ballots_waiting", "Tasks that voters hold back.", nil},
		{"broker_services", "Services that have tasks to place.", state},
		{"plan_queue_depth", "Plans in line for the arbiter.", nil},
		{"plans_in_flight", "Plans that are being stored.", nil},
		{"plan_wait_seconds", "Time that plans spent in line.", nil},
		{"placements_total", "Placements that the arbiter has judged.", outcome},
		{"tasks", "Tasks that have not ended.", state},
		{"tasks_unhealthy", "Running tasks that do not pass their health check.", nil},
		{"services", "Services and jobs.", []string{"kind", "state"}},
		{"services_degraded", "Services that should run, and have fewer healthy tasks than they ask for.", nil},
		{"nodes", "Nodes.", state},
		{"servers", "Servers that are members of the cluster.", nil},
		{"cpu_capacity_cores", "CPU that the ready nodes offer.", nil},
		{"cpu_allocated_cores", "CPU that tasks hold on the ready nodes.", nil},
		{"memory_capacity_bytes", "Memory that the ready nodes offer.", nil},
		{"memory_allocated_bytes", "Memory that tasks hold on the ready nodes.", nil},
		{"actor_active", "A service's actors that are in memory.", service},
		{"actor_mailbox_messages", "Calls that wait for a service's actors, or are being handled.", service},
		{"actor_activations_total", "Actors of a service that were started.", service},
		{"actor_calls_total", "Calls by name that a service's nodes have answered.", service},
		{"actor_call_failures_total", "Those of the calls that failed.", service},
		{"actor_call_duration_seconds", "Time from a call's arrival at its node to its answer.", service},
	}
}
