// Package join is how servers and agents enter a cluster, stay in it and leave it: the Door that each
// server keeps, and the calls that daemons make to it.
//
// A joiner has its key before it asks, and is known by that key, so every request can be repeated. A
// server is in the registry before it is in etcd, and leaves etcd first. Whatever is cut short thus
// leaves a record by which it can be finished or removed.
package join
