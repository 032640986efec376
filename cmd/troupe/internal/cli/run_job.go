package cli

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/machine"
	"github.com/troupe/troupe/internal/units"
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
	list        jobfile.ListOptions
	completions *uint32
	concurrency uint32
	files       fileFlags

	cpuMillis, memoryBytes int64
	gpuMillis              *int64
	retries                uint32
	timeout                *durationpb.Duration
	env                    map[string]string
	image                  string
}

// commandOnlyFlags are those that describe a command's job. A job file has keys in their place.
var commandOnlyFlags = []string{
	"each", "header", "delimiter", "null", "completions", "concurrency", "name",
	"cpus", "mem", "gpus", "retries", "task-timeout", "env", "image", "send", "send-item", "collect",
}

func (j *commandJob) addFlags(flags *pflag.FlagSet) {
	flags.Var(textFlag(&j.each, "FILE"), "each", "run CMD once for each line of this file; - is standard input")
	flags.BoolVar(&j.list.Header, "header", false,
		"the list is CSV or TSV with a header, and each column is TROUPE_ITEM_<NAME>")
	flags.Var(flagOf(&j.list.Delimiter, "CHAR", jobfile.ParseDelimiter), "delimiter",
		"the character between the list's columns, or tab (default: whichever fits)")
	flags.BoolVarP(&j.list.Zero, "null", "0", false, "the list's items end in a zero byte, and are any bytes")
	flags.Var(flagOf(&j.completions, "N", optional(parseCount)), "completions", "run CMD this many times (default: 1)")
	flags.VarP(flagOf(&j.concurrency, "N", parseCount), "concurrency", "j",
		"run at most this many of CMD at once (default: one for each CPU)")
	flags.Var(nameFlag(&j.name), "name", "name of CMD's job (default: a made-up one)")

	flags.Var(flagOf(&j.cpuMillis, "N", units.ParseCPU), "cpus", "CPUs that each task gets, and is limited to")
	flags.Var(flagOf(&j.memoryBytes, "SIZE", within(units.ParseBytes, 1, math.MaxInt64, "it must be more than zero")),
		"mem", "memory that each task gets, and is limited to")
	flags.Var(flagOf(&j.gpuMillis, "N", optional(units.ParseDevices)), "gpus",
		"GPUs that each task gets, or a share of one")
	flags.Var(flagOf(&j.retries, "N", within(parseCount, 0, 9999, "it is at most 9999")), "retries",
		"run a task that fails up to this many times more")
	flags.Var(flagOf(&j.timeout, "TIME", parseProtoDuration), "task-timeout",
		"stop a task that runs for longer, and count it as failed")
	flags.Var(flagOf(&j.env, "KEY=VALUE", j.withVariable), "env",
		"a variable for each task; KEY alone passes on its value here")
	flags.Var(textFlag(&j.image, "IMAGE"), "image", "run CMD in a container of this image")
	j.files.add(flags)
}

// withVariable returns the job's variables with one more.
func (j *commandJob) withVariable(text string) (map[string]string, error) {
	name, value, found := strings.Cut(text, "=")
	if !found {
		value, found = os.LookupEnv(name)
	}
	if !found {
		return nil, errors.New("that variable is not set here: write KEY=VALUE")
	}
	if j.env == nil {
		j.env = map[string]string{}
	}
	j.env[name] = value
	return j.env, nil
}

// spec returns the job without its name or its items.
func (j *commandJob) spec(argv []string, dir string) *messages.ServiceSpec {
	template := &messages.TaskTemplate{
		Argv: argv, SourceDir: dir, Env: j.env, Timeout: j.timeout,
		Resources: &messages.Resources{CpuMillis: j.cpuMillis, MemoryBytes: j.memoryBytes},
	}
	if j.gpuMillis != nil {
		template.Resources.DeviceMillis = map[string]int64{"gpu": *j.gpuMillis}
	}
	if j.image != "" {
		template.Container = &messages.Container{Image: j.image}
		template.SourceDir = ""
	}
	return &messages.ServiceSpec{
		Mode: messages.Mode_MODE_JOB, Count: j.completions, Concurrency: j.concurrency, Itemised: j.each != "",
		Restart: &messages.RestartPolicy{MaxAttempts: new(j.retries + 1)}, Template: template,
	}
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
	spec := job.spec(argv, dir)
	a.Err.Warn(job.files.declare(spec.Template)...)
	spec.Namespace = a.namespace
	// The counts are no part of the name, so that a run can resume with other counts.
	spec.Name = cmp.Or(job.name, generateName(argv[0], append([]string{dir, job.each}, argv...), resumable))
	service := &messages.ServiceDeclaration{Source: commandJobSource, Spec: spec}
	if job.each != "" {
		list, err := jobfile.ReadItems(job.each, a.stdin, job.list)
		if err != nil {
			return nil, exit.Usage.Wrap(err)
		}
		a.Err.Warn(view.Map(list.Warnings, error.Error)...)
		service.Items = list.Items
		spec.Template.ItemFormat = list.Format
		spec.Template.Argv = replacePlaceholders(argv)
	}
	request := &messages.ApplyRequest{Services: []*messages.ServiceDeclaration{service}, AppliedBy: userAtHost()}
	if err := validate.ApplyRequest(request); err != nil {
		return nil, exit.Usage.Wrap(inTermsOfFlags(err))
	}
	a.Err.Warn(job.hints(spec)...)
	return request, nil
}

// flagsByKey has the flag that sets each key of a job file.
var flagsByKey = map[string]string{
	"resources.cpu": "--cpus", "resources.memory": "--mem", "resources.devices": "--gpus", "timeout": "--task-timeout",
	"env": "--env", "image": "--image", "inputs": "--send", "send_item": "--send-item", "outputs": "--collect",
}

// inTermsOfFlags names the flag that a refusal is about, in place of the job and its key.
func inTermsOfFlags(err error) error {
	if invalid, ok := errors.AsType[*validate.Error](err); ok {
		for key, flag := range flagsByKey {
			if invalid.Key == key || strings.HasPrefix(invalid.Key, key+".") {
				return fmt.Errorf("%s: %s", flag, invalid.Problem)
			}
		}
	}
	return err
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
