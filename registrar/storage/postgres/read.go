package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/plumbing"
)

// loadStatement reads no large record past the limit: PostgreSQL keeps those apart, and knows their lengths.
// Its `offset 0` has each record looked up by its key, whatever the size of the table when the plan was made.
const loadStatement = `
	select record from (
		select wanted.place, found.record, sum(coalesce(length(found.record), 0)) over (order by wanted.place) as total
		from unnest($1::bytea[], $2::bytea[]) with ordinality as wanted(shard, identity, place)
		left join lateral (
			select record from troupe_actors a where a.shard = wanted.shard and a.identity = wanted.identity offset 0
		) found on true
	) counted where total <= $3 order by place`

// Load implements the store's interface.
func (s *Store) Load(ctx context.Context, load *plumbing.LoadState) (*plumbing.StateLoaded, error) {
	if err := actorstate.CheckLoad(load); err != nil {
		return nil, err
	}
	var shards, identities [][]byte
	for _, shard := range load.GetShards() {
		key := shardKey(shard.Key)
		for _, identity := range shard.Identities {
			shards = append(shards, key)
			identities = append(identities, bytesOf(identity))
		}
	}
	loaded := &plumbing.StateLoaded{}
	read := func(rows pgx.Rows) (err error) {
		loaded.Records, err = pgx.CollectRows(rows, pgx.RowTo[[]byte])
		return err
	}
	if err := s.query(ctx, read, loadStatement, shards, identities, actorstate.MaxLoadBytes); err != nil {
		return nil, err
	}
	return loaded, nil
}

const wakesStatement = `
	select wake_at, identity from troupe_actors
	where shard = $1 and wake_at > 0 and (wake_at, identity) > ($2, $3)
	order by wake_at, identity limit $4`

// Wakes implements the store's interface.
func (s *Store) Wakes(ctx context.Context, list *plumbing.ListWakes) (*plumbing.WakeList, error) {
	if err := actorstate.CheckWakes(list); err != nil {
		return nil, err
	}
	listed := &plumbing.WakeList{}
	read := func(rows pgx.Rows) error {
		var at int64
		var identity []byte
		_, err := pgx.ForEachRow(rows, []any{&at, &identity}, func() error {
			listed.Wakes = append(listed.Wakes, &plumbing.Wake{At: at, Identity: string(identity)})
			return nil
		})
		return err
	}
	at, identity := list.After.GetAt(), bytesOf(list.After.GetIdentity())
	if err := s.query(ctx, read, wakesStatement, shardKey(list.Key), at, identity, list.Limit); err != nil {
		return nil, err
	}
	return listed, nil
}

const servicesStatement = `
	select v.namespace, v.name, v.shard_count, sum(a.actors)::bigint, sum(a.bytes)::bigint
	from troupe_services v join troupe_shards s on s.service = v.key, lateral (
		select count(*) as actors, coalesce(sum(length(record) + length(identity)), 0) as bytes
		from troupe_actors where shard = s.key
	) a
	group by v.key order by v.namespace, v.name`

// Services implements the store's interface. It counts the records each time, so that commits need not.
func (s *Store) Services(ctx context.Context) (list []actorstate.Service, _ error) {
	read := func(rows pgx.Rows) error {
		var service actorstate.Service
		var namespace, name []byte
		columns := []any{&namespace, &name, &service.Shards, &service.Actors, &service.Bytes}
		_, err := pgx.ForEachRow(rows, columns, func() error {
			service.Namespace, service.Name = string(namespace), string(name)
			list = append(list, service)
			return nil
		})
		return err
	}
	if err := s.query(ctx, read, servicesStatement); err != nil {
		return nil, err
	}
	return list, nil
}
