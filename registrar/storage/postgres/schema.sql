-- Format 1. The tables go into the first schema of the search path.
--
-- Names and identities are bytea, since they may hold any character and are ordered by their bytes. Services and
-- shards are keyed by hashes, since the name of a shard can be too long for an index. Tasks are unsigned 64-bit numbers.

-- It has one row. Every format keeps its first two columns, and troupe_check.
create table troupe_store (
    format integer not null,
    id text not null,
    -- Random, since a host may give two databases the same ID.
    instance text not null,
    -- Earlier tasks are from before an import.
    first_task numeric(20) not null default 0,
    importing boolean not null default false
);

create table troupe_services (
    key bytea primary key,
    namespace bytea not null,
    name bytea not null,
    shard_count bigint not null default 0,
    -- Earlier tasks are from before a deletion, or from another shard count.
    first_task numeric(20) not null default 0
);

create table troupe_shards (
    key bytea primary key,
    service bytea not null,
    name bytea not null,
    task numeric(20) not null,
    sequence numeric(20) not null
) with (fillfactor = 50);
create index on troupe_shards (service);

create table troupe_actors (
    shard bytea not null,
    identity bytea not null,
    record bytea not null,
    wake_at bigint not null,
    primary key (shard, identity)
) with (fillfactor = 80);
create index on troupe_actors (shard, wake_at, identity) where wake_at > 0;

-- Every transaction begins with this, so that none reaches a database that has been swapped for another.
create function troupe_check(expected_id text, expected_format integer, while_importing boolean) returns void
language plpgsql as $$
declare
    store troupe_store;
begin
    select * into store from troupe_store;
    if store.id is distinct from expected_id then
        raise exception 'another ID' using errcode = 'TR001';
    elsif store.format <> expected_format then
        raise exception 'another format' using errcode = 'TR002';
    elsif store.importing and not while_importing then
        raise exception 'an import has not ended' using errcode = 'TR003';
    end if;
end $$;

-- Holds a service until the transaction ends. Commits share it, unless they may add a shard or change the shard count.
create function troupe_lock(service_key bytea, alone boolean) returns void
language plpgsql as $$
declare
    number bigint := ('x' || encode(substr(service_key, 1, 8), 'hex'))::bit(64)::bigint;
begin
    if alone then
        perform pg_advisory_xact_lock(number);
    else
        perform pg_advisory_xact_lock_shared(number);
    end if;
end $$;

-- Decides on one shard's commit, and stores its fence if it is to be applied. The caller holds the locks.
-- It returns 'apply', 'pass', or the kind of refusal.
create function troupe_fence(
    service_key bytea, new_namespace bytea, new_service bytea, shard_key bytea, shard_name bytea,
    new_task numeric, new_sequence numeric, check_only boolean, new_count bigint
) returns text
language plpgsql as $$
declare
    owner troupe_services;
    fence troupe_shards;
    last_task numeric;
begin
    select * into owner from troupe_services where key = service_key;
    select * into fence from troupe_shards where key = shard_key;
    -- A comparison with what is absent is null, and so is passed over.
    if new_task < (select first_task from troupe_store) then
        return 'restored';
    elsif new_task < owner.first_task then
        return 'deleted';
    elsif new_task < fence.task then
        return 'superseded';
    elsif check_only or (new_task = fence.task and new_sequence = fence.sequence) then
        return 'pass';
    elsif new_task = fence.task and new_sequence < fence.sequence then
        return 'late';
    end if;

    if owner.key is null then
        insert into troupe_services (key, namespace, name, shard_count)
        values (service_key, new_namespace, new_service, coalesce(new_count, 0));
    elsif new_count <> owner.shard_count then
        if exists (select from troupe_shards s join troupe_actors a on a.shard = s.key where s.service = service_key) then
            return 'count ' || owner.shard_count;
        end if;
        select max(task) into last_task from troupe_shards where service = service_key;
        if new_task <= last_task then
            return 'superseded';
        end if;
        update troupe_services set shard_count = new_count, first_task = greatest(first_task, last_task + 1)
        where key = service_key;
    end if;

    if fence.key is null then
        insert into troupe_shards values (shard_key, service_key, shard_name, new_task, new_sequence);
    else
        update troupe_shards set task = new_task, sequence = new_sequence where key = shard_key;
    end if;
    return 'apply';
end $$;

-- Applies a whole commit, and returns what troupe_fence has said of each shard. The first nine arrays have an element
-- for each shard, and the rest one for each write. A write's place is the index of its shard.
--
-- The settings have its statements planned once, and as lookups by key whatever the size of the tables then.
create function troupe_commit(
    service_keys bytea[], namespaces bytea[], services bytea[], shard_keys bytea[], shard_names bytea[],
    tasks numeric[], sequences numeric[], checks boolean[], counts bigint[],
    places integer[], identities bytea[], records bytea[], wakes bigint[]
) returns text[]
language plpgsql
set plan_cache_mode = force_generic_plan set enable_hashjoin = off set enable_mergejoin = off
as $$
declare
    verdicts text[] := '{}';
    held record;
begin
    -- Locks are taken in order of key, so that two commits cannot wait for each other.
    for held in
        select c.service_key, bool_or(not c.check_only and (c.new_count is not null or s.key is null)) as alone
        from unnest(service_keys, shard_keys, checks, counts) as c(service_key, shard_key, check_only, new_count)
        left join troupe_shards s on s.key = c.shard_key
        group by c.service_key order by c.service_key
    loop
        perform troupe_lock(held.service_key, held.alone);
    end loop;
    perform from troupe_shards s join unnest(shard_keys, checks) as c(shard_key, check_only) on s.key = c.shard_key
    where not c.check_only order by s.key for no key update of s;

    for i in 1 .. cardinality(shard_keys) loop
        verdicts[i] := troupe_fence(service_keys[i], namespaces[i], services[i], shard_keys[i], shard_names[i],
            tasks[i], sequences[i], checks[i], counts[i]);
    end loop;

    with writes as (
        select shard_keys[place] as shard, identity, record, wake_at
        from unnest(places, identities, records, wakes) as w(place, identity, record, wake_at)
        where verdicts[place] = 'apply'
    ), deleted as (
        delete from troupe_actors where ctid = any(array(
            select (select ctid from troupe_actors a where a.shard = w.shard and a.identity = w.identity)
            from writes w where w.record is null
        ))
    )
    insert into troupe_actors select * from writes where record is not null
    on conflict (shard, identity) do update set record = excluded.record, wake_at = excluded.wake_at;
    return verdicts;
end $$;
