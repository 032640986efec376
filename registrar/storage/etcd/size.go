package etcd

// Size returns the size of the member's database, and the size at which it would refuse writes.
func (s *Store) Size() (bytes, limit int64) { return s.member.server.Backend().Size(), quota }
