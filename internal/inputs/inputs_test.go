package inputs

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/filetree"
	"github.com/troupe/troupe/messages"
)

func newRequest(t *testing.T, paths []string, items ...string) *messages.ApplyRequest {
	dir := t.TempDir()
	t.Setenv("HOME", dir)
	t.Setenv("XDG_CACHE_HOME", dir)
	if err := os.CopyFS(dir+"/work", os.DirFS(".")); err != nil {
		t.Fatal(err)
	}
	template := &messages.TaskTemplate{SourceDir: dir + "/work", SendItems: len(items) > 0}
	for _, path := range paths {
		template.Inputs = append(template.Inputs, &messages.Input{Path: path})
	}
	service := &messages.ServiceDeclaration{Spec: &messages.ServiceSpec{Template: template}, Items: items}
	return &messages.ApplyRequest{Services: []*messages.ServiceDeclaration{service}}
}

func TestSendCompletesTheRequest(t *testing.T) {
	request := newRequest(t, []string{"./inputs.go"}, "inputs_test.go", "../work/inputs.go", "./inputs.go")
	files, err := List(request)
	if err != nil {
		t.Fatal(err)
	}
	var store blob.Memory
	if err := files.Send(t.Context(), &store, nil); err != nil {
		t.Fatal(err)
	}
	service := request.Services[0]
	trees := []blob.ID{blob.ID(service.Spec.Template.Inputs[0].Tree)}
	for _, tree := range service.ItemFiles {
		trees = append(trees, blob.ID(tree))
	}
	var paths []string
	err = filetree.Read(t.Context(), &store, trees, func(_ int, entry filetree.Entry) error {
		paths = append(paths, entry.Path)
		return nil
	})
	if want := []string{"inputs.go", "inputs_test.go", "work/inputs.go", "inputs.go"}; !slices.Equal(paths, want) {
		t.Errorf("the trees have %q, want %q: %v", paths, want, err)
	}
	if service.Spec.Template.SourceDir != "" {
		t.Error("the spec depends on where it was applied from")
	}
}

func TestWhatCannotBeSent(t *testing.T) {
	for want, request := range map[string]*messages.ApplyRequest{
		`"inputs.go" and "../inputs.go" would both be "inputs.go"`:  newRequest(t, []string{"inputs.go", "../inputs.go"}),
		`an item cannot be sent: "inputs.go" and "/inputs.go"`:      newRequest(t, []string{"inputs.go"}, "/inputs.go"),
		"e\": no such file or directory\nand 2 more cannot be sent": newRequest(t, nil, strings.Split("abcdefg", "")...),
	} {
		if _, err := List(request); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
