// Package kit is the ground that Troupe's actors stand on.
//
// An actor built with it never blocks, sleeps or starts a goroutine. It gets time, randomness and
// I/O from its Context, and these all come from one Runtime, so that the same actors can run on one
// thread from a seed. Timers, I/O results and replies come back through the mailbox as callbacks.
// They belong to one incarnation: none runs after a restart.
package kit
