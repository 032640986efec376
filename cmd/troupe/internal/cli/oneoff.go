package cli

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/machine"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/jobfile"
	"github.com/troupe/troupe/messages"
)

const (
	// commandLine is the source of a job that has no file.
	commandLine = "command line"
	// A made-up name ends in so many bytes of a hash. One that is random must miss every job in a cluster, and one
	// that resumes only those in its data directory.
	randomNameBytes, resumableNameBytes = 6, 4
)

// oneOff is a job that the command line describes, without a file.
type oneOff struct {
	name, each  string
	completions *uint32
	concurrency uint32
}

// commandRequest declares the job. If it is resumable, the same command gets the same name.
func (a *app) commandRequest(job oneOff, argv []string, resumable bool) (*messages.ApplyRequest, error) {
	dir, err := os.Getwd()
	if err != nil {
		return nil, fmt.Errorf("cannot tell which directory this is: %w", err)
	}
	if !utf8.ValidString(dir + " " + strings.Join(argv, " ")) {
		return nil, exit.Usage.Errorf("the command and the name of its directory must be UTF-8")
	}
	// Counts are left out, so that a run can resume with others.
	identity := append([]string{dir, job.each}, argv...)
	hashBytes := resumableNameBytes
	if !resumable {
		identity, hashBytes = append(identity, rand.Text()), randomNameBytes
	}

	declared := &messages.ServiceDeclaration{Source: commandLine, Spec: &messages.ServiceSpec{
		Namespace: a.namespace, Name: cmp.Or(job.name, makeUpName(argv[0], identity, hashBytes)), Mode: messages.Mode_MODE_JOB,
		Count: job.completions, Concurrency: job.concurrency, Itemised: job.each != "",
		Template: &messages.TaskTemplate{Argv: argv, SourceDir: dir},
	}}
	if job.each != "" {
		items, warnings, err := jobfile.ReadItems(job.each, a.stdin)
		if err != nil {
			return nil, exit.Usage.Wrap(err)
		}
		a.warn(view.Map(warnings, jobfile.Warning.String)...)
		declared.Items = items
	}
	request := &messages.ApplyRequest{Services: []*messages.ServiceDeclaration{declared}, AppliedBy: applier()}
	return request, exit.Usage.Wrap(validate.ApplyRequest(request))
}

func makeUpName(program string, identity []string, hashBytes int) string {
	sum := sha256.Sum256([]byte(strings.Join(identity, "\x00")))
	return fmt.Sprintf("%.24s-%x", cmp.Or(machine.ValidName(filepath.Base(program)), "run"), sum[:hashBytes])
}
