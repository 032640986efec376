package follow

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/internal/delivery"
	"github.com/troupe/troupe/messages"
)

const stdout, stderr = messages.LogStream_LOG_STREAM_STDOUT, messages.LogStream_LOG_STREAM_STDERR

// shell runs printers of one job one after another, as repeated commands would.
type shell struct {
	*testing.T
	dir string
	// said has the standard error of all the runs.
	said *strings.Builder
}

// printing is one run. Its position counts the pieces that have been printed.
type printing struct {
	*printer
	shell    shell
	position *delivery.Position
}

func newShell(t *testing.T) shell { return shell{t, t.TempDir(), &strings.Builder{}} }

func (s shell) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s shell) start(out io.Writer) printing {
	to := NewDestination(console.New(out, s.said))
	positions := &Positions{Dir: filepath.Join(s.dir, "printed")}
	p, position := newPrinter(to, Format{NoPrefix: true}, delivery.ByTask, "", positions, &messages.ServiceStatus{Id: 1})
	s.Cleanup(p.file.close)
	return printing{p, s, position}
}

// redirect starts a run whose output goes to a file, as in "> name" or ">> name".
func (s shell) redirect(operator, name string) printing {
	mode := map[string]int{">": os.O_TRUNC, ">>": os.O_APPEND}[operator]
	file, err := os.OpenFile(filepath.Join(s.dir, name), os.O_WRONLY|os.O_CREATE|mode, 0o600)
	s.must(err)
	s.Cleanup(func() { file.Close() })
	return s.start(file)
}

func (s shell) pipe() (printing, *os.File) {
	reader, writer, err := os.Pipe()
	s.must(err)
	s.Cleanup(func() {
		reader.Close()
		writer.Close()
	})
	return s.start(writer), reader
}

func (s shell) expectFile(name, want string) {
	s.Helper()
	if got, _ := os.ReadFile(filepath.Join(s.dir, name)); string(got) != want {
		s.Errorf("%s has %.100q, want %.100q", name, got, want)
	}
}

// printUpTo prints those of the pieces "a" to the given one that the position lacks.
func (p printing) printUpTo(last byte) printing {
	for p.position.Whole <= uint64(last-'a') {
		p.printPiece(string(rune('a' + p.position.Whole)))
	}
	return p
}

func (p printing) printPiece(text string) {
	p.Begin(p.position.Whole, "")
	p.Write(stdout, []byte(text))
	p.End()
	p.position.Whole++
	p.shell.must(p.Commit(p.position))
}

func TestARepeatedRunGoesOnFromWhatItsDestinationHas(t *testing.T) {
	s := newShell(t)
	s.redirect(">", "out").printUpTo('b').close(true)
	s.redirect(">>", "out").printUpTo('c').close(true)
	s.expectFile("out", "abc")
	s.redirect(">", "out").printUpTo('d').close(true)
	s.expectFile("out", "abcd")

	s.redirect(">", "rest").printUpTo('f').close(true)
	s.expectFile("rest", "ef")
	s.redirect(">>", "out").printUpTo('g').close(true)
	s.expectFile("out", "abcdefg")

	s.must(os.Remove(filepath.Join(s.dir, "out")))
	s.redirect(">>", "out").printUpTo('g').close(false)
	s.expectFile("out", "abcdefg")
}

func (s shell) appendTo(name, text string) {
	old, err := os.ReadFile(filepath.Join(s.dir, name))
	s.must(err)
	s.must(os.WriteFile(filepath.Join(s.dir, name), append(old, text...), 0o600))
}

func TestAFileThatIsEmptiedGetsEverythingEvenIfItHadNothing(t *testing.T) {
	s := newShell(t)
	s.redirect(">", "first").printUpTo('b').close(false)
	s.redirect(">", "out").printUpTo('b').close(false)
	s.redirect(">>", "out").printUpTo('b').close(false)
	s.expectFile("out", "")
	s.redirect(">", "out").printUpTo('b').close(false)
	s.expectFile("out", "ab")
}

// This is "{ other; troupe run; } >out", repeated when the other command has more to say.
func TestAFileThatWasWrittenAnewGetsEverythingWhateverItsSize(t *testing.T) {
	s := newShell(t)
	for _, before := range []string{"1", "123", "1234567"} {
		s.must(os.WriteFile(filepath.Join(s.dir, "out"), []byte(before), 0o600))
		s.redirect(">>", "out").printUpTo('b').close(false)
		s.expectFile("out", before+"ab")
	}
}

func TestOutputThatAShortenedFileGetsTwiceDrawsAWarning(t *testing.T) {
	s := newShell(t)
	s.redirect(">", "out").printUpTo('c').close(true)
	s.redirect(">", "out").printUpTo('c').close(true)
	if s.said.Len() > 0 {
		t.Errorf("an emptied file draws %q", s.said)
	}
	s.must(os.Truncate(filepath.Join(s.dir, "out"), 2))
	s.redirect(">>", "out").printUpTo('c').close(false)
	s.expectFile("out", "ababc")
	if !strings.Contains(s.said.String(), "has changed since") {
		t.Errorf("a shortened file draws %q", s.said)
	}
}

func TestWhatOthersAddToAFileIsNeverTakenOff(t *testing.T) {
	t.Run("while a piece is taken back", func(t *testing.T) {
		s := newShell(t)
		p := s.redirect(">>", "out")
		p.Begin(0, "")
		p.Write(stdout, []byte("half"))
		s.must(p.Commit(p.position))
		p.Retract()
		s.appendTo("out", " and theirs")
		if p.Commit(p.position) == nil {
			t.Error("a piece that stays in the file is no error")
		}
		s.expectFile("out", "half and theirs")
	})
	t.Run("after a write that failed", func(t *testing.T) {
		s := newShell(t)
		s.redirect(">", "out").close(false)
		readOnly, err := os.Open(filepath.Join(s.dir, "out"))
		s.must(err)
		defer readOnly.Close()
		p := s.start(readOnly)
		p.Begin(0, "")
		p.Write(stdout, make([]byte, 2*blockBytes))
		if p.Commit(p.position) == nil {
			t.Fatal("the write did not fail")
		}
		p.close(false)
		theirs := strings.Repeat("x", blockBytes)
		s.appendTo("out", theirs)
		s.redirect(">>", "out").printUpTo('a').close(false)
		s.expectFile("out", theirs+"a")
	})
}

func TestWhatWasOnlyShownOrDiscardedIsNotLeftOutOfAFile(t *testing.T) {
	s := newShell(t)
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	s.must(err)
	defer null.Close()
	s.start(null).printUpTo('b').close(false)
	shown := s.start(io.Discard)
	shown.place.Terminal = true
	shown.printUpTo('c').close(false)
	s.redirect(">", "out").printUpTo('d').close(false)
	s.expectFile("out", "abcd")
}

func TestTheSizeOfAFileTellsWhetherAKilledRunsLastWriteTookPlace(t *testing.T) {
	first, second := strings.Repeat("a", 100), strings.Repeat("b", 3*blockBytes)
	for _, size := range []int{len(first), 2 * blockBytes, len(first + second)} {
		for _, next := range []string{"out", "rest"} {
			s := newShell(t)
			killed := s.redirect(">", "out")
			killed.printPiece(first)
			// This is a commit up to its write, of which only a part may have reached the file.
			after := checkpoint{Position: []byte(`{"whole":2}`)}
			s.must(killed.writeOut([]byte(second), int64(len(first)), after))
			killed.file.close()
			s.must(os.Truncate(filepath.Join(s.dir, "out"), int64(size)))

			resumed := s.redirect(">>", next)
			if resumed.position.Whole == 1 {
				resumed.printPiece(second)
			}
			switch {
			case next == "out":
				s.expectFile("out", first+second)
			case size == len(first+second):
				s.expectFile("rest", "")
			default:
				s.expectFile("rest", second)
			}
		}
	}
}

func TestWhatAPipesReaderLeftUnreadIsPrintedAgain(t *testing.T) {
	for want, leaves := range map[string]bool{"cde": true, "e": false} {
		s := newShell(t)
		first, reader := s.pipe()
		first.printUpTo('d')
		_, err := io.ReadFull(reader, make([]byte, 2))
		s.must(err)
		if leaves {
			reader.Close()
		}
		first.close(true)
		s.redirect(">", "rest").printUpTo('e')
		s.expectFile("rest", want)
	}
}

func TestAPositionThatIsDamagedOrInUseLeavesNothingOut(t *testing.T) {
	s := newShell(t)
	first := s.redirect(">", "out").printUpTo('b')
	s.redirect(">", "beside").printUpTo('c').close(false)
	s.expectFile("beside", "abc")

	_, err := first.file.file.WriteAt([]byte("9"), 22)
	s.must(err)
	first.close(true)
	s.redirect(">", "after").printUpTo('c').close(false)
	s.expectFile("after", "abc")
}

func TestAPieceIsTakenBackFromAFileButNotFromAPipe(t *testing.T) {
	s := newShell(t)
	printHalf := func(p printing) printing {
		p.Begin(1, "")
		p.Write(stdout, []byte("half"))
		s.must(p.Commit(p.position))
		return p
	}
	printHalf(s.redirect(">", "out").printUpTo('a')).close(true)
	resumed := s.redirect(">>", "out")
	if !resumed.Retract() {
		t.Fatal("a file kept the piece")
	}
	resumed.printUpTo('b').close(false)
	s.expectFile("out", "ab")

	if piped, _ := s.pipe(); printHalf(piped).Retract() {
		t.Error("a pipe gave back the piece")
	}
}

func TestLabelsBeginLinesHoweverTheBytesArrive(t *testing.T) {
	for _, test := range []struct {
		format           Format
		prefix           string
		wantOut, wantErr string
	}{
		{Format{}, "j", "j/7 | one\nj/7 | \xff\x00two\n", "j/7 | oops\n"},
		{Format{LineBuffer: true}, "", "one\n\xff\x00two\n", "oops\n"},
		{Format{Tag: true, KeepOrder: true}, "", "a b\tone\na b\t\xff\x00two\n", "a b\toops\n"},
		{Format{NoPrefix: true}, "", "one\n\xff\x00two", "oops\n"},
	} {
		var out, errs strings.Builder
		to := NewDestination(console.New(&out, &errs))
		p, position := newPrinter(to, test.format, test.format.order(false, false), test.prefix, nil, &messages.ServiceStatus{})
		p.Begin(7, "a b")
		for _, b := range []byte("one\n\xff\x00two") {
			p.Write(stdout, []byte{b})
		}
		p.Write(stderr, []byte("oops"))
		p.End()
		if err := p.Commit(position); err != nil || out.String() != test.wantOut || errs.String() != test.wantErr {
			t.Errorf("%+v gives %q and %q, with %v", test.format, &out, &errs, err)
		}
	}
}
