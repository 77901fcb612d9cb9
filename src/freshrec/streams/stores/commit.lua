-- One commit. Redis cannot roll back, so all that can fail comes before the first write. A Redis that is out of
-- memory or read-only refuses a script's first write or none, so it never stops one half way.
--
-- KEYS: cursors, head, stream, backup, then every other key that is written
-- ARGV: the type of each key; how many cursors are expected, and their names and values; the new entry's token
--       ("" for none) and changes; then commands, each led by its number of words
for index, key in ipairs(KEYS) do
    local found = redis.call('TYPE', key).ok
    if found ~= 'none' and found ~= ARGV[index] then
        return redis.error_reply('WRONGTYPE ' .. key .. ' is a ' .. found)
    end
end

local at = #KEYS + 2
for _ = 1, tonumber(ARGV[#KEYS + 1]) do
    if (redis.call('HGET', KEYS[1], ARGV[at]) or '') ~= ARGV[at + 1] then
        return {}
    end
    at = at + 2
end

local head = redis.call('HMGET', KEYS[2], 'number', 'token')
local number, token = tonumber(head[1] or 0), head[2] or ''
if ARGV[at] ~= '' then
    number = number + 1
    redis.call('XADD', KEYS[3], string.format('%d-0', number), 'token', ARGV[at], 'previous', token, 'changes', ARGV[at + 1])
    token = ARGV[at]
    redis.call('HSET', KEYS[2], 'number', string.format('%d', number), 'token', token)
end

-- While a backup runs, each row's value is noted before its first change, so that the backup can undo the change.
local undoing = redis.call('EXISTS', KEYS[4]) == 1
local function note_rows(key, first, last, step)
    for index = first, last, step do
        local row = redis.call('HGET', key, ARGV[index])
        redis.call('HSETNX', KEYS[4], string.match(key, '[^:]*$') .. ':' .. ARGV[index], row and '+' .. row or '-')
    end
end

at = at + 2
while at <= #ARGV do
    local last, command, key = at + tonumber(ARGV[at]), ARGV[at + 1], ARGV[at + 2]
    if undoing and key ~= KEYS[1] and (command == 'HSET' or command == 'HDEL') then
        note_rows(key, at + 3, last, command == 'HSET' and 2 or 1)
    end
    redis.call(unpack(ARGV, at + 1, last))
    at = last + 1
end
return {number, token}
