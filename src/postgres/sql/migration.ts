// The migration, up and down. Each is one statement, so any tool can run it, inside a transaction or not.
import type { FeedTarget } from '../../follow/feed.js'
import { catalogName } from '../names.js'
import { literal } from './literal.js'
import { LOG_OBJECTS, TRIGGER_BODY, TRIGGER_CONDITION, TRIGGER_VALUE } from './log.js'
import { FORMAT, functionFor, POLL_OBJECTS } from './poll.js'

/** How long the migration keeps trying to get its locks. */
export const LOCK_PATIENCE_MS = 30_000

const TABLES = ['changes', 'state']
const SEQUENCES = ['numbers', 'quota']
const VIEWS = ['status', 'readable_changes', 'readable_columns', 'triggers']
const FUNCTIONS = ['format', 'coverage', 'poll', 'prune']
const RELATIONS = [...TABLES, ...SEQUENCES, ...VIEWS]

const inSchema = (names: string[]) => names.map((name) => `stalebound.${name}`).join(', ')
const indent = (sql: string, spaces: number) => sql.trim().replace(/\n(?!\n)/g, `\n${' '.repeat(spaces)}`)

const SCHEMA_ID = "(select oid from pg_catalog.pg_namespace where nspname = 'stalebound')"
const OUR_RELATIONS = `pg_catalog.pg_class where relnamespace = ${SCHEMA_ID}
  and relname = any('{${RELATIONS}}')`
const OUR_FUNCTIONS = `pg_catalog.pg_proc where pronamespace = ${SCHEMA_ID}
  and proname = any('{${FUNCTIONS}}')`

/** An SQL condition that any role can evaluate, whatever exists. */
export const IS_INSTALLED = `(select count(*) = ${RELATIONS.length} from ${OUR_RELATIONS})
  and (select count(*) = ${FUNCTIONS.length} from ${OUR_FUNCTIONS})`

const PRIVILEGES = `
-- Default privileges may have given other roles more than they should have.
for item in
  select distinct oid::regclass as relation, (aclexplode(relacl)).grantee, relowner from ${indent(OUR_RELATIONS, 2)}
loop
  continue when item.grantee = item.relowner;
  execute format('revoke all on %s from %s', item.relation, coalesce(nullif(item.grantee, 0)::regrole::text, 'public'));
end loop;
grant usage on schema stalebound to public;
grant select on ${inSchema([...SEQUENCES, ...VIEWS])} to public;
grant execute on function ${inSchema(FUNCTIONS)} to public;`

function namesAsRows(targets: readonly FeedTarget[]): string {
  const rows = targets.map((target) => `(${catalogName(target).map(literal).join(', ')})`)
  return `(values\n  ${rows.join(',\n  ')}\n) wanted (schema_name, table_name, column_name)`
}

const COVERAGE = 'stalebound.coverage(path, schema_name::name, table_name::name, column_name::name)'

/** A statement that runs `work`, which takes each lock on a user's table after `LIMIT_WAIT`. */
function block(title: string, prepare: string, work: string, finish = ''): string {
  return `-- ${title} Format ${FORMAT}. It is safe to run twice, and while others write.
do $stalebound$
declare
  path name[] := pg_catalog.current_schemas(false);
  own_search_path text := pg_catalog.current_setting('search_path');
  own_lock_timeout text := pg_catalog.current_setting('lock_timeout');
  give_up_at timestamptz := pg_catalog.clock_timestamp() + interval '${LOCK_PATIENCE_MS} ms';
  let_go_at timestamptz;
  item record;
  member regclass;
  logger text;
  counter text;
begin
  perform pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
  perform pg_advisory_xact_lock(hashtext('stalebound migration'), 0);
  if exists (select from pg_proc where pronamespace = ${SCHEMA_ID} and proname = 'format') then
    if stalebound.format() <> ${FORMAT} then
      raise exception 'The schema stalebound has format %, and this version of stalebound knows format ${FORMAT}.', stalebound.format();
    end if;
  end if;

  ${indent(prepare, 2)}

  -- Each attempt gives up its locks before a writer that waits for them would look for a deadlock.
  loop
    begin
      let_go_at := clock_timestamp() + least(current_setting('deadlock_timeout')::interval / 2, interval '500 ms');
      ${indent(`${work}\n${finish}`, 6)}
      exit;
    exception when lock_not_available or deadlock_detected then
      if clock_timestamp() > give_up_at then
        raise exception 'Other transactions kept % locked for ${LOCK_PATIENCE_MS / 1000} s. Try again when they have ended.', member;
      end if;
      perform pg_sleep(random() / 2);
    end;
  end loop;
  perform set_config('lock_timeout', own_lock_timeout, true);
  perform set_config('search_path', own_search_path, true);
end $stalebound$;`
}

const LIMIT_WAIT = `perform set_config('lock_timeout',
  greatest(1, 1000 * extract(epoch from let_go_at - clock_timestamp()))::int::text, true);`

/** Creates what is missing of the schema `stalebound` and the targets' triggers, and enables those that are off. */
export function migrationUp(targets: readonly FeedTarget[]): string {
  const prepare = `
if not (${indent(IS_INSTALLED, 2)}) then
  if ${SCHEMA_ID} is null then create schema stalebound; end if;
  ${indent([LOG_OBJECTS, POLL_OBJECTS, PRIVILEGES].join('\n'), 2)}
end if;`
  const work = `
for item in select column_name::name, members, refusal from ${namesAsRows(targets)}, ${COVERAGE} loop
  if item.refusal is not null then raise invalid_parameter_value using message = item.refusal; end if;
  logger := ${functionFor('item.column_name')};
  if to_regproc('stalebound.' || logger) is null then
    execute format('create function stalebound.%I() returns trigger language plpgsql security definer '
      'set search_path = pg_catalog, pg_temp as %L', logger, format($body$${indent(`.${TRIGGER_BODY}`, 6).slice(1)} $body$,
      variadic array(select case when item.column_name = '' then 'null'
        else format('${TRIGGER_VALUE}', side, item.column_name) end
        from unnest('{old,new}'::text[]) side)));
    execute format('alter function stalebound.%I owner to %s', logger,
      (select relowner::regrole from pg_class where oid = 'stalebound.changes'::regclass));
    -- Whoever adds a partition needs this, since the partition gets the trigger too.
    execute format('grant execute on function stalebound.%I to public', logger);
  end if;
  foreach member in array item.members loop
    continue when exists (select from stalebound.triggers
      where relid = member and is_on and (function_name = logger or item.column_name = ''));
    ${indent(LIMIT_WAIT, 4)}
    if not exists (select from stalebound.triggers where relid = member and function_name = logger) then
      counter := 'stalebound.rows_' || left(replace(gen_random_uuid()::text, '-', ''), 12);
      execute format('create trigger %I after insert or update or delete on %s for each row when (%s) '
        'execute function stalebound.%I(%L, %L)', replace(counter, '.', '_'), member,
        case when has_function_privilege('public', 'set_config(text, text, boolean)', 'execute')
          then format($when$${indent(TRIGGER_CONDITION, 8)}$when$, counter)
          else 'true' end,
        logger, counter, item.column_name);
    end if;
    -- ALWAYS includes the writes of logical replication, and of sessions that pose as it.
    execute (select format('alter table %s enable always trigger %I', member, min(name::text))
      from stalebound.triggers where relid = member and function_name = logger);
  end loop;
end loop;`
  return block('Lets stalebound follow these tables.', prepare, work)
}

/** Drops the targets' triggers, or with no targets all of them. The schema goes with its last trigger. */
export function migrationDown(targets: readonly FeedTarget[]): string {
  const isChosen = `exists (select from ${namesAsRows(targets)}, ${COVERAGE}
  where tgrelid = any(members) and proname = ${functionFor('column_name::name')})`
  const ourTriggers = `pg_trigger join pg_proc on pg_proc.oid = tgfoid
  where pronamespace = ${SCHEMA_ID} and proname ~ '^log_[0-9a-f]{16}$'`
  const drop = `
for item in select tgrelid, tgname from ${ourTriggers} and tgparentid = 0${targets.length > 0 ? ` and ${isChosen}` : ''}
loop
  member := item.tgrelid;
  ${indent(LIMIT_WAIT, 2)}
  execute format('drop trigger %I on %s', item.tgname, member);
end loop;`
  const work = targets.length > 0 ? `if ${IS_INSTALLED} then\n  ${indent(drop, 2)}\nend if;` : drop
  const finish = `
if ${SCHEMA_ID} is not null
  and not exists (select from ${ourTriggers}) then
  member := to_regclass('stalebound.changes');
  ${indent(LIMIT_WAIT, 2)}
  for item in select oid::regprocedure as name from ${indent(OUR_FUNCTIONS, 2)}
    or pronamespace = 'stalebound'::regnamespace and proname ~ '^log_[0-9a-f]{16}$'
  loop
    execute format('drop function %s', item.name);
  end loop;
  drop view if exists ${inSchema(VIEWS)};
  drop table if exists ${inSchema(TABLES)};
  drop sequence if exists ${inSchema(SEQUENCES)};
  begin
    drop schema stalebound;
  exception when dependent_objects_still_exist or insufficient_privilege then
    raise notice 'The schema stalebound stays, since it holds other objects or has another owner.';
  end;
end if;`
  return block("Removes stalebound's triggers, and its schema with the last of them.", '', work, finish)
}
