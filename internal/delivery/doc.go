// Package delivery reads a job's output from its nodes, and answers for every byte of it.
//
// The registry has a result for each finished slot, which names the task, its node and the sizes of its output. A
// [Reader] fetches the output of such results, and says which could not be had whole.
package delivery
