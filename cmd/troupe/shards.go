package main

import cmap "github.com/orcaman/concurrent-map"

// Proto.Actor spreads its actors over 1,024 of these maps, which is shards enough. At the default of 32
// in each, they are most of an idle agent's heap, and of what each collection marks. The count is read
// at every access, so it must be set before any map is made.
func init() { cmap.SHARD_COUNT = 1 }
