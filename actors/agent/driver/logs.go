package driver

import (
	"context"

	"github.com/troupe/troupe/messages"
)

// LogReader reads the output that a query selects. Finish and Close may be called while Next waits.
type LogReader interface {
	// Next returns the next lines, about 256 KiB at most, and each task's in order. When following,
	// it waits for some, and returns an empty batch if ctx ends first.
	Next(ctx context.Context) (*messages.LogBatch, error)
	// Finish stops following: the reader is done once it has returned all that was written by now.
	Finish()
	// Close frees the reader.
	Close()
}

// NoLogs returns the reader of a driver whose tasks have no output. It is done at once, even when following.
func NoLogs() LogReader { return noLogs{} }

type noLogs struct{}

func (noLogs) Next(context.Context) (*messages.LogBatch, error) {
	return &messages.LogBatch{Done: true}, nil
}

func (noLogs) Finish() {}
func (noLogs) Close()  {}
