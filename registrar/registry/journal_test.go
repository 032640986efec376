package registry

import (
	"fmt"
	"slices"
	"testing"
)

func putRun(id, revision int, extra string) string {
	return fmt.Sprintf(`put {task {id: %d service: 1 revision: %d node: 1} %s} revisions {service: 1 number: %[2]d}`,
		id, revision, extra)
}

func TestIdentityMergesAndItsVersionNeverFalls(t *testing.T) {
	f := newFixture(t)
	f.do(`edit_journal {identity {key: "k" version: 7}}`)
	f.do(`edit_journal {identity {node: 3 version: 5}}`)
	identity := f.Identity()
	equal(t, "identity", fmt.Sprint(identity.Key, identity.Node, identity.Version), "k3 7")
	f.do(`edit_journal {identity {version: 6}}`)
	equal(t, "an old version wrote", f.wrote, false)
}

func TestRunKeepsItsResultAndAResultAddsNoRun(t *testing.T) {
	f := newFixture(t)
	const success = `result {state: TASK_STATE_SUCCEEDED}`
	for _, extra := range []string{``, success, `result {state: TASK_STATE_FAILED}`, ``} {
		f.do(`edit_journal {%s}`, putRun(1, 1, extra))
	}
	equal(t, "result", f.JournalEntry(1).Result.GetState(), taskSucceeded)
	f.do(`edit_journal {delete: [1, 1, 2]}`)
	f.do(`edit_journal {%s}`, putRun(1, 1, success))
	equal(t, "a late result wrote", f.wrote, false)
	equal(t, "runs", len(slices.Collect(f.JournalEntries())), 0)
}

func TestJournalKeepsARevisionWhileARunRefersToIt(t *testing.T) {
	f := newFixture(t)
	for _, step := range []struct {
		edit string
		kept [2]bool
	}{
		{putRun(1, 1, ``) + putRun(2, 1, ``) + ` revisions {service: 1 number: 2}`, [2]bool{true, false}},
		{putRun(1, 2, ``), [2]bool{true, true}},
		{putRun(2, 2, ``), [2]bool{false, true}},
		{`delete: 1`, [2]bool{false, true}},
		{`delete: 2`, [2]bool{false, false}},
	} {
		f.do(`edit_journal {%s}`, step.edit)
		equal(t, step.edit, [2]bool{f.Revision(1, 1) != nil, f.Revision(1, 2) != nil}, step.kept)
	}
}

func TestRepeatedEntriesAndCredentialsWriteNothing(t *testing.T) {
	f := newFixture(t)
	for _, op := range []string{
		`edit_entries {put {key: "k" value: "v"}}`, `edit_entries {delete: "k"}`,
		`put_credential {id: "a" secret_hash: "h"}`,
	} {
		for _, first := range []bool{true, false} {
			f.do("%s", op)
			equal(t, op+" wrote", f.wrote, first)
		}
	}
	equal(t, "the entry", f.Entry("k"), nil)
	equal(t, "the credential", string(f.Credential("a").GetSecretHash()), "h")
}
