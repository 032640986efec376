// Package filetree turns files into blobs, and blobs back into files.
//
// A tree is a set of files, directories and links with relative paths. Its manifest lists them, and the ID of the
// manifest's blob names the tree. A manifest has permission bits but no times or owners, so the same files have the
// same name wherever they come from.
//
// [List] and [Glob] find the files on a disk, [Store] puts them in a store, and [Unpack] makes them again. [Read] and
// [Blobs] look at manifests alone. Each takes many trees at once, which share the calls to the store. Memory grows
// with the number of files, and not with their sizes.
//
// Neither a manifest nor a directory that a task wrote is trusted. Nothing in a tree leads out of it, because
//   - a path has no "..", and nothing lies beneath a link;
//   - a link's target is relative, has ".." only at its start, and climbs no higher than the tree's top.
//
// So a link first climbs through real directories, and then descends through names that are all inside the tree.
package filetree
