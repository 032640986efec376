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
	// commandJobSource takes the place of a file's name as the source of a command's job.
	commandJobSource = "command line"
	// A generated name ends in this many bytes of a hash. A random one must differ from every job in a
	// cluster, and a resumable one only from those in its data directory.
	randomNameBytes, resumableNameBytes = 6, 4
)

// commandJob holds the flags that describe the job of `troupe run -- CMD`.
type commandJob struct {
	name, each  string
	completions *uint32
	concurrency uint32
}

// commandJobRequest declares the job. If it is resumable, the same command gets the same name.
func (a *app) commandJobRequest(job commandJob, argv []string, resumable bool) (*messages.ApplyRequest, error) {
	dir, err := os.Getwd()
	if err != nil {
		return nil, fmt.Errorf("cannot tell which directory this is: %w", err)
	}
	if !utf8.ValidString(dir + " " + strings.Join(argv, " ")) {
		return nil, exit.Usage.Errorf("the command and the name of its directory must be UTF-8")
	}
	// The counts are no part of the name, so that a run can resume with other counts.
	name := cmp.Or(job.name, generateName(argv[0], append([]string{dir, job.each}, argv...), resumable))
	service := &messages.ServiceDeclaration{Source: commandJobSource, Spec: &messages.ServiceSpec{
		Namespace: a.namespace, Name: name, Mode: messages.Mode_MODE_JOB,
		Count: job.completions, Concurrency: job.concurrency, Itemised: job.each != "",
		Template: &messages.TaskTemplate{Argv: argv, SourceDir: dir},
	}}
	if job.each != "" {
		items, warnings, err := jobfile.ReadItems(job.each, a.stdin)
		if err != nil {
			return nil, exit.Usage.Wrap(err)
		}
		a.Err.Warn(view.Map(warnings, jobfile.Warning.String)...)
		service.Items = items
	}
	request := &messages.ApplyRequest{Services: []*messages.ServiceDeclaration{service}, AppliedBy: userAtHost()}
	return request, exit.Usage.Wrap(validate.ApplyRequest(request))
}

func generateName(program string, identity []string, resumable bool) string {
	hashBytes := resumableNameBytes
	if !resumable {
		hashBytes = randomNameBytes
		identity = append(identity, rand.Text())
	}
	sum := sha256.Sum256([]byte(strings.Join(identity, "\x00")))
	return fmt.Sprintf("%.24s-%x", cmp.Or(machine.ValidName(filepath.Base(program)), "run"), sum[:hashBytes])
}
