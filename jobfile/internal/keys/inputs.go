package keys

import (
	"fmt"

	"github.com/troupe/troupe/jobfile/internal/tree"
	"github.com/troupe/troupe/messages"
)

var jobOutputs = record("", func(input *messages.Input) []descriptor {
	return []descriptor{key("job", &input.Job, identifier, "The job whose outputs the task gets.").required()}
})

// input is a path, or {job: NAME}.
var input = kind[*messages.Input]{
	read: func(f tree.Field) (*messages.Input, error) {
		if f.IsMap() {
			return jobOutputs.read(f)
		}
		path, err := f.Scalar("a path, or {job: NAME}")
		return &messages.Input{Path: path}, err
	},
	write: func(input *messages.Input, as form) any {
		switch {
		case input.Job != "":
			return jobOutputs.write(input, as)
		case as == forPlan && len(input.Tree) > 0:
			// This is how a plan shows that the files have been edited.
			return literal(fmt.Sprintf("%s (sha256 %.6x)", spell(input.Path), input.Tree))
		}
		return input.Path
	},
	schema: func() shape { return either(filePath.schema(), jobOutputs.schema()) },
}
