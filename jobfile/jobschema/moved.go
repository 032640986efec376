// Package jobschema forwards to package jobfile.
package jobschema

import (
	"github.com/troupe/troupe/jobfile"
)

// Text is jobfile.Schema.
var Text = jobfile.Schema
