package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/progress"
	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/filetree"
	"github.com/troupe/troupe/internal/inputs"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// fileFlags are the flags of `troupe run` that are about inputs, outputs and results.
type fileFlags struct {
	send, collect []string
	sendItem      bool
	results       string
}

func (f *fileFlags) add(flags *pflag.FlagSet) {
	flags.Var(repeatedFlag(&f.send, "PATH"), "send",
		"put this file or directory in each task's directory, under the same path; can be repeated")
	flags.BoolVar(&f.sendItem, "send-item", false, "put the file that each item names in its task's directory")
	flags.Var(repeatedFlag(&f.collect, "GLOB"), "collect",
		"store the files that match in each task's directory; can be repeated")
	flags.Var(textFlag(&f.results, "DIR"), "results", "write each slot's output and collected files to DIR/JOB/SLOT")
}

// repeatedFlag gathers texts that are not empty, and drops repeats.
func repeatedFlag(into *[]string, kind string) pflag.Value {
	return flagOf(into, kind, func(text string) ([]string, error) {
		if err := textFlag(&text, kind).Set(text); err != nil || slices.Contains(*into, text) {
			return *into, err
		}
		return append(*into, text), nil
	})
}

// declare puts the flags in a template, and returns warnings.
func (f *fileFlags) declare(template *messages.TaskTemplate) (warnings []string) {
	template.Outputs, template.SendItems = f.collect, f.sendItem
	for _, path := range f.send {
		template.Inputs = append(template.Inputs, &messages.Input{Path: path})
		if inTask := filetree.InTask(path); inTask != path {
			warnings = append(warnings, fmt.Sprintf("the tasks find %s at %s", path, inTask))
		}
	}
	return warnings
}

// listFiles finds the files that the request sends, less the directories in leaveOut.
func (s *submission) listFiles(leaveOut ...string) (err error) {
	for _, dir := range leaveOut {
		// The directories that lead to one are sent, so a run that resumes must find the same as the first.
		_ = os.MkdirAll(filepath.Dir(filepath.Clean(dir)), 0o700) // Whatever makes the rest meets the error.
	}
	if s.request != nil {
		s.files, err = inputs.List(s.request, leaveOut...)
	}
	return exit.Usage.Wrap(err)
}

// sendFiles sends the files that listFiles found, and completes the request.
func (a *app) sendFiles(ctx context.Context, client *api.Client, work submission, verbose bool) error {
	sent, err := a.storeFiles(ctx, client.Blobs(), work.files, "sending", verbose)
	if err != nil {
		return fmt.Errorf("cannot send the inputs: %w", err)
	}
	if count, size := work.files.Size(); verbose && count > 0 {
		a.Err.Linef("inputs: %s of %s, sent %s", units.Count(count, "file"), units.Bytes(size), units.Bytes(sent))
	}
	return nil
}

// nameFiles completes the request as sendFiles would, and sends nothing.
func (a *app) nameFiles(ctx context.Context, work submission) error {
	_, err := a.storeFiles(ctx, nil, work.files, "reading", true)
	return err
}

func (a *app) storeFiles(
	ctx context.Context, store blob.Store, files *inputs.Files, title string, verbose bool,
) (sentBytes int64, err error) {
	var done, sent atomic.Int64
	if _, size := files.Size(); verbose && size > 0 {
		began := time.Now()
		defer progress.Show(a.Console, title, func() (float64, string) {
			// A file that is read again counts twice.
			bytes := min(done.Load(), size)
			figures := units.Bytes(bytes) + " of " + units.Bytes(size)
			if sent.Load() > 0 {
				figures += ", " + progress.Rate(sent.Load(), began)
			}
			return float64(bytes) / float64(size), figures
		})()
	}
	err = files.Send(ctx, store, func(moreDone, moreSent int64) {
		done.Add(moreDone)
		sent.Add(moreSent)
	})
	return sent.Load(), err
}
