// Package sim tests whole clusters: the real server and agent trees on one thread, with a seeded
// dispatcher, a fake clock, storage in memory and a driver that only pretends to run things.
package sim
