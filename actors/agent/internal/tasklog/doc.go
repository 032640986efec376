// Package tasklog stores the output of tasks: the keeper or the docker driver writes it, and the agent reads it.
//
// Each job or service has one log in a driver's directory. A log is a sequence of numbered segments, and a segment is
// a file of records that only grows. A record is what one read of a task's pipe gave, so nothing is done for each line.
//
//	output/<service>/job                    marks the log of a job
//	output/<service>/<number>.seg           a segment
//	output/<service>/<number>.keep          keeps a segment of a service from rotation, since it has a first crash
//	output/<service>/expired-<task>-<number>  tasks with lower IDs have expired, with the segments of lower numbers
//
// # Invariants
//
//   - One process writes, through a [Store]. Readers take no lock, and keep no file open between calls.
//   - Only the last segment grows, and only by the process that made it. So a position never comes to mean other
//     bytes, even if a power cut takes the end of a segment.
//   - A segment begins with a summary of the one before: its size, and which slots it has. So a reader finds a task
//     without reading other segments, and knows a segment that was cut short from one that is whole.
//   - Each record has checksums, and says how much its task had written before it. So a reader finds the next good
//     record after damage, and can name the bytes that are gone.
//   - A job's output is dropped only while its task is being stopped. Otherwise the task waits for room. A service
//     never waits: its oldest segments are deleted instead.
//
// # Where to begin
//
//	record.go, segment.go, listing.go   the format
//	writer.go, log.go, store.go         writing, with space.go for the budget and retention.go for deleting
//	readers.go, cursor.go               what all readers share
//	exact.go, index.go, release.go      a job's bytes, in written order or by task
//	lines.go, split.go, tail.go         lines, as `logs` shows them
package tasklog
