package jobfile

import (
	"github.com/troupe/troupe/internal/units"
)

// These forward to package units.
var ParseCPU, ParseBytes, ParseDuration = units.ParseCPU, units.ParseBytes, units.ParseDuration
