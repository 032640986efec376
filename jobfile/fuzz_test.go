package jobfile

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

func asWindowsSaves(text string) string {
	return inUTF16(byteOrderMark+strings.ReplaceAll(text, "\n", "\r\n"), binary.LittleEndian)
}

// FuzzAcceptedFile checks that a file means the same however it is saved, and that a server would take it.
func FuzzAcceptedFile(f *testing.F) {
	f.Add(strings.ReplaceAll(load(f, "../examples/placement.yaml"), "file", "list"))
	f.Add("troupe: 1\nx-base: &b {command: [a, 'b c'], env: {A: \"${var.tag}\"}}\njobs:\n  j:\n    <<: *b\n    each: " +
		"[é, 2]\n    restart: {delay: 1m30s}\n")
	f.Add(`{"troupe": 1, "pools": {"p": {"ports": "1-9"}}, "services": {"s": {"command": "a\nb", "resources": ` +
		`{"cpu": 0.5, "memory": "1G"}}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "file") || !utf8.ValidString(text) ||
			strings.ContainsAny(text, "\r\x00\ufffd"+byteOrderMark) {
			t.Skip("it could name any file of this machine, or is not plainly saved")
		}
		read := func(text string) (*messages.ApplyRequest, error) {
			request, _, err := Read([]string{"-"}, Options{
				Stdin: strings.NewReader(text), Vars: map[string]string{"tag": "1"},
			})
			return request, err
		}
		request, err := read(text)
		if err != nil {
			return
		}
		if saved, err := read(asWindowsSaves(text)); err != nil || !proto.Equal(saved, request) {
			t.Fatalf("it reads as %v, and from Windows as %v, %v", request, saved, err)
		}
		for _, service := range request.Services {
			stored := service.Spec.WithDefaults()
			differences := DiffSpecs(stored, stored.WithDefaults())
			if len(differences) > 0 ||
				!proto.Equal(stored, stored.WithDefaults()) {
				t.Fatalf("applying its defaults again changes %v: %v", stored, differences)
			}
			service.Spec = stored
		}
		if err := validate.ApplyRequest(request); err != nil {
			t.Fatalf("with its defaults it is refused: %v", err)
		}
	})
}

func FuzzItems(f *testing.F) {
	for _, text := range []string{
		"a\n\n b \r\na\n", asWindowsSaves("é\n字"), "a\n" + byteOrderMark + "b", "\x1b[1ma", "a\x00",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		items, _, err := itemsIn(text)
		if err != nil {
			return
		}
		job := &messages.ServiceSpec{
			Name: "j", Mode: messages.Mode_MODE_JOB, Itemised: true, Template: &messages.TaskTemplate{Shell: "true"},
		}
		err = validate.ApplyRequest(&messages.ApplyRequest{
			Services: []*messages.ServiceDeclaration{{Spec: job, Items: items}},
		})
		if err != nil {
			t.Fatalf("a server refuses %q: %v", items, err)
		}
		if strings.ContainsRune(text, utf8.RuneError) {
			t.Skip("in UTF-16 this character stands for damage")
		}
		twice := asWindowsSaves(strings.Join(slices.Concat(items, items), "\n"))
		if again, _, err := itemsIn(twice); err != nil || !slices.Equal(again, items) {
			t.Fatalf("%q, written out twice, reads as %q, %v", items, again, err)
		}
	})
}
