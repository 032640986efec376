package plumbing

// CurrentLevel is the highest level of a registry that this Troupe understands. A server gives it in its record.
//
//	0  services and jobs
//	1  results, files, and jobs that take items or outputs from other jobs
const CurrentLevel = 1
