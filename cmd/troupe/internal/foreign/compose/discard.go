package compose

import "github.com/santhosh-tekuri/jsonschema/v6"

// Discard frees the schemas that the library's validator compiles as every program starts. It is for a
// process that lives long and reads no files: Read cannot be used afterwards.
func Discard() {
	for _, draft := range []*jsonschema.Draft{jsonschema.Draft4, jsonschema.Draft6, jsonschema.Draft7, jsonschema.Draft2019, jsonschema.Draft2020} {
		*draft = jsonschema.Draft{}
	}
}
