// What a poll reads: the changes, and whether the triggers could have missed any.
import { LAST_NUMBER } from './log.js'

/** The version of everything in the schema `stalebound`. */
export const FORMAT = 1
/** A poll lists the values of this many changes. Past that, the busiest tables are reported whole. */
const MAX_CHANGES = 20_000
/** A poll looks up how this many new transactions have ended. */
const MAX_SCANNED = 10_000

/** Values of these types are equal only if PostgreSQL prints them alike. A domain prints as its base type does. */
const PRINTERS = ['int2out', 'int4out', 'int8out', 'uuid_out', 'textout', 'varcharout', 'boolout', 'enum_out']

/** The name of the trigger function for the column that an SQL expression names. */
export const functionFor = (column: string) =>
  `'log_' || left(encode(sha256(convert_to(${column}, 'UTF8')), 'hex'), 16)`

export const POLL_OBJECTS = `
create or replace function stalebound.format() returns int language sql as 'select ${FORMAT}';

-- A role sees a logged value only if it could read it in its own table, or was granted the change table.
create or replace view stalebound.readable_columns as
select attrelid as relid, attname as column_name
from pg_attribute join pg_class on pg_class.oid = attrelid
where has_table_privilege('stalebound.changes'::regclass, 'select')
  or has_schema_privilege(relnamespace, 'usage') and has_column_privilege(attrelid, attnum, 'select')
    and not row_security_active(attrelid);

create or replace view stalebound.readable_changes as
select xid, relid, column_name, bulk_of, is_readable,
  case when is_readable then old_value end as old_value, case when is_readable then new_value end as new_value
from stalebound.changes left join lateral (
  select true as is_readable from stalebound.readable_columns readable
  where readable.relid = changes.relid and readable.column_name = changes.column_name::name limit 1
) readable on true;

create or replace view stalebound.triggers as
select tgrelid as relid, tgname as name, proname as function_name, tgparentid <> 0 as is_inherited,
  tgenabled = 'A' as is_on, tgargs as arguments, split_part(encode(tgargs, 'escape'), E'\\\\000', 1) as counter,
  concat_ws('.', pg_trigger.oid, pg_trigger.xmin, pg_proc.xmin) as version
from pg_trigger join pg_proc on pg_proc.oid = tgfoid
-- After each row's insert, update and delete.
where pronamespace = 'stalebound'::regnamespace and tgtype = 29 and tgattr = '' and tgnargs = 2;

-- The fingerprint changes with whatever can alter rows unseen: TRUNCATE, ALTER, a partition, a disabled trigger.
create or replace function stalebound.coverage(path name[], schema_name name, table_name name, column_name name,
  out relid oid, out members oid[], out roots oid[], out counters text[], out fingerprint text,
  out printer text, out labels text[], out refusal text, out problem text)
language plpgsql stable set search_path = pg_catalog, pg_temp as $coverage$
#variable_conflict use_variable
declare
  label text := concat(quote_ident(nullif(schema_name, '')) || '.', quote_ident(table_name));
  schemas name[] := case when schema_name = '' then path else array[schema_name] end;
  wanted name := ${functionFor('column_name')};
  attribute record;
  other_kind regclass;
  unwatched regclass;
begin
  select c.oid into relid from pg_class c join pg_namespace n on n.oid = relnamespace
  where relname = table_name and nspname = any(schemas) order by array_position(schemas, nspname) limit 1;
  if not found then
    refusal := format('There is no table %s. Names are case-sensitive.', label);
    return;
  end if;

  with recursive tree (member, depth, link) as (
    select relid, 0, null::xid
    union all select inhrelid, depth + 1, pg_inherits.xmin from tree join pg_inherits on inhparent = member
  )
  select array_agg(member order by depth, member), array_agg(distinct root),
    string_agg(concat_ws('.', member, root, link, c.xmin, relfilenode, versions), ' ' order by member, link::text),
    min(member) filter (where relkind not in ('r', 'p')), min(member) filter (where is_on is not true)
  into members, roots, fingerprint, other_kind, unwatched
  from tree join pg_class c on c.oid = member,
    coalesce(pg_partition_root(member)::oid, member) root,
    lateral (
      select bool_or(is_on) as is_on, string_agg(version, ',' order by version) as versions from stalebound.triggers t
      where t.relid = member and (function_name = wanted or column_name = '')
    ) own;
  counters := array(select distinct counter from stalebound.triggers t
    where t.relid = any(members) and (function_name = wanted or column_name = ''));
  fingerprint := encode(sha256(convert_to(concat(fingerprint, array(
    select concat(a.xmin, array(select e.xmin from pg_enum e where enumtypid = atttypid order by e.oid))
    from pg_attribute a where attrelid = relid and attnum > 0 order by attnum)), 'UTF8')), 'hex');

  select format_type(atttypid, atttypmod) as type, typoutput, coalesce(nullif(typbasetype, 0), atttypid) as base, attgenerated, collisdeterministic into attribute
  from pg_attribute join pg_type on pg_type.oid = atttypid left join pg_collation on pg_collation.oid = attcollation
  where attrelid = relid and attname = column_name and attnum > 0;
  printer := attribute.typoutput;
  labels := array(select enumlabel from pg_enum where enumtypid = attribute.base order by enumsortorder);
  refusal := case
    when other_kind is not null then
      format('%s is not an ordinary table, so no trigger sees its changes. Follow the tables behind it.', other_kind)
    when column_name = '' then null
    when not found then format('%s has no column %I. Names are case-sensitive.', label, column_name)
    when attribute.typoutput::oid <> all('{${PRINTERS}}'::regproc[]::oid[]) then
      format('%s.%I is of type %s, whose equal values can be spelled differently. Follow an integer, uuid, text, '
        'varchar, boolean or enum column, or the whole table.', label, column_name, attribute.type)
    when not attribute.collisdeterministic then
      format('%s.%I has a nondeterministic collation, so its equal values can be spelled differently. Follow '
        'another column, or the whole table.', label, column_name)
    when attribute.attgenerated = 'v' then
      format('%s.%I is a virtual column, which a trigger cannot read. Follow another column.', label, column_name)
  end;
  problem := case
    when unwatched is not null then
      format('%s has no trigger%s that is always enabled. Run feed.install, or the migration from '
        '"stalebound postgres sql".', unwatched, ' for ' || quote_ident(nullif(column_name, '')))
    when column_name <> '' and cardinality(roots) > (select count(*) from stalebound.readable_columns readable
      where readable.relid = any(roots) and readable.column_name = column_name) then
      format('The role %I may not read %s.%I in every row. Grant it that, or SELECT on stalebound.changes.',
        current_user, label, column_name)
  end;
end $coverage$;

-- It is STABLE, so all of it sees the one snapshot that it returns.
create or replace function stalebound.poll(path name[], names json, since pg_snapshot, query json) returns json
language plpgsql stable set search_path = pg_catalog, pg_temp
set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $poll$
declare
  -- The order matters. A number is drawn by a transaction that has its id, and before that can abort.
  last_number bigint := ${LAST_NUMBER};
  next_id bigint := pg_snapshot_xmax(pg_current_snapshot())::text::bigint + age(pg_snapshot_xmax(pg_current_snapshot())::xid);
  scanned_from bigint := greatest(coalesce((query ->> 'scanFrom')::bigint, next_id), next_id - ${MAX_SCANNED});
  count_from xid8 := query ->> 'countFrom';
  open_ids xid8[];
  aborted_ids xid8[];
  drawn bigint;
begin
  select array_agg(id order by id) filter (where status = 'in progress'),
    array_agg(id) filter (where status is null or status = 'aborted')
  into open_ids, aborted_ids
  from (
    select number::text::xid8 as id
    from (select json_array_elements_text(query -> 'open')::bigint union all select generate_series(scanned_from, next_id - 1)) ids (number)
    where number between 1 and next_id - 1
  ) ids, pg_xact_status(id) status;
  drawn := ${LAST_NUMBER} - (query ->> 'lastNumber')::bigint;

  return (
    with targets as materialized (
      select place, (name ->> 2)::name::text as column_name, coverage.*
      from json_array_elements(names) with ordinality as list (name, place),
        stalebound.coverage(path, (name ->> 0)::name, (name ->> 1)::name, (name ->> 2)::name)
    ), groups as materialized (
      select relid, column_name, bulk_of, count(*) as size, every(is_readable is true) as is_readable,
        count(*) filter (where xid >= count_from) as counted, array_agg(old_value) || array_agg(new_value) as logged
      from (
        select * from stalebound.readable_changes where xid >= pg_snapshot_xmax(since)
        union all
        select * from stalebound.readable_changes where xid = any(array(select pg_snapshot_xip(since)))
      ) recent group by 1, 2, 3
    ), matches as (
      select place, coalesce(sum(size), 0) as size, bool_or(bulk_of is not null) as is_bulk,
        case when t.column_name <> '' and every(is_readable) then json_agg(array_remove(logged, null)) end as lists
      from targets t join groups g on g.bulk_of = any(counters)
        or g.bulk_of is null and g.relid = any(roots) and t.column_name in (g.column_name, '')
      group by place, t.column_name
    ), limited as (
      select place, size, case when not is_bulk
        and sum(size) filter (where lists is not null) over (order by size, place) <= ${MAX_CHANGES} then lists end as lists
      from matches
    )
    select json_build_object(
      'format', ${FORMAT},
      'snapshot', pg_current_snapshot()::text,
      'outcomes', json_build_object('lastNumber', last_number, 'nextId', next_id, 'scannedFrom', scanned_from,
        'open', coalesce(open_ids::text[]::bigint[], '{}'), 'aborted', coalesce(aborted_ids::text[]::bigint[], '{}'),
        -- TRUNCATE and ALTER draw no number, but leave their transaction's id on the table's row in the catalog.
        'hasUnseenChange', drawn > (select coalesce(sum(counted), 0) from groups) or exists (
          select from targets join pg_class c on c.oid = any(members) where c.xmax = any((open_ids || aborted_ids)::xid[]))),
      'log', (select json_build_object('unloggedBelow', unlogged_below::text, 'pruned', pruned::text,
        'isFull', is_full, 'needsPruning', needs_pruning,
        'fingerprint', concat(epoch, (select xmin from pg_namespace where nspname = 'stalebound'), array(
          select concat(xmin, '.', relfilenode) from pg_class
          where relnamespace = 'stalebound'::regnamespace and relname in ('changes', 'numbers', 'quota') order by relname))
      ) from stalebound.status),
      'targets', array(
        select json_build_object('problem', coalesce(refusal, problem), 'fingerprint', fingerprint,
          'printer', printer, 'labels', labels, 'hasChanged', size is not null, 'values', lists)
        from targets left join limited using (place) order by place))
  );
end $poll$;`

/** The reply of `stalebound.poll`. */
export interface PollReply {
  readonly format: number
  readonly snapshot: string
  readonly outcomes: Outcomes
  /** Null until the first pruning since the server started. */
  readonly log: LogStatus | null
  readonly targets: readonly TargetStatus[]
}

/** The transactions to look up: the `open`, and those from `scanFrom` on. */
export interface OutcomesQuery {
  readonly open: readonly number[]
  readonly scanFrom: number
  /** The numbers after this one are held against the rows of the transactions from `countFrom` on. */
  readonly lastNumber: number
  readonly countFrom: number
}

/** The transactions and savepoints that have not committed, of those that were looked up. */
export interface Outcomes {
  readonly open: readonly number[]
  readonly aborted: readonly number[]
  readonly scannedFrom: number
  readonly nextId: number
  readonly lastNumber: number
  /** Whether a followed table may have had a change since the last poll that this one cannot see. */
  readonly hasUnseenChange: boolean | null
}

export interface LogStatus {
  readonly unloggedBelow: string
  readonly pruned: string
  readonly isFull: boolean
  readonly needsPruning: boolean
  readonly fingerprint: string
}

export interface TargetStatus {
  readonly problem: string | null
  readonly fingerprint: string | null
  /** The function that prints the column's values, and an enum's labels. */
  readonly printer: string | null
  readonly labels: readonly string[]
  readonly hasChanged: boolean
  /** Null where any row may have changed. */
  readonly values: readonly (readonly string[])[] | null
}
