// Package kvstate keeps actors' state in an ordered key-value store. The stores in memory, on bbolt and on etcd are all
// built on it, so it is the stored format of the last two, and a compatibility promise. It has no goroutines and no
// clocks, so it can run inside a deterministic simulation.
//
// # Transactions
//
// Every transaction rewrites the key "root", on the condition that it is as it was read. So a [Store] decides in memory
// from what it has read, the counts are exact, and two servers cannot overwrite each other. It has one transaction of
// about 1 MiB in flight at a time, which the commits that have come meanwhile share. That is all that a write of the
// registry can find ahead of it.
//
// # Format 1
//
// In a key, S is the first 12 bytes of the SHA-256 of a namespace's length as a uvarint, the namespace and a service's
// name. H is those of a shard's name. A time is 8 bytes, big-endian.
//
//	root                      a StateRoot, whose format is 1
//	s/<S>                     a StateService
//	f/<S><H>                  a StateShard, which has the fence
//	r/<S><H><identity>        an entry: the wake time and the record's size as uvarints, and the record up to 2 KiB
//	b/<S><H><identity>        a larger record
//	w/<S><H><time><identity>  the byte 1, for each entry that has a wake time
//
// Large records have keys of their own so that reading a batch of entries takes bounded memory. A StateService stays
// after a deletion, to refuse the tasks from before it.
//
// On etcd the latest changes are in a journal (see [WithJournal]), and take the place of what those keys hold.
//
//	journal  the number of pages in one byte, and then random bytes; absent if there are none
//	j/<n>    page n, which is one byte and counts from 0; one that is absent has no changes
//
// A page is the byte 1, and then keys with their values, each after its length as a uvarint. An empty value deletes.
package kvstate
