-- Makes an uploaded snapshot the stored one, and trims the changelog.
--
-- KEYS: the upload, the snapshot, the changelog. A snapshot is a list: its position's number and token, then its parts.
-- ARGV: the length that the upload must have; "1" to keep the entries since the snapshot that is replaced
local position = redis.call('LRANGE', KEYS[1], 0, 1)
local replaced = redis.call('LINDEX', KEYS[2], 0) or '0'
if redis.call('LLEN', KEYS[1]) == tonumber(ARGV[1]) and tonumber(position[1]) > tonumber(replaced) then
    -- The entry is missing or differs if Redis has lost its recent past.
    local entry = redis.call('XRANGE', KEYS[3], position[1] .. '-0', position[1] .. '-0')[1]
    if entry and entry[2][2] == position[2] then
        redis.call('UNLINK', KEYS[2])
        redis.call('RENAME', KEYS[1], KEYS[2])
        redis.call('PERSIST', KEYS[2])
        redis.call('XTRIM', KEYS[3], 'MINID', (ARGV[2] == '1' and replaced or position[1]) .. '-1')
    end
end
redis.call('UNLINK', KEYS[1])
