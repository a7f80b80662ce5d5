"""What must happen to a stream in one step, as Lua for the server to run.

Redis redelivers nothing by itself, but it does keep a clock and a count for each pending entry.
All our readers share the consumer LEASED, so none is left behind when a pod dies, and the count
tells whose lease it is. An entry that is given back passes to the consumer WAITING, with its clock
set to reach LONGEST_DELAY_MS when it is due. Either way it stays pending, where KEDA can see it.

Every script takes the same keys: a stream, its tags, and its spent entry (see ACKNOWLEDGE).
"""

from servesmith.core.names import DOMAIN

GROUP = "servesmith"
FIELD = "body"
LEASED = "leased"
WAITING = "waiting"
LONGEST_DELAY_MS = 600_000
MAX_DELIVERIES_TAG = f"{DOMAIN}/max-deliveries"

_PRELUDE = f"""
local stream, tags, spent = KEYS[1], KEYS[2], KEYS[3]
local GROUP, FIELD, LEASED, WAITING = '{GROUP}', '{FIELD}', '{LEASED}', '{WAITING}'
local LONGEST_DELAY, MAX_DELIVERIES = {LONGEST_DELAY_MS}, '{MAX_DELIVERIES_TAG}'

local function named(list)
  local values = {{}}
  for i = 1, #list, 2 do values[list[i]] = list[i + 1] end
  return values
end

local function our_group()
  for _, fields in ipairs(redis.call('XINFO', 'GROUPS', stream)) do
    local group = named(fields)
    if group.name == GROUP then return group end
  end
end
"""

# Deleting the entry that was delivered last makes the group's lag null, which blinds KEDA. So that
# one is only noted as spent, and goes when a later one has been delivered or nothing is pending.
_REMOVE = """
local function remove(ids)
  if redis.call('XACK', stream, GROUP, unpack(ids)) == 0 then return end
  local group = our_group()
  local last = group['last-delivered-id']
  if group.pending == 0 then
    local time, sequence = last:match('(%d+)-(%d+)')
    redis.call('XTRIM', stream, 'MINID', string.format('%s-%d', time, sequence + 1))
    redis.call('DEL', spent)
    return
  end
  local gone = {}
  for _, id in ipairs(ids) do
    local entry = id ~= last and id or redis.call('SET', spent, id, 'GET')
    if entry and entry ~= last then table.insert(gone, entry) end
  end
  if #gone > 0 then redis.call('XDEL', stream, unpack(gone)) end
end
"""

ACKNOWLEDGE = _PRELUDE + _REMOVE + "remove(ARGV)"

HOLD = (
    _PRELUDE
    + """
local id, count, consumer, idle = unpack(ARGV)
local lease = redis.call('XPENDING', stream, GROUP, id, id, 1, LEASED)[1]
if lease and lease[4] == tonumber(count) then
  redis.call('XCLAIM', stream, GROUP, consumer, 0, id, 'IDLE', idle, 'JUSTID')
end
"""
)
"""Sets an entry's consumer and clock, unless its lease has passed to someone else."""

RECLAIM = (
    _PRELUDE
    + _REMOVE
    + """
local most, lease, dead_letters = tonumber(ARGV[1]), ARGV[2], KEYS[4]
local limit = dead_letters and tonumber(redis.call('HGET', tags, MAX_DELIVERIES))
local deliveries = {}

local function reclaim(consumer, idle)
  local room = most - #deliveries
  local due = redis.call('XPENDING', stream, GROUP, 'IDLE', idle, '-', '+', room, consumer)
  for _, pending in ipairs(due) do
    local id, count = pending[1], pending[4]
    local entry = redis.call('XCLAIM', stream, GROUP, LEASED, 0, id)[1]
    if entry then
      local body = named(entry[2])[FIELD] or ''
      local exhausted = limit and count >= limit
      if exhausted and redis.call('XADD', dead_letters, 'NOMKSTREAM', '*', FIELD, body) then
        remove({id})
      else
        table.insert(deliveries, {id, count + 1, body})
      end
    end
  end
end

reclaim(LEASED, lease)
reclaim(WAITING, LONGEST_DELAY)
return deliveries
"""
)
"""Leases what has expired or is due. A fourth key takes what was delivered too often."""

DEPTH = (
    _PRELUDE
    + """
if redis.call('EXISTS', stream) == 0 then return 0 end
local group = our_group()
if group and group.lag then return group.lag + group.pending end
local id = redis.call('GET', spent)
return redis.call('XLEN', stream) - (id and #redis.call('XRANGE', stream, id, id) or 0)
"""
)

INSPECT = (
    _PRELUDE
    + """
local kind = redis.call('TYPE', stream).ok
local grouped = kind == 'stream' and our_group()
return {kind, grouped and 1 or 0, redis.call('HGETALL', tags)}
"""
)

DENIED = (
    _PRELUDE
    + """
local denied = {}
for _, command in ipairs({
  {'XREADGROUP', 'GROUP', GROUP, LEASED, 'STREAMS', stream, '>'},
  {'XPENDING', stream, GROUP},
  {'XCLAIM', stream, GROUP, LEASED, '0', '0'},
  {'XACK', stream, GROUP, '0'},
  {'XINFO', 'GROUPS', stream},
  {'XDEL', stream, '0'},
  {'XTRIM', stream, 'MINID', '0'},
  {'XADD', KEYS[4], '*', FIELD, ''},
  {'HGET', tags, MAX_DELIVERIES},
  {'SET', spent, '0', 'GET'},
  {'DEL', spent},
}) do
  if not redis.acl_check_cmd(unpack(command)) then table.insert(denied, command[1]) end
end
return denied
"""
)
"""Which of a consumer's commands our user may not run. It runs none of them."""
