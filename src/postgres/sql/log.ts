// The change table, and how it is filled and emptied.
//
// A writer only draws a number and inserts. It reads no table and takes no lock that another holds, so it cannot
// wait, deadlock or fail to serialize. That leaves pruning to the pollers. Each pruning grants the writers a quota
// of numbers, and past it they log nothing. So the table is bounded while nobody polls, and the next poll can tell.

/** How many more rows may be logged after a pruning. The table holds at most twice as many. */
const QUOTA = 50_000
const PRUNE_EVERY_ROWS = 10_000
/** Past these, a transaction logs only that the whole table changed. */
const MAX_ROWS_PER_TRANSACTION = 1000
const MAX_VALUE_BYTES = 1000

export const LAST_NUMBER = "coalesce(pg_sequence_last_value('stalebound.numbers'), 0)"
const GRANTED = "coalesce(pg_sequence_last_value('stalebound.quota'), 0)"

export const LOG_OBJECTS = `
-- Unlogged tables stay out of publications and replicas. A crash empties both, which the next poll sees.
create unlogged table if not exists stalebound.changes (
  xid xid8 not null default pg_current_xact_id(),
  relid oid not null,
  column_name text not null,
  old_value text,
  new_value text,
  -- Set where the row stands for any number of changes. It names the trigger's counter.
  bulk_of text
) with (vacuum_truncate = false, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = ${PRUNE_EVERY_ROWS});
create index if not exists changes_xid on stalebound.changes (xid);

create unlogged table if not exists stalebound.state (
  server_started_at timestamptz not null,
  epoch uuid not null,
  quota bigint not null,
  -- Transactions below this one may have found the quota used up.
  unlogged_below xid8 not null,
  -- The rows of the transactions that had ended in the first snapshot are gone. Those of the second go next.
  pruned pg_snapshot not null,
  to_prune pg_snapshot not null,
  pruned_at timestamptz not null
);
create sequence if not exists stalebound.numbers;
create sequence if not exists stalebound.quota minvalue 0;
delete from stalebound.state;
perform setval('stalebound.quota', ${LAST_NUMBER} + ${QUOTA});

create or replace view stalebound.status as
select *, ${LAST_NUMBER} > quota as is_full,
  ${LAST_NUMBER} > least(quota, ${GRANTED} - ${QUOTA - PRUNE_EVERY_ROWS})
    or pruned_at < now() - interval '10 minutes' and (select xid from stalebound.changes order by xid limit 1) is not null
    as needs_pruning
from stalebound.state where server_started_at = pg_postmaster_start_time();

create or replace function stalebound.prune() returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $prune$
declare
  status record;
  granted bigint;
begin
  if current_setting('transaction_isolation') <> 'read committed' or pg_current_xact_id_if_assigned() is not null then
    raise exception 'stalebound.prune() needs a READ COMMITTED transaction of its own.';
  end if;
  if not pg_try_advisory_xact_lock('stalebound.state'::regclass::oid::int, 0) then return; end if;
  -- The state takes over the quota that the pruning before this one granted. So a writer that was refused by an
  -- older quota had its transaction id before this transaction gets one.
  granted := least(${GRANTED}, ${LAST_NUMBER} + ${QUOTA});
  select * into status from stalebound.status;
  if not found then
    delete from stalebound.state;
    delete from stalebound.changes;
    insert into stalebound.state values (pg_postmaster_start_time(), gen_random_uuid(), granted,
      pg_current_xact_id(), pg_current_snapshot(), pg_current_snapshot(), now());
  elsif status.needs_pruning then
    delete from stalebound.changes
    where xid < pg_snapshot_xmax(status.to_prune) and pg_visible_in_snapshot(xid, status.to_prune);
    update stalebound.state set quota = granted, pruned = to_prune, to_prune = pg_current_snapshot(), pruned_at = now(),
      unlogged_below = case when status.is_full then pg_current_xact_id() else unlogged_below end;
  else
    return;
  end if;
  perform setval('stalebound.quota', ${LAST_NUMBER} + ${QUOTA});
end $prune$;`

/**
 * A trigger's condition, as a template for `format` that takes the name of its counter. The counter is a setting
 * that gains a character for each row and ends with the transaction. Rows past the limit call no function.
 */
export const TRIGGER_CONDITION = `case when octet_length(current_setting(%1$L, true)) > ${MAX_ROWS_PER_TRANSACTION} then false
    else set_config(%1$L, concat(current_setting(%1$L, true), '.'), true) <> '' end`

/** The body of a trigger function, as a template for `format` that takes the expressions of the old and new value. */
export const TRIGGER_BODY = `
declare
  row_count int := octet_length(current_setting(tg_argv[0], true));
  may_log boolean;
  is_bulk boolean;
  old_value text;
  new_value text;
begin
  if row_count > ${MAX_ROWS_PER_TRANSACTION + 1} then return null; end if;
  -- A renamed column or a dropped change table must not fail the write. The block writes no row, so it costs no
  -- transaction id.
  begin
    may_log := nextval('stalebound.numbers') <= ${GRANTED}
      and 'stalebound.changes'::regclass is not null;
    old_value := %s;
    new_value := %s;
    is_bulk := row_count > ${MAX_ROWS_PER_TRANSACTION} or greatest(octet_length(old_value), octet_length(new_value)) > ${MAX_VALUE_BYTES};
  exception when others then
    is_bulk := true;
  end;
  if is_bulk then
    perform set_config(tg_argv[0], repeat('.', ${MAX_ROWS_PER_TRANSACTION + 2}), true);
    old_value := null;
    new_value := null;
  end if;
  if may_log then
    insert into stalebound.changes (relid, column_name, old_value, new_value, bulk_of)
    values (coalesce(pg_partition_root(tg_relid), tg_relid), tg_argv[1], old_value, nullif(new_value, old_value),
      case when is_bulk then tg_argv[0] end);
  end if;
  return null;
end`

/** A template for `format` that takes `old` or `new` and the column. A cast could run a user's function, and `concat` cannot. */
export const TRIGGER_VALUE = 'case when %1$s.%2$I is not null then concat(%1$s.%2$I) end'
