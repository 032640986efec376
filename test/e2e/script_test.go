package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

type worldKey struct{}

// reporter fails a test from outside its script, where the script can no longer do so.
type reporter struct{ t testscript.T }

func (r reporter) Fatalf(format string, args ...any) { r.t.Fatal(fmt.Sprintf(format, args...)) }

// TestScripts runs the transcripts. Beside testscript's own commands they have:
//
//	dev [ARG...]          start troupe dev, and wait until it is ready
//	exits N ARG...        run troupe, and check its exit status
//	until REGEXP ARG...   run troupe again and again, until its output matches
func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			w := worldIn(reporter{env.T()}, env.WorkDir)
			env.Vars = append(env.Vars, w.env...)
			env.Values[worldKey{}] = w
			env.Defer(w.close)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"dev": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Value(worldKey{}).(*world).dev(args...)
			},
			"exits": scriptExits,
			"until": scriptUntil,
		},
	})
}

func scriptExits(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	err := ts.Exec(binary, args[1:]...)
	if failure, ok := errors.AsType[*exec.ExitError](err); ok {
		status = failure.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("the exit status is %d", status)
	}
	complaint := ts.ReadFile("stderr")
	if status == 2 && (strings.Count(complaint, "\n") != 1 || ts.ReadFile("stdout") != "") {
		ts.Fatalf("bad input should get one line, on standard error")
	}
}

func scriptUntil(ts *testscript.TestScript, _ bool, args []string) {
	w := ts.Value(worldKey{}).(*world)
	pattern := regexp.MustCompile("(?m)" + args[0])
	var output string
	w.awaitCommand(fmt.Sprint(args), func() bool {
		output = w.run(0, args[1:]...).stdout.String()
		return pattern.MatchString(output)
	})
	_, err := ts.Stdout().Write([]byte(output))
	ts.Check(err)
}
