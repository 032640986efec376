package memory

import (
	"testing"

	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/internal/conformance"
)

func open(testing.TB) storage.Storage { return New() }

func TestConformance(t *testing.T) { conformance.Run(t, open) }

func BenchmarkAppend(b *testing.B) { conformance.BenchmarkAppend(b, open) }
