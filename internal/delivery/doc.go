// Package delivery reads a job's output from its nodes, and answers for every byte of it.
//
// The registry has a result for each finished slot, which names the task, its node and the sizes of its output. Those
// results are what must be delivered. Reading from tasks that still run only brings the same bytes sooner.
//
//   - A [Reader] fetches the output of given results, and says which could not be had whole.
//   - A [Delivery] follows a job to its end, and passes its output to a [Sink]. groups.go does that a task at a time,
//     and lines.go a line at a time. list.go puts tasks in the order of a [List].
//   - A [Position] says what has been delivered. The sink records it with each write, and a later delivery goes on
//     from it.
//
// All of it runs on the caller's goroutine, and reaches the network and the clock only through a [Cluster]. So the
// simulation runs this code, and it must not act in the order of a map.
package delivery
