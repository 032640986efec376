package registry

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
)

const withPassword = `secret_env {key: "PASSWORD" value: "db"}`

// putting spells the operation that sets secret db. The registry never opens it, so it is not really sealed.
func putting(value string) string {
	secret := &plumbing.Secret{
		Namespace: "default", Name: "db", Sealed: []byte(value), Shape: plumbing.ShapeOf([]byte(value)),
	}
	return "put_secret {secret {" + prototext.Format(secret) + "}}"
}

func (f *fixture) setPassword(value string) {
	f.t.Helper()
	f.do("%s", putting(value))
}

// password returns what a new task of a service would get.
func (f *fixture) password(name string) string {
	service := f.service(name)
	return string(f.SecretFor(f.Revision(service.Id, service.TemplateRevision), "db").GetSealed())
}

func (f *fixture) earlierPasswords() string {
	var values []string
	for _, earlier := range f.Secret("default", "db").Earlier {
		values = append(values, string(earlier.Sealed))
	}
	return strings.Join(values, " ")
}

func TestARollbackBringsBackASecretsValueForThatServiceAlone(t *testing.T) {
	f := newFixture(t)
	f.setPassword("one")
	f.apply("web", "", withPassword)
	f.apply("other", "", withPassword)
	f.apply("job", "mode: MODE_JOB", withPassword)
	f.setPassword("two")
	equal(t, "the action", f.act("web", "ROLLBACK"), "rolled back")
	equal(t, "after the rollback", f.password("web"), "one")
	equal(t, "another service", f.password("other"), "two")
	equal(t, "a job", f.password("job"), "two")

	f.do(`act {actions {name: "web" verb: VERB_SCALE count: 2}}`)
	f.act("web", "RESTART")
	f.act("web", "STOP")
	equal(t, "after changes that are no apply", f.password("web"), "one")
	equal(t, "the action", f.apply("web", "", withPassword), "updated")
	equal(t, "after an apply", f.password("web"), "two")
}

func TestAFailedUpdateBringsBackASecretsValue(t *testing.T) {
	f := newFixture(t)
	f.apply("web", "", withPassword)
	f.setPassword("good")
	f.start("web", 0)
	old := f.task("web", 0)
	f.setPassword("bad")
	equal(t, "what the old task has", string(f.SecretFor(f.Revision(old.Service, old.Revision), "db").Sealed), "good")
	f.reconcile("web", `replace {task %s reason: "updated"}`, ref(old))
	equal(t, "the refusal", f.place("web", 0, ""), nil)
	f.stopped(old)
	f.report("web", 0, "FAILED")
	equal(t, "the rollout", f.service("web").Rollout.State, rollingBack)
	equal(t, "after the rollback", f.password("web"), "good")
}

func TestEarlierValuesGoWithTheLastRevisionThatRecordsThem(t *testing.T) {
	f := newFixture(t)
	f.setPassword("unused")
	f.setPassword("1")
	equal(t, "with no user", f.earlierPasswords(), "")
	f.apply("api", "", withPassword)
	f.apply("web", "", withPassword)
	for i := 2; i <= 7; i++ {
		f.setPassword(fmt.Sprint(i))
	}
	equal(t, "those of five revisions", f.earlierPasswords(), "3 4 5 6")
	for i := range 3 {
		f.apply("web", fmt.Sprint("priority: ", i+1), withPassword)
	}
	equal(t, "while another service records them", f.earlierPasswords(), "3 4 5 6")
	f.act("api", "REMOVE")
	f.do("%s", pass(f.Service(1), "purge: true"))
	equal(t, "once that is gone", f.earlierPasswords(), "6")
}

func TestEarlierValuesAreBounded(t *testing.T) {
	f := newFixture(t)
	f.setPassword("first")
	f.apply("idle", "", withPassword)
	f.apply("idle", "", "")
	// Each service keeps a task that runs with another value.
	for i := range maxEarlierValues + 1 {
		name := fmt.Sprint("web", i)
		f.setPassword(fmt.Sprint(i))
		f.apply(name, "", withPassword)
		f.start(name, 0)
	}
	equal(t, "the values in use", f.earlierPasswords(), "0 1 2 3 4 5 6 7 8 9")
	f.refuses(conflict, "version 1 of secret db, which is no longer kept",
		`act {actions {name: "idle" verb: VERB_ROLLBACK}}`)
	f.refuses(conflict, "are in use, the oldest by web0", "%s", putting("one too many"))
}

func TestASecretThatIsMadeAgainIsNotTakenForTheOneThatWasRemoved(t *testing.T) {
	f := newFixture(t)
	f.setPassword("removed")
	f.apply("web", "", withPassword)
	f.apply("web", "", "")
	f.do(`remove_secret {name: "db"}`)
	f.setPassword("again")
	f.act("web", "ROLLBACK")
	equal(t, "after the rollback", f.password("web"), "again")
}

func TestARevisionThatRecordsNoVersionsIsLeftAloneAndCanBeGoneBackTo(t *testing.T) {
	f := newFixture(t)
	f.setPassword("one")
	f.apply("web", "", withPassword)
	f.setPassword("two")
	f.start("web", 0)
	stored := &plumbing.Objects{
		Secrets: []*plumbing.Secret{{Namespace: "default", Name: "db", Sealed: []byte("two"), Changes: 1}},
	}
	for revision := range f.Revisions(f.service("web").Id) {
		revision = proto.CloneOf(revision)
		revision.SecretVersions = nil
		stored.Revisions = append(stored.Revisions, revision)
	}
	f.writer.Replay(&plumbing.Effects{Put: stored})

	equal(t, "the same file", f.apply("web", "", withPassword), "unchanged")
	equal(t, "its value", f.password("web"), "two")
	f.setPassword("three")
	f.act("web", "ROLLBACK")
	equal(t, "after the rollback", f.password("web"), "two")
	equal(t, "what keeps its task from staying", f.service("web").ReplaceReason(f.task("web", 0)), "")
}

func TestAValueThatCannotBeAVariableIsRefusedWhereItWouldBeOne(t *testing.T) {
	longest := strings.Repeat("x", 128<<10-len("PASSWORD=\x00"))
	for name, c := range map[string]struct{ value, template, words string }{
		"a zero byte":              {"a\x00b", withPassword, "has a zero byte"},
		"too long":                 {longest + "x", withPassword, "at most 128 KiB"},
		"just short enough":        {longest + "\r\n", withPassword, ""},
		"no text, for a container": {"a\xffb", noData + withPassword, "must be UTF-8"},
		"no text, for a process":   {"a\xffb", withPassword, ""},
		"in a file":                {"a\x00b" + longest, `files {name: "key" secret: "db"}`, ""},
	} {
		for _, spec := range []string{"", "mode: MODE_JOB"} {
			t.Run(name+" "+spec, func(t *testing.T) {
				apply := "apply {" + declaration("web", spec, c.template) + "}"
				for _, steps := range [][]string{
					{apply, putting(c.value)}, {putting("fine"), apply, putting(c.value)}, {putting(c.value), apply},
				} {
					f, last := newFixture(t), len(steps)-1
					for _, step := range steps[:last] {
						f.do("%s", step)
					}
					if c.words == "" {
						f.do("%s", steps[last])
					} else {
						f.refuses(invalid, c.words, "%s", steps[last])
					}
				}
			})
		}
	}
}
